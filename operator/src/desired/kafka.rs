//! Whether a pod's sidecar speaks Kafka's protocol, and what would keep it from doing so.

use k8s_openapi::api::core::v1::PodSpec;
use millrace_api::excerpt;

use super::sidecar::Needs;
use crate::{
    names::{KAFKA_ANNOTATION, SIDECAR_KAFKA_PORT},
    settings::Settings,
};

/// The sidecar's arguments for Kafka's protocol, which are none unless the pod asks for it.
pub fn sidecar_args(pod: &PodSpec, needs: &Needs<'_>, settings: &Settings) -> Result<Vec<String>, String> {
    match needs.kafka {
        None | Some("false") => return Ok(Vec::new()),
        Some("true") => {}
        Some(other) => {
            return Err(format!(r#"{KAFKA_ANNOTATION}: write "true" or "false", not {:?}"#, excerpt(other)));
        }
    }
    if let Some(rival) = rival_for_port(pod, needs, settings) {
        return Err(format!(
            "{KAFKA_ANNOTATION} makes the sidecar listen on port {SIDECAR_KAFKA_PORT}, which {rival} uses too: \
             change that port, or remove the annotation"
        ));
    }
    let address = format!("127.0.0.1:{SIDECAR_KAFKA_PORT}");
    let mut args = vec![format!("--kafka-listen={address}"), format!("--kafka-advertise={address}")];
    args.extend(needs.first_group.map(|group| format!("--kafka-tier-of={group}")));
    Ok(args)
}

/// What else in the pod is known to listen on the sidecar's port for Kafka.
fn rival_for_port(pod: &PodSpec, needs: &Needs<'_>, settings: &Settings) -> Option<String> {
    for container in pod.containers.iter().chain(pod.init_containers.iter().flatten()) {
        let clashes = container.ports.iter().flatten().any(|port| {
            port.container_port == i32::from(SIDECAR_KAFKA_PORT)
                && matches!(port.protocol.as_deref(), None | Some("TCP"))
        });
        if clashes {
            return Some(format!("the container {:?}", container.name));
        }
    }
    if needs.handler_ports.contains(&u32::from(SIDECAR_KAFKA_PORT)) {
        return Some("a ConsumerGroup's handler.port".into());
    }
    (settings.sidecar_metrics_port == Some(SIDECAR_KAFKA_PORT))
        .then(|| "the chart's metrics.sidecarPort".into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Of a pod that only publishes.
    fn needs(kafka: Option<&str>) -> Needs<'_> {
        Needs {
            namespace: "shop",
            groups: &[],
            first_group: None,
            handler_ports: &[],
            timeout: None,
            resources: None,
            kafka,
            inherited_pull_secrets: &[],
        }
    }

    fn pod(ports: Value) -> PodSpec {
        serde_json::from_value(json!({"containers": [{"name": "app", "ports": ports}]})).unwrap()
    }

    #[test]
    fn only_true_opens_the_port_and_a_mistyped_value_is_refused() {
        let args = |value| sidecar_args(&pod(json!([])), &needs(value), &Settings::example());
        assert_eq!(
            args(Some("true")).unwrap(),
            ["--kafka-listen=127.0.0.1:9092", "--kafka-advertise=127.0.0.1:9092"]
        );
        assert!(args(None).unwrap().is_empty() && args(Some("false")).unwrap().is_empty());
        for wrong in ["yes", "True", " true", ""] {
            let cause = args(Some(wrong)).unwrap_err();
            assert!(cause.starts_with(KAFKA_ANNOTATION) && cause.ends_with(&format!("{wrong:?}")), "{cause}");
        }
    }

    #[test]
    fn whatever_else_has_the_port_is_named() {
        let (asks, mut settings) = (needs(Some("true")), Settings::example());
        let (free, taken) =
            (pod(json!([{"containerPort": 9092, "protocol": "UDP"}])), pod(json!([{"containerPort": 9092}])));
        assert!(sidecar_args(&free, &asks, &settings).is_ok());
        assert!(sidecar_args(&taken, &needs(None), &settings).is_ok());
        assert!(sidecar_args(&taken, &asks, &settings).unwrap_err().contains(r#"the container "app""#));
        let pushed = Needs { handler_ports: &[8080, 9092], ..needs(Some("true")) };
        assert!(sidecar_args(&free, &pushed, &settings).unwrap_err().contains("handler.port"));
        settings.sidecar_metrics_port = Some(9092);
        assert!(sidecar_args(&free, &asks, &settings).unwrap_err().contains("metrics.sidecarPort"));
    }
}

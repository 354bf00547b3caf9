//! A ConsumerGroup's Deployment.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use millrace_crds::{ConsumerGroupSpec, Opaque};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Owner,
    sidecar::{self, Needs},
};
use crate::{names, settings::Settings};

/// The Deployment, with the replicas that a new one starts with. Fails with what is wrong with the template.
pub fn deployment(
    owner: &Owner,
    spec: &ConsumerGroupSpec,
    template: &Opaque,
    inherited_pull_secrets: &[Value],
    settings: &Settings,
) -> Result<Value, String> {
    let mut template = Value::Object(template.0.clone());
    PodTemplateSpec::deserialize(&template).map_err(|error| error.to_string())?;
    let name = names::short(owner.name());
    let subscription = names::short(&spec.subscription_ref.name);
    template["metadata"]["labels"][names::GROUP_LABEL] = name.as_str().into();
    template["metadata"]["labels"][names::SUBSCRIPTION_LABEL] = subscription.as_str().into();
    let timeout = spec.handler.as_ref().map(|handler| handler.timeout.value());
    let handler_port = spec.handler.as_ref().map(|handler| handler.port);
    let annotations = template["metadata"]["annotations"].clone();
    let needs = Needs {
        namespace: &owner.namespace,
        groups: &[owner.name()],
        first_group: Some(owner.name()),
        handler_ports: handler_port.as_slice(),
        timeout,
        resources: annotations[names::RESOURCES_ANNOTATION].as_str(),
        kafka: annotations[names::KAFKA_ANNOTATION].as_str(),
        inherited_pull_secrets,
    };
    sidecar::add(&mut template["spec"], &needs, settings)?;
    Ok(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": owner.child(&name, json!({names::GROUP_LABEL: name, names::SUBSCRIPTION_LABEL: subscription})),
        "spec": {"replicas": least_replicas(spec), "selector": {"matchLabels": {names::GROUP_LABEL: name}}, "template": template},
    }))
}

pub fn least_replicas(spec: &ConsumerGroupSpec) -> u32 {
    spec.scaling.as_ref().map_or(spec.replicas.unwrap_or(1), |scaling| scaling.min_replicas)
}

/// The label selector of the pods of a group's own Deployment.
pub fn selector(group: &str) -> String {
    format!("{}={}", names::GROUP_LABEL, names::short(group))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(template: Value) -> Result<Value, String> {
        let spec = json!({"subscriptionRef": {"name": "shipping"}, "handler": {"port": 8080, "timeout": "2m"}, "template": template});
        let spec: ConsumerGroupSpec = serde_json::from_value(spec).unwrap();
        let mut settings = Settings::example();
        settings.image_pull_secrets = vec!["chart".into()];
        settings.sidecar_resources =
            serde_json::from_value(json!({"limits": {"cpu": "1", "memory": "1Gi"}})).unwrap();
        deployment(
            &Owner::example("packers"),
            &spec,
            spec.template.as_ref().unwrap(),
            &[json!({"name": "account"})],
            &settings,
        )
    }

    #[test]
    fn the_sidecar_is_added_and_the_rest_is_kept() {
        let app = json!({"name": "app", "resources": {"limits": {"cpu": 1}}, "fieldOfTheFuture": true});
        let built =
            build(json!({"spec": {"containers": [app], "initContainers": [{"name": "migrate"}]}})).unwrap();
        let pod = &built["spec"]["template"]["spec"];
        assert_eq!(
            [&pod["initContainers"][0]["name"], &pod["initContainers"][1]["name"]],
            ["millrace", "migrate"]
        );
        assert_eq!(
            pod["containers"][0]["env"],
            json!([{"name": "MILLRACE_SERVER", "value": "http://127.0.0.1:7070"}])
        );
        assert_eq!(pod["containers"][0]["fieldOfTheFuture"], true);
        assert_eq!(pod["terminationGracePeriodSeconds"], 130);
    }

    #[test]
    fn the_charts_pull_secrets_hide_none_that_the_pod_would_have_had() {
        for (own, kept) in [(json!([]), "account"), (json!([{"name": "own"}]), "own")] {
            let built =
                build(json!({"spec": {"containers": [{"name": "app"}], "imagePullSecrets": own}})).unwrap();
            assert_eq!(
                built["spec"]["template"]["spec"]["imagePullSecrets"],
                json!([{"name": "chart"}, {"name": kept}])
            );
        }
    }

    #[test]
    fn an_annotation_changes_only_the_resources_that_it_names() {
        let with = |text: &str| {
            build(
                json!({"metadata": {"annotations": {names::RESOURCES_ANNOTATION: text}}, "spec": {"containers": [{"name": "app"}]}}),
            )
        };
        let built = with(r#"{"limits": {"memory": "2Gi"}}"#).unwrap();
        assert_eq!(
            built["spec"]["template"]["spec"]["initContainers"][0]["resources"],
            json!({"limits": {"cpu": "1", "memory": "2Gi"}})
        );
        for wrong in ["2Gi", r#"{"limit": {}}"#, r#"{"limits": {"memory": "2 GB"}}"#] {
            assert!(with(wrong).unwrap_err().starts_with(names::RESOURCES_ANNOTATION));
        }
    }

    #[test]
    fn a_template_of_the_wrong_shape_is_an_error() {
        for template in [
            json!({}),
            json!({"spec": "app"}),
            json!({"spec": {"containers": ["app"]}}),
            json!({"spec": {"containers": [{"name": "millrace"}]}}),
            json!({"metadata": {"labels": ["a"]}, "spec": {"containers": [{"name": "app"}]}}),
        ] {
            assert!(build(template.clone()).is_err(), "{template}");
        }
    }

    #[test]
    fn the_kafka_annotation_opens_the_port_for_the_groups_tier() {
        let with = |value: Value| {
            let metadata = json!({"annotations": {names::KAFKA_ANNOTATION: value}});
            build(json!({"metadata": metadata, "spec": {"containers": [{"name": "app"}]}}))
                .map(|built| built["spec"]["template"]["spec"].to_string())
        };
        let open = with(json!("true")).unwrap();
        assert!(open.contains("--kafka-listen=127.0.0.1:9092") && open.contains("--kafka-tier-of=packers"));
        assert!(!with(json!("false")).unwrap().contains("kafka"));
        assert!(with(json!("yes")).unwrap_err().starts_with(names::KAFKA_ANNOTATION));
        assert!(with(json!(true)).unwrap_err().contains("string"));
    }
}

//! The admission webhook that adds the sidecar to labelled pods. Every replica of the operator serves it.

use std::{sync::Arc, time::Duration};

use axum::{Json, Router, extract::State, routing::post};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use k8s_openapi::{ByteString, api::admissionregistration::v1::MutatingWebhookConfiguration};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch},
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use millrace_api::Name;
use millrace_crds::{ConsumerGroup, Handler};
use parking_lot::Mutex;
use rustls::ServerConfig;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tokio_rustls::TlsAcceptor;

use crate::{
    authority::Authority,
    context::{Context, patch_params},
    desired::sidecar,
    names,
};

const CONNECTIONS: usize = 256;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
const GROUPS_PER_POD: usize = 32;

/// The PEM of the authority that has signed the webhook's certificate, and an acceptor with that certificate.
#[derive(Default)]
pub struct Identity(Mutex<Option<(String, TlsAcceptor)>>);

impl Identity {
    /// Makes sure that it has a certificate, and that the API server trusts it.
    pub async fn renew(&self, context: &Context, authority: &Authority) -> anyhow::Result<()> {
        if self.0.lock().as_ref().is_none_or(|(known, _)| *known != authority.certificate) {
            let (certificate, key) = authority
                .issue(vec![format!("{}.{}.svc", names::OPERATOR, context.settings.namespace)], None)?;
            let key = key.serialize_der().try_into().map_err(anyhow::Error::msg)?;
            let config =
                ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                    .with_safe_default_protocol_versions()?
                    .with_no_client_auth()
                    .with_single_cert(vec![certificate.into()], key)?;
            *self.0.lock() = Some((authority.certificate.clone(), Arc::new(config).into()));
        }
        let (api, bundle) = (
            Api::<MutatingWebhookConfiguration>::all(context.kube.clone()),
            ByteString(authority.certificate.clone().into()),
        );
        let webhooks = api.get(names::WEBHOOK).await?.webhooks.unwrap_or_default();
        for webhook in
            webhooks.iter().filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&bundle))
        {
            let patch = json!({"webhooks": [{"name": webhook.name, "clientConfig": {"caBundle": bundle}}]});
            api.patch(names::WEBHOOK, &patch_params(), &Patch::Strategic(patch)).await?;
        }
        Ok(())
    }
}

/// Runs until it is dropped.
pub async fn serve(listener: TcpListener, identity: &Identity, context: Arc<Context>) {
    let (router, mut connections) =
        (Router::new().route("/inject", post(review)).with_state(context), JoinSet::new());
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        let acceptor = identity.0.lock().as_ref().map(|(_, acceptor)| acceptor.clone());
        match (accepted, acceptor) {
            (Ok((stream, _)), Some(acceptor)) if connections.len() < CONNECTIONS => {
                let service = TowerToHyperService::new(router.clone());
                connections.spawn(async move {
                    if let Ok(Ok(stream)) = timeout(HANDSHAKE_WITHIN, acceptor.accept(stream)).await {
                        let _ = Builder::new(TokioExecutor::new())
                            .serve_connection(TokioIo::new(stream), service)
                            .await;
                    }
                });
            }
            (Ok(_), _) => {}
            (Err(_), _) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn review(
    State(context): State<Arc<Context>>,
    Json(review): Json<AdmissionReview<DynamicObject>>,
) -> Json<AdmissionReview<DynamicObject>> {
    let response = match TryInto::<AdmissionRequest<_>>::try_into(review) {
        Ok(request) => {
            let allowed = AdmissionResponse::from(&request);
            let patched = inject(&context, &request)
                .await
                .and_then(|patch| allowed.clone().with_patch(patch).map_err(|e| e.to_string()));
            patched.unwrap_or_else(|cause| allowed.deny(cause))
        }
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

async fn inject(
    context: &Context,
    request: &AdmissionRequest<DynamicObject>,
) -> Result<json_patch::Patch, String> {
    let labelled =
        |pod: &&DynamicObject| pod.labels().get(names::INJECT_LABEL).is_some_and(|value| value == "true");
    let Some(pod) = request.object.as_ref().filter(labelled).filter(|pod| !sidecar::is_in(&pod.data["spec"]))
    else {
        return Ok(json_patch::Patch::default());
    };
    let namespace = request.namespace.as_deref().unwrap_or_default();
    let named = pod.annotations().get(names::GROUPS_ANNOTATION).map_or("", String::as_str);
    let groups = groups_of(named)?;
    let (mut longest, mut handler_ports) = (None, Vec::new());
    for group in &groups {
        // A group may be applied after its workers.
        let found = match context.api::<ConsumerGroup>(namespace).get_opt(group).await {
            Err(kube::Error::SerdeError(_)) => None,
            found => found.map_err(|error| format!("cannot read the ConsumerGroup {group}: {error}"))?,
        };
        handler_ports.extend(found.as_ref().and_then(|group| group.spec.handler.as_ref()).map(|h| h.port));
        longest = longest.max(
            found
                .map_or(Some(Handler::default_timeout()), |group| group.spec.handler.map(|h| h.timeout))
                .map(|t| t.value()),
        );
    }
    let (before, mut after) = (json!({"spec": pod.data["spec"]}), json!({"spec": pod.data["spec"]}));
    let resources = pod.annotations().get(names::RESOURCES_ANNOTATION).map(String::as_str);
    let needs = sidecar::Needs {
        namespace,
        groups: &groups,
        first_group: names_in(named).next(),
        handler_ports: &handler_ports,
        timeout: longest,
        resources,
        kafka: pod.annotations().get(names::KAFKA_ANNOTATION).map(String::as_str),
        inherited_pull_secrets: &[],
    };
    sidecar::add(&mut after["spec"], &needs, &context.settings)?;
    if !request.dry_run {
        let shared = crate::certificates::share(context, namespace).await;
        shared.map_err(|error| format!("cannot write the ConfigMap {}: {error}", names::AUTHORITY))?;
    }
    Ok(json_patch::diff(&before, &after))
}

fn groups_of(annotation: &str) -> Result<Vec<&str>, String> {
    let mut groups: Vec<_> = names_in(annotation).collect();
    groups.sort_unstable();
    groups.dedup();
    if groups.len() > GROUPS_PER_POD {
        return Err(format!("{} may name at most {GROUPS_PER_POD} groups", names::GROUPS_ANNOTATION));
    }
    groups
        .iter()
        .try_for_each(|group| Name::check(group))
        .map_err(|error| format!("{}: {error}", names::GROUPS_ANNOTATION))?;
    Ok(groups)
}

fn names_in(annotation: &str) -> impl Iterator<Item = &str> {
    annotation.split(',').map(str::trim).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_is_a_list_of_names_and_nothing_else() {
        assert_eq!(groups_of(" b, a,,b\n"), Ok(vec!["a", "b"]));
        assert!(groups_of("a --server=elsewhere").unwrap_err().contains("not a valid name"));
    }
}

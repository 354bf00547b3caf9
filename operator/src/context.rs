//! What every controller works with: Kubernetes and the brokers.

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
    time::Duration,
};

use k8s_openapi::{NamespaceResourceScope, api::core::v1::ServiceAccount};
use kube::{
    Api, Resource,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use millrace_api::{ErrorKind, Name};
use millrace_trust::Tls;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    desired::Owner, names, outlook::Outlook, pacing::Pacing, settings::Settings, state::State, vitals::Vitals,
};

/// Shorter than the client's own patience: a status must tell of an outage while it lasts.
const BROKERS_ANSWER_WITHIN: Duration = Duration::from_secs(10);
const APPLIES_REMEMBERED: usize = 20_000;
const NOTE_BYTES: usize = 1024;

pub struct Context {
    pub kube: kube::Client,
    pub settings: Settings,
    pub pacing: Mutex<Pacing>,
    /// By group, from the autoscaler.
    pub outlooks: Mutex<HashMap<Name, Outlook>>,
    pub vitals: Mutex<HashMap<Name, Vitals>>,
    /// The groups whose `/scale` a HorizontalPodAutoscaler uses, from the autoscaler.
    pub scaled_by_others: Mutex<HashSet<Name>>,
    /// Whether the brokers have keys that verify the cluster's tokens.
    pub token_keys: Mutex<Result<(), State>>,
    pub metrics: crate::metrics::Metrics,
    /// The operator's client certificate for calls to the brokers.
    pub tls: Tls,
    /// The authorities of the brokers' certificate, in PEM, or why they are not known yet.
    pub authorities: Mutex<Result<String, String>>,
    events: Recorder,
    brokers: millrace_client::Client,
    /// By uid: the hash of what was last applied, together with what the object then was.
    applied: Mutex<HashMap<String, u64>>,
}

impl Context {
    pub fn new(kube: kube::Client, settings: Settings) -> millrace_api::Result<Self> {
        let (tls, authorities) = (Tls::pending(), Mutex::new(Err("it has not been read yet".into())));
        let brokers =
            millrace_client::Client::administering(&names::broker_url(&settings.namespace), tls.clone())?;
        let (events, (pacing, outlooks, metrics, applied)) =
            (Recorder::new(kube.clone(), names::OPERATOR.into()), Default::default());
        let (vitals, scaled_by_others) = Default::default();
        let token_keys = Mutex::new(Err(State::waiting(
            "WaitingForTokenKeys",
            "the brokers are being given the keys of tokens",
        )));
        Ok(Self {
            kube,
            settings,
            pacing,
            outlooks,
            vitals,
            scaled_by_others,
            token_keys,
            metrics,
            tls,
            authorities,
            events,
            brokers,
            applied,
        })
    }

    /// Makes a call to the brokers, about the resources of `namespace`.
    pub async fn ask<T, F>(
        &self,
        namespace: &str,
        call: impl FnOnce(millrace_client::Client) -> F,
    ) -> millrace_api::Result<T>
    where
        F: Future<Output = millrace_api::Result<T>>,
    {
        let answer =
            tokio::time::timeout(BROKERS_ANSWER_WITHIN, call(self.brokers.in_namespace(namespace))).await;
        answer.unwrap_or_else(|_| Err(ErrorKind::Unavailable.because("they do not answer")))
    }

    pub fn api<K: Child>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.kube.clone(), namespace)
    }

    /// Applies a child object server-side, and gives it as it now is.
    pub async fn apply<K: Child>(&self, object: &Value) -> kube::Result<K> {
        let [namespace, name] = place(object);
        self.apply_over(self.api(namespace).get_opt(name).await?, object).await
    }

    /// Like [`Self::apply`], given the object as it was just read. It writes nothing if neither side has
    /// changed since the last time. The API server's defaults and canonical forms rule out comparing the two.
    pub async fn apply_over<K: Child>(&self, live: Option<K>, object: &Value) -> kube::Result<K> {
        let mut object = object.clone();
        let desired = object.to_string();
        let fingerprint = |meta: &ObjectMeta| {
            // A status changes the version and not the generation, where there is one.
            let version = meta.resource_version.as_ref().filter(|_| meta.generation.is_none());
            xxh3_64(
                format!("{desired}{:?}", (meta.generation, version, &meta.labels, &meta.owner_references))
                    .as_bytes(),
            )
        };
        if let Some(live) = live {
            if live.meta().uid.as_ref().and_then(|uid| self.applied.lock().get(uid).copied())
                == Some(fingerprint(live.meta()))
            {
                return Ok(live);
            }
            // Parts of `object` may have been copied from `live`, so the apply must fail if that has changed since.
            object["metadata"]["resourceVersion"] = live.meta().resource_version.clone().into();
        }
        let [namespace, name] = place(&object);
        let live: K = self
            .api(namespace)
            .patch(name, &PatchParams::apply(names::OPERATOR).force(), &Patch::Apply(&object))
            .await?;
        live.meta().uid.clone().into_iter().for_each(|uid| self.remember(uid, fingerprint(live.meta())));
        Ok(live)
    }

    /// Deletes an object of the installation's namespace, if it is there, and with it what it owns.
    pub async fn delete<K: Child>(&self, name: &str) -> kube::Result<()> {
        // Without a propagation policy, a Job's pod would stay.
        match self.api::<K>(&self.settings.namespace).delete(name, &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    /// Whether `desired` is not what was last noted for the object of this `uid`.
    pub fn is_new(&self, uid: &str, desired: &[u8]) -> bool {
        self.applied.lock().get(uid) != Some(&xxh3_64(desired))
    }

    pub fn note_applied(&self, uid: &str, desired: &[u8]) {
        self.remember(uid.to_owned(), xxh3_64(desired));
    }

    fn remember(&self, uid: String, hash: u64) {
        let mut applied = self.applied.lock();
        if applied.len() >= APPLIES_REMEMBERED {
            applied.clear();
        }
        applied.insert(uid, hash);
    }

    /// The pull secrets that a pod of `account` must name to keep those of its ServiceAccount beside the chart's.
    /// Kubernetes adds an account's only to a pod that names none. It takes an empty name for `default`.
    pub async fn inherited_pull_secrets(
        &self,
        namespace: &str,
        account: Option<&str>,
    ) -> kube::Result<Vec<Value>> {
        let account = account.filter(|name| !name.is_empty()).unwrap_or("default");
        if self.settings.image_pull_secrets.is_empty() || Name::check(account).is_err() {
            return Ok(Vec::new());
        }
        let account = self.api::<ServiceAccount>(namespace).get_opt(account).await?;
        let secrets = account.and_then(|account| account.image_pull_secrets).unwrap_or_default();
        Ok(secrets.into_iter().map(|secret| serde_json::json!(secret)).collect())
    }

    pub async fn record(&self, owner: &Owner, type_: EventType, reason: &str, mut note: String) {
        note.truncate(note.floor_char_boundary(NOTE_BYTES));
        tracing::info!(
            kind = owner.reference.kind,
            namespace = owner.namespace,
            name = owner.name(),
            reason,
            ?note
        );
        // The recorder would count an event with the same action as a repeat, and keep the first one's note.
        let action = format!("Reconcile-{:08x}", xxh3_64(note.as_bytes()) as u32);
        let event = Event { type_, reason: reason.into(), note: Some(note), action, secondary: None };
        // A namespace that is being deleted takes no events.
        if let Err(error) = self.events.publish(&event, &owner.object_reference()).await {
            tracing::debug!(name = owner.name(), %error, "cannot record an event");
        }
    }
}

/// A namespaced kind that the operator reads or writes by its type.
pub trait Child:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned> Child
    for K
{
}

/// Names the operator as the field manager of a patch. A server-side apply has parameters of its own.
pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(names::OPERATOR.into()), ..PatchParams::default() }
}

fn place(object: &Value) -> [&str; 2] {
    ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use axum::body::Body;
    use millrace_crds::BrokerPoolSpec;
    use serde_json::json;

    use super::*;
    use crate::desired::brokers;

    #[tokio::test]
    async fn brokers_get_the_pull_secrets_of_both_the_chart_and_their_service_account() {
        let server = tower::service_fn(|request: http::Request<kube::client::Body>| {
            assert_eq!(request.uri().path(), "/api/v1/namespaces/system/serviceaccounts/default");
            let account = json!({"metadata": {}, "imagePullSecrets": [{"name": "account"}]});
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::from(account.to_string()))))
        });
        let mut settings = Settings::example();
        settings.image_pull_secrets = vec!["chart".into()];
        let context = Context::new(kube::Client::new(server, "default"), settings).unwrap();

        let inherited = context.inherited_pull_secrets("system", None).await.unwrap();
        assert_eq!(context.inherited_pull_secrets("system", Some("")).await.unwrap(), inherited);
        let set = brokers::stateful_set(
            &Owner::default(),
            &BrokerPoolSpec::default(),
            &inherited,
            &context.settings,
        );
        assert_eq!(
            set["spec"]["template"]["spec"]["imagePullSecrets"],
            json!([{"name": "chart"}, {"name": "account"}])
        );
    }
}

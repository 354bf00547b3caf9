//! A workload, as far as scaling it goes: its `/scale`, and which of its pods should go first.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch},
};
use millrace_api::MemberId;
use millrace_crds::{ConsumerGroupSpec, ScaleTargetRef};
use serde_json::json;

use crate::{
    context::{Context, patch_params},
    desired::Owner,
    names,
    outlook::Scale,
    settings::Settings,
    state::State,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    pub namespace: String,
    api_version: String,
    kind: String,
    name: String,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl Workload {
    /// `None` if the group's workers run elsewhere.
    pub fn of(namespace: &str, group: &str, spec: &ConsumerGroupSpec) -> Option<Self> {
        // Its parts go into a URL.
        spec.scale_target_ref.as_ref().is_none_or(ScaleTargetRef::is_sound).then_some(())?;
        let (name, kind, api_version) = match &spec.scale_target_ref {
            Some(target) => (target.name.clone(), target.kind.as_deref(), target.api_version.as_deref()),
            None => spec.template.as_ref().map(|_| (names::short(group), None, None))?,
        };
        let (kind, api_version) =
            (kind.unwrap_or("Deployment").into(), api_version.unwrap_or("apps/v1").into());
        Some(Self { namespace: namespace.into(), api_version, kind, name })
    }

    /// Like [`Self::of`], if the operator sets the workload's replicas. A target that the group gives no number is left alone.
    pub fn scaled_for(owner: &Owner, spec: &ConsumerGroupSpec, settings: &Settings) -> Option<Self> {
        let has_number = spec.template.is_some() || spec.replicas.is_some() || spec.scaling.is_some();
        Self::of(&owner.namespace, owner.name(), spec)
            .filter(|_| has_number && settings.may_act_in(&owner.namespace).is_ok())
    }

    /// The state of a group whose workload's `/scale` gave `error`.
    pub fn explain(&self, error: kube::Error) -> State {
        match error {
            kube::Error::Api(status) if status.code == 404 => {
                State::waiting("WaitingForTarget", format!("waiting for the {self}"))
            }
            kube::Error::Api(status) if status.code == 403 => State::stalled(
                "Forbidden",
                format!("the operator may not scale the {self}: {}", status.message),
            ),
            other => other.into(),
        }
    }

    pub fn is_scaled_by(&self, other: &HorizontalPodAutoscaler) -> bool {
        targets(other, &self.namespace, &self.kind, &self.name)
    }

    pub async fn scale(&self, context: &Context) -> kube::Result<Scale> {
        let scale = self.api(context).get_scale(&self.name).await?;
        let (wanted, status) =
            (scale.spec.and_then(|spec| spec.replicas).unwrap_or(0), scale.status.unwrap_or_default());
        Ok(Scale {
            wanted: wanted.unsigned_abs(),
            present: status.replicas.unsigned_abs(),
            selector: status.selector,
        })
    }

    pub async fn set_scale(&self, context: &Context, replicas: u32) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        self.api(context).patch_scale(&self.name, &patch_params(), &patch).await.map(drop)
    }

    /// Nothing would wake it any more.
    pub async fn leave_a_pod(&self, context: &Context) -> kube::Result<()> {
        match self.scale(context).await {
            Ok(Scale { wanted: 0, .. }) => self.set_scale(context, 1).await,
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(()),
            other => other.map(drop),
        }
    }

    /// Gives each pod the number of its leases as its deletion cost. Says whether any had another.
    pub async fn rank_pods(
        &self,
        context: &Context,
        selector: &str,
        holders: &BTreeMap<u64, u32>,
    ) -> kube::Result<bool> {
        let (pods, mut changed) = (context.api::<Pod>(&self.namespace), false);
        for pod in pods.list_metadata(&ListParams::default().labels(selector)).await? {
            let cost = holders.get(&MemberId::of(&pod.name_any()).0).copied().unwrap_or(0).to_string();
            if pod.annotations().get(names::DELETION_COST).map_or("0", String::as_str) != cost {
                let patch = Patch::Merge(json!({"metadata": {"annotations": {names::DELETION_COST: cost}}}));
                changed |= pods.patch_metadata(&pod.name_any(), &patch_params(), &patch).await.is_ok();
            }
        }
        Ok(changed)
    }

    fn api(&self, context: &Context) -> Api<DynamicObject> {
        let (group, version) = self.api_version.rsplit_once('/').unwrap_or(("", &self.api_version));
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &self.kind));
        Api::namespaced_with(context.kube.clone(), &self.namespace, &kind)
    }
}

pub fn targets(scaler: &HorizontalPodAutoscaler, namespace: &str, kind: &str, name: &str) -> bool {
    let mut target = scaler.spec.iter().map(|spec| &spec.scale_target_ref);
    scaler.metadata.namespace.as_deref() == Some(namespace)
        && target.any(|target| target.kind == kind && target.name == name)
}

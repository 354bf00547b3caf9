//! A pool's volumes, which grow and never shrink.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec},
};
use kube::api::Patch;
use millrace_crds::{Quantity, Storage};
use serde_json::json;

use crate::{
    context::{Context, patch_params},
    desired::brokers,
    state::State,
};

/// What the StatefulSet gives a new volume, which cannot change.
pub fn template_of(set: &StatefulSet) -> Option<Storage> {
    storage_of(set.spec.as_ref()?.volume_claim_templates.as_ref()?.first()?.spec.as_ref()?)
}

/// Grows the claims of the first `count` pods. Gives what it cannot apply, in words, and fails until they have grown.
pub async fn converge(
    context: &Context,
    set: &str,
    count: u32,
    wanted: &Storage,
) -> Result<Option<String>, State> {
    let (claims, mut remark) = (context.api::<PersistentVolumeClaim>(&context.settings.namespace), None);
    let mut growing = None;
    for name in (0..count).map(|ordinal| format!("{}-{set}-{ordinal}", brokers::VOLUME)) {
        let Some(claim) = claims.get_opt(&name).await? else { continue };
        let Some(has) = claim.spec.as_ref().and_then(storage_of) else { continue };
        let status = claim.status.unwrap_or_default();
        let is_bound = status.phase.is_some_and(|phase| phase == "Bound");
        let capacity =
            status.capacity.and_then(|capacity| capacity.get("storage")?.0.parse::<Quantity>().ok());
        if let Some(capacity) = capacity.filter(|capacity| capacity.whole() < wanted.size.whole()) {
            let look = format!("`kubectl describe pvc -n {} {name}`", context.settings.namespace);
            growing = Some(format!(
                "the claim {name} has {} of {}; if that lasts, see {look}",
                capacity.text(),
                wanted.size.text()
            ));
        }
        if has.size.whole() < wanted.size.whole() && is_bound {
            let patch = Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": wanted.size}}}}));
            claims.patch(&name, &patch_params(), &patch).await.map_err(|error| match error {
                kube::Error::Api(status) if matches!(status.code, 403 | 422) => State::stalled(
                    "CannotGrow",
                    format!("the claim {name} cannot grow: {}; set storage.size back", status.message),
                ),
                other => other.into(),
            })?;
        } else if has.size.whole() > wanted.size.whole() {
            remark = Some(format!(
                "storage.size is not applied: it is smaller than the {} of {name}",
                has.size.text()
            ));
        } else if wanted.storage_class_name.is_some() && wanted.storage_class_name != has.storage_class_name {
            remark =
                Some(format!("storage.storageClassName is not applied: {name} has another, and keeps it"));
        }
    }
    growing.map_or(Ok(remark), |cause| Err(State::waiting("Growing", cause)))
}

/// Fails if the first claim is pending on another storage class than the `wanted` one. Such a claim holds nothing,
/// but the operator never deletes claims.
pub async fn check_class(context: &Context, set: &str, wanted: &Storage) -> Result<(), State> {
    let (namespace, name) = (&context.settings.namespace, format!("{}-{set}-0", brokers::VOLUME));
    let Some(claim) = context.api::<PersistentVolumeClaim>(namespace).get_opt(&name).await? else {
        return Ok(());
    };
    let is_pending = claim.status.and_then(|status| status.phase).is_some_and(|phase| phase == "Pending");
    let class = claim.spec.and_then(|spec| spec.storage_class_name);
    if is_pending && wanted.storage_class_name.is_some() && wanted.storage_class_name != class {
        let cure =
            format!("delete the StatefulSet {set} and its claims that are Pending, and they are made again");
        return Err(State::stalled(
            "WrongStorageClass",
            format!("{name} waits for another class of storage: {cure}"),
        ));
    }
    Ok(())
}

fn storage_of(claim: &PersistentVolumeClaimSpec) -> Option<Storage> {
    let size = claim.resources.as_ref()?.requests.as_ref()?.get("storage")?.0.parse().ok()?;
    Some(Storage { size, storage_class_name: claim.storage_class_name.clone() })
}

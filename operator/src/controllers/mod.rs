//! One controller for each kind, and what wakes it besides its own resources.

mod backup_plan;
mod catalog;
mod default_pool;
mod deployment;
mod group;
mod leftovers;
mod pool;
mod pool_deletion;
mod pool_steps;
mod reconcile;
mod schema;
mod subscription;
mod topic;
mod volumes;
mod watch;
mod zones;

use std::sync::Arc;

use futures::{
    FutureExt, StreamExt,
    channel::mpsc,
    future::{BoxFuture, select_all},
};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta},
    runtime::{Controller, WatchStreamExt, controller, predicates, reflector::ObjectRef, watcher},
};
use millrace_api::Name;
use millrace_crds::{BackupPlan, BrokerPool, ConsumerGroup, Schema, Subscription, Topic};
use reconcile::Kind;
use serde_json::Value;

use crate::{
    autoscaler::{self, Sources},
    context::{Child, Context},
    names, roles,
};

const RECONCILES_AT_ONCE: u16 = 64;
/// How many groups the autoscaler can queue for a reconcile. Further ones wait for their next resync.
const QUEUED_WAKES: usize = 1024;

const KINDS: [ApiOfKind; 6] = [
    watch::api::<BrokerPool>,
    watch::api::<Topic>,
    watch::api::<Schema>,
    watch::api::<Subscription>,
    watch::api::<ConsumerGroup>,
    watch::api::<BackupPlan>,
];

type ApiOfKind = fn(&kube::Client, Option<&str>) -> Api<DynamicObject>;
type Untyped = Controller<DynamicObject>;

pub async fn check_access(context: &Context) -> kube::Result<()> {
    let (kube, one) = (&context.kube, ListParams::default().limit(1));
    for api in KINDS {
        api(kube, Some(&context.settings.namespace)).list_metadata(&one).await?;
    }
    Ok(())
}

/// An operator that goes with its namespace must leave no finalizer there.
pub async fn before_exit(context: &Context) {
    if pool::is_uninstalling(context).await {
        for api in KINDS.map(|api| api(&context.kube, Some(&context.settings.namespace))) {
            for object in api.list(&ListParams::default()).await.into_iter().flatten() {
                let _ = reconcile::set_finalizer(&api, &object, false).await;
            }
        }
    }
}

pub async fn run(context: &Arc<Context>) {
    let (kube, own) = (&context.kube, context.settings.namespace.as_str());
    let ours = || watch::config().labels(&format!("{}={}", names::MANAGED_BY_LABEL, names::OPERATOR));
    let (mut tasks, mut wakes, mut stores) = (Vec::new(), Vec::new(), Vec::new());
    let mut sources = Sources { groups: Vec::new(), other_scalers: Vec::new() };
    for scope in context.settings.scopes() {
        let mut pools = controller::<BrokerPool>(kube, scope);
        let mut plans = controller::<BackupPlan>(kube, scope);
        if scope.is_none_or(|namespace| namespace == own) {
            context.metrics.follow_plans(own, plans.store());
            plans = plans.owns(metadata::<Job>(context, Some(own)), ours());
            plans = follow::<BackupPlan, BrokerPool>(plans, kube, Some(own), |_, _| true);
            let store = pools.store();
            pools = pools.watches(context.api::<StatefulSet>(own), ours(), move |set| {
                let is_its = |pool: &Arc<DynamicObject>| {
                    pool.metadata.name.as_deref().map(names::of_pool) == set.metadata.name
                };
                references::<BrokerPool>(store.state().into_iter().filter(is_its))
            });
        }
        let topics =
            follow::<Topic, BrokerPool>(controller::<Topic>(kube, scope), kube, Some(own), |_, _| true);
        let schemas = controller::<Schema>(kube, scope);
        let schemas = follow::<Schema, Topic>(schemas, kube, scope, |schema, topic| {
            refers(schema, &schema.data["spec"]["topicRef"], topic)
        });
        let subscriptions = follow::<Subscription, Topic>(
            controller::<Subscription>(kube, scope),
            kube,
            scope,
            |subscription, topic| refers(subscription, &subscription.data["spec"]["topicRef"], topic),
        );
        let (wake, woken) = mpsc::channel(QUEUED_WAKES);
        let groups = controller::<ConsumerGroup>(kube, scope)
            .owns(metadata::<Deployment>(context, scope), ours())
            .reconcile_on(woken);
        let groups = follow::<ConsumerGroup, Subscription>(groups, kube, scope, |group, subscription| {
            refers(group, &group.data["spec"]["subscriptionRef"], subscription)
        });
        let (scalers, changes) = watch::reflect(
            scope.map_or_else(|| Api::all(kube.clone()), |namespace| context.api(namespace)),
            (),
        );
        stores.extend([topics.store(), subscriptions.store()]);
        sources.groups.push(groups.store());
        sources.other_scalers.push(scalers);
        wakes.push((scope, parking_lot::Mutex::new(wake)));
        tasks.extend([
            drive::<BrokerPool>(pools, context),
            drive::<Topic>(topics, context),
            drive::<Schema>(schemas, context),
            drive::<Subscription>(subscriptions, context),
            drive::<ConsumerGroup>(groups, context),
            drive::<BackupPlan>(plans, context),
            changes.for_each(|_| async {}).boxed(),
        ]);
    }
    let wake = |group: &Name| {
        let reference = || {
            ObjectRef::new_with(&group.name, ApiResource::erase::<ConsumerGroup>(&()))
                .within(&group.namespace)
        };
        let theirs =
            wakes.iter().filter(|(scope, _)| scope.is_none_or(|namespace| namespace == group.namespace));
        theirs.for_each(|(_, wake)| drop(wake.lock().try_send(reference())));
    };
    let namespaces = || {
        stores
            .iter()
            .flat_map(|store| store.state())
            .filter_map(|object| object.metadata.namespace.clone())
            .collect()
    };
    tokio::select! {
        () = roles::provide(context, namespaces) => {}
        _ = select_all(tasks) => {}
        () = autoscaler::run(context, sources, wake) => {}
        () = leftovers::finish(context) => {}
    }
}

/// Wakes on a new generation, not on the status that it wrote itself.
fn controller<K: Kind>(kube: &kube::Client, scope: Option<&str>) -> Untyped {
    let kind = ApiResource::erase::<K>(&());
    let (store, changes) = watch::reflect(watch::api::<K>(kube, scope), kind.clone());
    Controller::for_stream_with(
        changes.predicate_filter(predicates::generation, Default::default()),
        store,
        kind,
    )
    .with_config(controller::Config::default().concurrency(RECONCILES_AT_ONCE))
}

fn metadata<K: Child>(context: &Context, scope: Option<&str>) -> Api<PartialObjectMeta<K>> {
    scope.map_or_else(
        || Api::all(context.kube.clone()),
        |namespace| Api::namespaced(context.kube.clone(), namespace),
    )
}

/// Also reconciles each `K` when the conditions of an `Other` that it depends on change.
fn follow<K: Kind, Other: Kind>(
    controller: Untyped,
    kube: &kube::Client,
    scope: Option<&str>,
    depends: fn(&DynamicObject, &DynamicObject) -> bool,
) -> Untyped {
    let conditions = |other: &DynamicObject| {
        Some(xxhash_rust::xxh3::xxh3_64(other.data["status"]["conditions"].to_string().as_bytes()))
    };
    let others =
        watcher(watch::api::<Other>(kube, scope), watch::config()).default_backoff().applied_objects();
    let store = controller.store();
    controller.watches_stream_with(
        others.predicate_filter(conditions, Default::default()),
        move |other| references::<K>(store.state().into_iter().filter(|object| depends(object, &other))),
        ApiResource::erase::<Other>(&()),
    )
}

fn references<K: Kind>(objects: impl Iterator<Item = Arc<DynamicObject>>) -> Vec<ObjectRef<DynamicObject>> {
    objects.map(|object| ObjectRef::from_obj_with(&*object, ApiResource::erase::<K>(&()))).collect()
}

fn refers(object: &DynamicObject, reference: &Value, other: &DynamicObject) -> bool {
    reference["name"].as_str() == other.metadata.name.as_deref()
        && reference["namespace"].as_str().or(object.metadata.namespace.as_deref())
            == other.metadata.namespace.as_deref()
}

fn drive<K: Kind>(controller: Untyped, context: &Arc<Context>) -> BoxFuture<'static, ()> {
    let results = controller.run(reconcile::reconcile::<K>, reconcile::after_error, context.clone());
    let log = async |result| {
        if let Err(controller::Error::QueueError(error)) = result {
            tracing::warn!(kind = %K::kind(&()), %error, "a watch failed");
        }
    };
    results.for_each(log).boxed()
}

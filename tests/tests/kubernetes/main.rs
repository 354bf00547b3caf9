//! Millrace on a real control plane and kubelet. A cluster takes a while to start, so each test
//! takes one through several steps, side by side where they do not disturb each other.

mod access;
mod definitions;
mod gitops;
mod injection;
mod pool;
mod scaling;
mod shop;
mod tiers;
mod workers;

use futures::FutureExt;
use millrace_tests::{Kubernetes, storefront::Shop};

#[tokio::test]
async fn one_broker_serves_every_kind_of_resource_and_worker() {
    let Some(kube) = &Kubernetes::start().await else { return };
    kube.kubectl("apply -f crds/", "").await.ok();
    kube.kubectl("wait --for condition=Established -f crds/", "").await.ok();
    kube.restricted_namespace("shop").await;
    definitions::durations_are_taken_as_written_or_refused_by_field(kube).await;
    definitions::fixed_fields_cannot_change(kube).await;
    definitions::what_cannot_work_is_refused_at_apply(kube).await;
    definitions::the_manuals_manifests_are_taken(kube).await;

    // The chart leaves alone the definitions that it did not install.
    kube.install(&[
        "defaultPool.replicas=1",
        "defaultPool.storage.size=10485760",
        "sidecar.resources.limits.memory=300Mi",
    ])
    .await;
    let stopping = async {
        workers::a_pod_that_is_deleted_finishes_its_message_and_takes_no_other(kube).await;
        workers::a_rolling_restart_spends_no_attempt(kube).await;
        injection::a_job_and_a_bare_pod_publish_through_their_sidecars_and_finish(kube).await;
        access::a_subscription_across_namespaces_needs_a_grant(kube).await;
        access::brokers_answer_only_over_tls_and_to_a_token(kube).await;
    };
    let scaling = async {
        scaling::pods_come_for_work_that_can_run_and_go_when_it_is_done(kube).await;
        scaling::the_idle_pods_go_first(kube).await;
        scaling::groups_share_a_target_that_only_one_scaler_writes(kube).await;
    };
    let declaring = async {
        gitops::a_topic_outlives_its_resource_and_follows_it(kube).await;
        gitops::children_have_valid_names_and_none_of_a_tools_marks(kube).await;
        gitops::a_resource_that_does_not_decode_gets_a_condition_and_can_be_deleted(kube).await;
        gitops::fill_namespace(kube, "early").await;
        gitops::a_namespace_goes(kube, "early").await;
        gitops::fill_namespace(kube, "late").await;
    };
    let promoting = async {
        tiers::a_name_in_a_tier_moves_a_tenant_to_its_pool_and_its_workers(kube).await;
        tiers::a_pool_goes_once_no_topic_names_it(kube).await;
    };
    tokio::join!(
        stopping.boxed_local(),
        scaling.boxed_local(),
        declaring.boxed_local(),
        promoting.boxed_local()
    );
    access::the_operator_has_the_metrics_that_the_chart_names(kube).await;
    gitops::a_reconcile_with_nothing_to_do_writes_nothing(kube).await;

    let outage = async {
        tokio::join!(
            gitops::a_namespace_goes(kube, "late"),
            scaling::the_replicas_hold_and_a_condition_says_why(kube)
        );
    };
    pool::a_bad_setting_can_be_reverted(kube, outage).await;
    gitops::the_brokers_hear_of_its_deletion(kube, "late").await;
}

#[tokio::test]
async fn the_shop_runs_from_helm_install_to_handled_orders() {
    let Some(kube) = &Kubernetes::start().await else { return };
    kube.install(&[]).await;
    kube.restricted_namespace("shop").await;
    shop::each_kind_names_what_it_waits_for_and_turns_ready_unaided(kube).await;

    let mut shop = Shop::open(kube).await;
    pool::a_rolling_upgrade_under_load_repeats_nothing(kube, &mut shop).await;
    pool::grows_shrinks_and_grows_again_on_the_old_volumes(kube).await;
    pool::survives_losing_a_volume_and_all_pods(kube, &mut shop).await;
    pool::delivers_without_the_operator(kube, &mut shop).await;
    shop::statuses_tell_the_truth(kube, shop.events()).await;
    gitops::everything_survives_an_uninstall_and_is_adopted(kube).await;
    // The operator goes with its namespace, and leaves nothing that holds that up.
    kube.kubectl("delete namespace shop --timeout 2m", "").await.ok();
    kube.kubectl("delete namespace millrace-system --timeout 2m", "").await.ok();
}

//! Millrace on a real control plane and kubelet. A cluster takes a while to start, so each test
//! takes one through a list of scenarios, side by side where they do not disturb each other.
//! A scenario may need what an earlier one left behind, so their order matters.

mod access;
mod backups;
mod chart;
mod definitions;
mod gitops;
mod injection;
mod kafka;
mod laptop;
mod mistakes;
mod platform;
mod pool;
mod runner;
mod scaling;
mod schemas;
mod shop;
mod tiers;
mod workers;

use futures::FutureExt;
use millrace_tests::{Kubernetes, storefront::Shop};

use crate::runner::scenario;

#[tokio::test]
async fn one_broker_on_ipv6_serves_every_kind_of_resource_and_worker() {
    let Some(kube) = &Kubernetes::start_on_ipv6().await else { return };
    kube.kubectl("apply -f crds/", "").await.ok();
    kube.kubectl("wait --for condition=Established -f crds/", "").await.ok();
    kube.restricted_namespace("shop").await;
    scenario!(definitions::durations_are_taken_as_written_or_refused_by_field(kube)).await;
    scenario!(definitions::fixed_fields_cannot_change(kube)).await;
    scenario!(definitions::a_json_schema_is_stored_whole(kube)).await;

    // The chart leaves alone the definitions that it did not install.
    let values = [
        "defaultPool.replicas=1",
        "defaultPool.storage.size=10485760",
        "sidecar.resources.limits.memory=300Mi",
        "kafka.enabled=true",
    ];
    let values = [&values[..], &platform::VALUES].concat();
    // These two store nothing, so the operator may come up meanwhile.
    let validating = async {
        scenario!(definitions::what_cannot_work_is_refused_at_apply(kube)).await;
        scenario!(definitions::the_manuals_manifests_are_taken(kube)).await;
    };
    tokio::join!(kube.install(&values).boxed_local(), validating.boxed_local());
    let stopping = async {
        scenario!(workers::a_pod_that_is_deleted_finishes_its_message_and_takes_no_other(kube)).await;
        scenario!(workers::a_rolling_restart_spends_no_attempt(kube)).await;
        scenario!(injection::a_job_and_a_bare_pod_publish_through_their_sidecars_and_finish(kube)).await;
        scenario!(injection::a_pod_that_names_an_invalid_group_is_refused(kube)).await;
        scenario!(access::a_subscription_across_namespaces_needs_a_grant(kube)).await;
        scenario!(access::brokers_answer_only_over_tls_and_to_a_token(kube)).await;
    };
    let scaling = async {
        scenario!(scaling::no_pod_comes_for_work_that_is_paused_or_filtered_out(kube)).await;
        scenario!(scaling::one_pod_comes_for_one_key_and_goes_when_the_work_is_done(kube)).await;
        scenario!(scaling::the_idle_pods_go_first(kube)).await;
        scenario!(scaling::groups_share_a_target_that_only_one_scaler_writes(kube)).await;
        scenario!(scaling::a_target_is_left_one_pod_when_its_last_group_goes(kube)).await;
    };
    let declaring = async {
        scenario!(gitops::a_topic_outlives_its_resource(kube)).await;
        scenario!(gitops::a_retained_topic_refuses_a_resource_of_another_type(kube)).await;
        scenario!(gitops::a_retained_topic_is_adopted_with_its_messages_and_the_new_spec(kube)).await;
        scenario!(gitops::a_topic_that_is_purged_under_its_resource_is_recreated(kube)).await;
        scenario!(gitops::children_have_valid_names_and_none_of_a_tools_marks(kube)).await;
        scenario!(gitops::a_child_that_has_drifted_is_repaired(kube)).await;
        scenario!(gitops::a_resource_that_does_not_decode_gets_a_condition_and_can_be_deleted(kube)).await;
        scenario!(gitops::a_pool_outside_the_operators_namespace_is_stalled(kube)).await;
        scenario!(backups::a_plan_outside_the_operators_namespace_is_stalled(kube)).await;
        scenario!(backups::a_plan_names_the_secret_that_its_job_lacks(kube)).await;
        scenario!(gitops::fill_namespace(kube, "early")).await;
        scenario!(gitops::a_namespace_with_resources_can_be_deleted(kube, "early")).await;
        scenario!(gitops::fill_namespace(kube, "late")).await;
    };
    let promoting = async {
        scenario!(tiers::a_name_in_a_tier_moves_a_tenant_to_its_pool_and_its_workers(kube)).await;
        scenario!(tiers::a_pool_goes_once_no_topic_names_it(kube)).await;
        scenario!(schemas::a_schema_is_in_force_once_its_topic_is_there(kube)).await;
        scenario!(schemas::an_incompatible_version_is_stalled_and_the_earlier_one_stays_in_force(kube)).await;
        scenario!(schemas::deleting_a_schema_ends_its_checks(kube)).await;
        scenario!(platform::everything_runs_as_the_assigned_user_and_in_its_nodes_zone(kube)).await;
        scenario!(platform::the_operator_reads_only_the_config_maps_that_it_needs(kube)).await;
        scenario!(mistakes::the_workloads_of_kube_system_are_left_alone(kube)).await;
        scenario!(mistakes::a_topic_past_its_namespaces_quota_is_stalled(kube)).await;
    };
    let erring = async {
        scenario!(mistakes::a_target_is_told_what_it_lacks_and_keeps_its_replicas(kube)).await;
        scenario!(mistakes::pods_that_were_admitted_for_a_shorter_timeout_are_named(kube)).await;
        scenario!(mistakes::another_autoscaler_can_use_a_group_that_gives_no_number(kube)).await;
        scenario!(mistakes::an_image_that_cannot_be_pulled_is_named_when_work_wakes_its_group(kube)).await;
    };
    let on_call = async {
        scenario!(laptop::an_editor_of_a_namespace_declares_a_topic_and_its_workers(kube)).await;
        scenario!(laptop::each_missing_right_is_named(kube)).await;
        scenario!(laptop::a_viewer_sees_counts_and_someone_on_call_handles_the_incident(kube)).await;
        scenario!(mistakes::a_handler_on_another_port_is_named_and_the_sidecars_own_is_refused(kube)).await;
        scenario!(kafka::an_annotated_pods_sidecar_answers_on_loopback(kube)).await;
        scenario!(kafka::the_brokers_answer_over_tls_at_their_service(kube)).await;
    };
    tokio::join!(
        stopping.boxed_local(),
        scaling.boxed_local(),
        declaring.boxed_local(),
        promoting.boxed_local(),
        erring.boxed_local(),
        on_call.boxed_local(),
        // By itself, since it spends most of a minute waiting for the operator to call the backlog unserved.
        scenario!(mistakes::a_backlog_that_nobody_takes_and_a_full_queue_are_not_ready(kube))
    );
    scenario!(access::the_operator_has_the_metrics_that_the_chart_names(kube)).await;
    scenario!(backups::a_deleted_plan_takes_its_jobs_with_it(kube)).await;
    scenario!(gitops::a_reconcile_with_nothing_to_do_writes_nothing(kube)).await;

    let outage = async {
        tokio::join!(
            scenario!(gitops::a_namespace_with_resources_can_be_deleted(kube, "late")),
            scenario!(scaling::the_replicas_hold_while_the_brokers_are_down(kube))
        );
    };
    scenario!(pool::a_bad_setting_can_be_reverted(kube, outage)).await;
    kube.kubectl("delete -n shop mgroup --all", "").await.ok();
    tokio::join!(
        scenario!(gitops::the_brokers_drop_the_topics_of_a_deleted_namespace(kube, "late")),
        scenario!(platform::an_upgrade_halts_at_the_first_pool_that_fails(kube))
    );
    scenario!(platform::a_chart_upgrade_changes_the_default_pool_and_wrong_keys_are_kept_from_the_brokers(
        kube
    ))
    .await;
}

#[tokio::test]
async fn the_shop_runs_from_helm_install_to_handled_orders() {
    let Some(kube) = &Kubernetes::start().await else { return };
    kube.install(&[
        "expose.type=NodePort",
        &format!("expose.hosts={{{}}}", platform::node_address(kube).await),
    ])
    .await;
    kube.restricted_namespace("shop").await;
    scenario!(shop::each_kind_names_what_it_waits_for_and_turns_ready_unaided(kube)).await;

    let opening = async {
        scenario!(platform::a_program_outside_publishes_and_consumes_through_one_address(kube)).await;
        Shop::open(kube).await
    };
    let (mut shop, ()) = tokio::join!(
        opening,
        scenario!(kafka::a_classic_group_is_scaled_from_zero_by_its_commits_and_back(kube))
    );
    scenario!(pool::a_rolling_upgrade_under_load_repeats_nothing(kube, &mut shop)).await;
    scenario!(pool::volumes_grow_but_do_not_shrink(kube)).await;
    scenario!(pool::grows_shrinks_and_grows_again_on_the_old_volumes(kube)).await;
    scenario!(pool::does_not_shrink_while_replicas_have_nowhere_to_go(kube)).await;
    scenario!(pool::survives_losing_a_volume_and_all_pods(kube, &mut shop)).await;
    scenario!(pool::delivers_without_the_operator(kube, &mut shop)).await;
    scenario!(shop::statuses_tell_the_truth(kube, shop.events())).await;
    scenario!(gitops::everything_survives_an_uninstall_and_is_adopted(kube)).await;
    scenario!(gitops::the_operator_keeps_to_the_namespaces_that_it_watches(kube)).await;
    scenario!(gitops::an_upgrade_changes_the_definitions_and_can_be_rolled_back(kube)).await;

    let Some(store) = &backups::start_store(kube).await else { return delete_namespaces(kube).await };
    let events = shop.events() as u64;
    let (backup, ()) = tokio::join!(
        scenario!(backups::a_plan_backs_up_the_shop(kube, store, events)),
        scenario!(backups::a_wrong_secret_fails_a_plan_and_is_shown_nowhere(kube, store))
    );
    delete_namespaces(kube).await;
    scenario!(backups::a_held_installation_takes_no_publish_and_no_backup(kube, store)).await;
    scenario!(backups::a_restore_brings_back_the_orders_and_the_positions(kube, &backup, events)).await;
}

/// The operator goes with its namespace, and leaves nothing that holds that up. The volumes go too.
async fn delete_namespaces(kube: &Kubernetes) {
    kube.kubectl("delete namespace shop --timeout 2m", "").await.ok();
    kube.kubectl("delete namespace millrace-system --timeout 2m", "").await.ok();
}

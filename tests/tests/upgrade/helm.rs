//! The shop on Kubernetes, from the previous release's chart and image to this one's.

use std::fs;

use futures::FutureExt;
use millrace_tests::{
    Kubernetes,
    Release::{self, Previous, This},
    manifest, run, shop,
    storefront::{Shop, workers},
};
use serde_json::json;

const BROKERS: &str = "-n millrace-system pods -l millrace.dev/pool=default";
const POOL: &str = "-n millrace-system mpool/default";
const SCHEMA: &str = "-n shop mschema/reviewed";

#[tokio::test]
async fn the_shop_sells_through_helm_upgrade_rollback_and_finalizing() {
    let Some(kube) = &Kubernetes::start().await else { return };
    kube.restricted_namespace("millrace-system").await;
    kube.restricted_namespace("shop").await;
    kube.helm_with(Previous, "install", &[]).await;
    kube.apply(&fs::read_to_string(shop("topology.yaml")).unwrap()).await.ok();
    kube.apply(&workers(kube).await).await.ok();
    kube.kubectl("wait -n shop millrace --all --for condition=Ready --timeout 4m", "").await.ok();
    // The report is made from the workers' logs, so they stay until the end.
    kube.kubectl("rollout pause -n shop deployment shipping shipping-gold", "").await.ok();
    let mut shop = Shop::open(kube).await;

    sell_until_brokers_run(kube, &mut shop, This, kube.helm("upgrade --reuse-values", &[])).await;
    await_status(kube, 1).await;
    let reviewed = "type: order.reviewed, versions: [{name: v1, jsonSchema: {type: object}}]";
    kube.apply(&manifest::schema("reviewed", "orders", reviewed)).await.ok();
    kube.await_condition(SCHEMA, "Reconciling", "NotFinalized").await;
    let roll_back =
        async { run(&mut kube.command("helm rollback millrace -n millrace-system --wait"), "").await.ok() };
    sell_until_brokers_run(kube, &mut shop, Previous, roll_back.map(drop)).await;
    // The Schema stays, with no finalizer, which the previous operator would never remove.
    let metadata = kube.get(SCHEMA).await["metadata"].take();
    assert!(metadata.is_object() && metadata["finalizers"].is_null(), "{metadata}");
    sell_until_brokers_run(kube, &mut shop, This, kube.helm("upgrade", &["upgrade.finalizeAfter=0s"])).await;
    shop.sells_through(async || await_status(kube, 2).await).await;
    kube.await_condition(SCHEMA, "Ready", "InForce").await;

    // Too late: the first broker refuses its directory, and the others are left running.
    run(&mut kube.command("helm rollback millrace 1 -n millrace-system --wait"), "").await.ok();
    let refused = |list: &serde_json::Value| list.to_string().contains("the data is in format 2");
    kube.await_object(BROKERS, "have one that refuses its directory", refused).await;
    sell_until_brokers_run(kube, &mut shop, This, kube.helm("upgrade", &["upgrade.finalizeAfter=0s"])).await;

    // The workers were never restarted, so all of this went through the previous release's sidecars.
    shop.has_shipped_everything_in_order().await;
    let pods = kube.get("-n shop pods -l millrace.dev/group=shipping-gold").await;
    assert_eq!(pods["items"][0]["spec"]["initContainers"][0]["image"], kube.image_of(Previous).await);
    kube.kubectl("rollout resume -n shop deployment shipping shipping-gold", "").await.ok();
    kube.kubectl("rollout status -n shop deployment shipping-gold --timeout 2m", "").await.ok();
    let workers = kube.get("-n shop deployment/shipping-gold").await;
    assert_eq!(workers["spec"]["template"]["spec"]["initContainers"][0]["image"], kube.image_of(This).await);
}

async fn sell_until_brokers_run(
    kube: &Kubernetes,
    shop: &mut Shop<'_>,
    release: Release,
    change: impl Future<Output = ()>,
) {
    let image = kube.image_of(release).await;
    let rolled = async {
        change.await;
        if release == This {
            let wait = format!(
                "wait mpool --all -n millrace-system --timeout 5m --for=jsonpath={{.status.image}}={image}"
            );
            kube.kubectl(&wait, "").await.ok();
            let pods = kube.get(BROKERS).await["items"].take();
            assert!(
                pods.as_array().unwrap().iter().all(|pod| pod["spec"]["containers"][0]["image"] == image)
            );
        }
        kube.await_object(BROKERS, &format!("run {image}"), |list| {
            let pods = list["items"].as_array().into_iter().flatten();
            let runs_it = |pod: &&serde_json::Value| {
                pod["spec"]["containers"][0]["image"] == image
                    && pod["status"]["containerStatuses"][0]["ready"] == true
            };
            pods.filter(runs_it).count() == 3
        })
        .await;
        kube.await_condition(POOL, "Ready", "InForce").await;
    }
    .shared();
    let selling = async {
        while rolled.peek().is_none() {
            shop.sells_through(async || {}).await;
        }
    };
    tokio::join!(rolled.clone(), selling);
}

async fn await_status(kube: &Kubernetes, format: u8) {
    let wanted = [json!(format), json!([This.version()])];
    let shown = |pool: &serde_json::Value| ["format", "releases"].map(|field| pool["status"][field].clone());
    kube.await_object(POOL, &format!("shows format {format}"), |pool| shown(pool) == wanted).await;
}

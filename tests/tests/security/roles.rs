//! What the roles of people may do, beyond the routes that each reaches.

use millrace_tests::{
    Output,
    manifest::{pair, topic},
    millrace, run,
};

use crate::{Secured, secure_url};

async fn act(secured: &Secured, account: &str, arguments: &str) -> Output {
    let [ca, token] = [secured.trust.file("ca.crt"), secured.trust.token_file(account)]
        .map(|file| file.display().to_string());
    let line =
        format!("{arguments} --server={} --ca-file={ca} --token-file={token}", secure_url(&secured.broker));
    run(millrace().args(line.split(' ')), "").await
}

#[tokio::test]
async fn someone_on_call_purges_only_what_their_namespace_has_deleted() {
    let secured = Secured::start(&topic("old", "")).await;
    let on_call = async |arguments| act(&secured, "shop:millrace-role-on-call", arguments).await;
    secured.administer("publish old 12345 -n shop", "").await.ok();
    on_call("delete topic old").await.fails_with("takes the role millrace-admin");
    on_call("delete topic old --purge").await.fails_with("has not been deleted");

    secured.administer("delete topic old -n shop", "").await.ok();
    let status = act(&secured, "shop:millrace-role-viewer", "status -o json").await.json();
    assert!(
        status["topics"][0]["state"] == "retained" && status["topics"][0]["bytes"].as_u64() > Some(5),
        "{status}"
    );
    act(&secured, "shop:millrace-role-viewer", "delete topic old --purge")
        .await
        .fails_with("takes the role millrace-on-call");
    act(&secured, "finance:millrace-role-on-call", "delete topic old --purge -n shop")
        .await
        .fails_with("own namespace");
    on_call("delete topic old --purge").await.ok();
    assert!(on_call("status").await.ok().contains("has no topics"));
}

#[tokio::test]
async fn a_role_matches_no_entry_of_an_access_list() {
    let everyone = "[{namespace: shop}, {namespace: finance}, {namespace: finance, serviceAccount: millrace-role-on-call}]";
    let secured =
        Secured::start(&pair(&format!("access: {{publishers: {everyone}, subscribers: {everyone}}}"), ""))
            .await;
    act(&secured, "finance:app", "publish t x -n shop").await.ok();
    act(&secured, "finance:millrace-role-on-call", "read t -n shop")
        .await
        .fails_with("reaches no other namespace");
    act(&secured, "shop:millrace-role-on-call", "publish t x")
        .await
        .fails_with("takes the role millrace-admin");
    assert!(act(&secured, "shop:millrace-role-viewer", "status s").await.ok().contains("active"));
}

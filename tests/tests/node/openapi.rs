//! `docs/openapi.yaml` against the server.

use std::{collections::BTreeSet, fs};

use boon::{Compiler, Schemas};
use millrace_tests::{
    Broker, Reply, document,
    manifest::{schema, subscription, topic},
    shop,
};
use serde_json::{Value, json};

struct Document(Value);

struct Operation<'a> {
    method: &'a str,
    path: &'a str,
    /// Its JSON pointer.
    at: String,
}

impl Document {
    fn read() -> Self {
        Self(document("docs/openapi.yaml"))
    }

    fn operations(&self) -> Vec<Operation<'_>> {
        let paths = self.0["paths"].as_object().unwrap().iter();
        let all = paths.flat_map(|(path, item)| item.as_object().unwrap().keys().map(move |key| (path, key)));
        all.filter(|(_, key)| *key != "parameters")
            .map(|(path, method)| Operation { method, path, at: format!("/paths/{}/{method}", escape(path)) })
            .collect()
    }

    fn check(&self, at: &str, value: &Value) -> Result<(), String> {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.enable_format_assertions();
        compiler.add_resource("urn:openapi", self.0.clone()).unwrap();
        let fragment = at.replace('{', "%7B").replace('}', "%7D");
        let schema = compiler.compile(&format!("urn:openapi#{fragment}/schema"), &mut schemas).unwrap();
        schemas.validate(value, schema).map_err(|error| format!("{error:#}"))
    }

    fn check_reply(&self, operation: &Operation<'_>, reply: &Reply) -> Result<(), String> {
        let at = format!("{}/responses/{}", operation.at, reply.status);
        let response = self.0.pointer(&at).ok_or("the status is not listed")?;
        let at = response["$ref"].as_str().map_or(at.as_str(), |shared| &shared[1..]);
        let media = reply.headers["content-type"].to_str().unwrap().split(';').next().unwrap();
        let at = format!("{at}/content/{}", escape(media));
        self.0.pointer(&at).ok_or(format!("{media} is not listed"))?;
        if media.ends_with("json") { self.check(&at, &reply.json(reply.status)) } else { Ok(()) }
    }
}

fn escape(name: &str) -> String {
    name.replace('/', "~1")
}

#[test]
fn it_has_the_servers_routes_and_no_others() {
    let document = Document::read();
    let listed = document.operations().into_iter().map(|o| (o.method.to_uppercase(), o.path.to_owned()));
    let served = millrace_sidecar::http_routes().map(|(method, path)| (method.into(), format!("/v1{path}")));
    let probes = ["/healthz", "/readyz", "/metrics"].map(|path| ("GET".into(), path.into()));
    assert_eq!(BTreeSet::from_iter(listed), served.chain(probes).collect());
}

#[tokio::test]
async fn its_examples_work_and_the_answers_are_as_it_says() {
    let (document, topology) = (Document::read(), fs::read_to_string(shop("topology.yaml")).unwrap());
    let brief = subscription(
        "brief",
        "orders",
        "delivery: Competing, ackDeadline: 1s, retry: {backoff: 1h, maxBackoff: 1h}",
    );
    let shaped =
        schema("shaped", "orders", "type: shaped, versions: [{name: v1, jsonSchema: {type: object}}]");
    let brief = brief + &millrace_tests::manifest::group("brief", "brief", "");
    let broker = Broker::start(&(topology + &brief + &shaped + &topic("people", "erasure: {}"))).await;
    for operation in document.operations() {
        // So that no list is empty.
        for verb in ["reject", "nack"] {
            broker.publish("orders", [("a", json!({"tenant": "acme"}))]).await;
            broker.settle("brief", verb, &broker.take("brief", 1).await).await;
        }
        Reply::to(broker.post("/v1/topics/orders/messages?delay=1h")).await.json(201);
        let bodies =
            document.0.pointer(&format!("{}/requestBody/content", operation.at)).and_then(Value::as_object);
        let mut examples = Vec::new();
        for (media, body) in bodies.into_iter().flatten().filter(|(media, _)| media.ends_with("json")) {
            document
                .check(&format!("{}/requestBody/content/{}", operation.at, escape(media)), &body["example"])
                .unwrap();
            examples.push(Some((media, body["example"].to_string())));
        }
        examples.extend(examples.is_empty().then_some(None));
        let name = match operation.path {
            path if path.ends_with("/forget") => "people",
            path if path.contains("/topics/") => "orders",
            _ => "brief",
        };
        for (name, example) in
            [name, "missing"].iter().flat_map(|name| examples.iter().map(move |one| (name, one)))
        {
            let path = operation.path.replace("{name}", name).replace("/why", "/why?id=a");
            let request = match example {
                Some((media, body)) => broker.post(&path).header("content-type", *media).body(body.clone()),
                None => broker.request(&path),
            };
            let reply = Reply::to(request).await;
            assert_eq!(reply.status >= 400, path.contains("missing"), "{path}: {reply:?}");
            document.check_reply(&operation, &reply).unwrap_or_else(|fault| panic!("{path}: {fault}"));
            if reply.text.starts_with('{') && reply.status < 400 {
                let text = reply.text.replacen(
                    '{',
                    if reply.text == "{}" { r#"{"new":1"# } else { r#"{"new":1,"# },
                    1,
                );
                assert!(
                    document.check_reply(&operation, &Reply { text, ..reply }).is_err(),
                    "{path} may say anything"
                );
            }
        }
    }
}

#[tokio::test]
async fn the_answers_to_a_delayed_publish_and_to_a_refused_one_are_as_it_says() {
    let (document, manifests) = (
        Document::read(),
        topic("t", "")
            + &schema("count", "t", "type: count, versions: [{name: v1, jsonSchema: {type: number}}]"),
    );
    let (broker, operations) = (Broker::start(&manifests).await, document.operations());
    let publish =
        operations.iter().find(|o| (o.method, o.path) == ("post", "/v1/topics/{name}/messages")).unwrap();
    for (data, status) in [("1", 201), ("[]", 422)] {
        let request = broker
            .post("/v1/topics/t/messages?delay=1h&ttl=1h")
            .header("ce-type", "count")
            .header("content-type", "application/json");
        let reply = Reply::to(request.body(data)).await;
        assert_eq!((reply.status, document.check_reply(publish, &reply)), (status, Ok(())));
    }
}

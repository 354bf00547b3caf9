//! Every route and every call, with every kind of caller. The lists come from the server's own.

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use millrace_api::{
    Cursor, Receipt, Role,
    proto::{METHODS, broker::*, kafka},
};
use millrace_tests::{
    Trust,
    manifest::{group, pair, subscription, topic},
    trust::now,
};
use millrace_trust::Tls;
use prost::Message;
use serde_json::json;

use crate::{Secured, secure_url};

/// Who may make a call.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Needs {
    AnyToken,
    TopicsNamespace,
    Publisher,
    Subscriber,
    Admin,
    Certificate,
}

struct Call {
    method: &'static str,
    path: String,
    body: Vec<u8>,
    needs: Needs,
}

const ACCESS: &str = "access: {publishers: [{namespace: shop, serviceAccount: checkout}], \
    subscribers: [{namespace: shop, serviceAccount: shipping}], \
    admins: [{namespace: shop, serviceAccount: privacy}]}, erasure: {subjectAttribute: id}";

fn http_call((method, pattern): (&'static str, &str)) -> Call {
    let (name, needs) = match (method, pattern) {
        ("GET", "/topics" | "/subscriptions" | "/groups") => ("", Needs::TopicsNamespace),
        ("GET", "/topics/{name}" | "/topics/{name}/schemas") => ("t", Needs::TopicsNamespace),
        ("GET", "/topics/{name}/messages" | "/topics/{name}/delayed") => ("t", Needs::Subscriber),
        ("POST", "/topics/{name}/messages" | "/topics/{name}/delayed/cancel") => ("t", Needs::Publisher),
        ("POST", "/topics/{name}/forget") => ("t", Needs::Admin),
        _ if pattern.starts_with("/subscriptions/") => ("s", Needs::Subscriber),
        _ => panic!("say here who may {method} {pattern}"),
    };
    let body = match pattern.rsplit('/').next().unwrap() {
        "ack" | "nack" | "release" | "reject" | "extend" => r#"{"receipts": []}"#,
        "forget" => r#"{"subject": "ada"}"#,
        "seek" | "preview" => r#"{"to": "latest"}"#,
        "pause" | "resume" | "skip" => r#"{"tenant": "acme"}"#,
        "redrive" | "purge" | "dead-letter" | "cancel" => r#"{"all": true}"#,
        _ => "",
    };
    let path = format!("/v1/namespaces/shop{}", pattern.replace("{name}", name));
    Call { method, path, body: body.into(), needs }
}

fn grpc_call(path: &str, topic: u64, subscription: u64) -> Call {
    // Every public request begins like this one.
    let named = |name: &str| {
        LookupRequest { namespace: "shop".into(), name: name.into(), ..Default::default() }.encode_to_vec()
    };
    let (service, method) = path[1..].split_once('/').unwrap();
    let (message, needs) = match (service, method) {
        ("millrace.admin.v1.Admin" | "millrace.broker.v1.Backups", _) => (Vec::new(), Needs::Certificate),
        ("millrace.kafka.v1.Kafka", _) => kafka_call(method, topic),
        ("millrace.v1.Topics", "Publish" | "PublishStream" | "CancelDelayed") => {
            (named("t"), Needs::Publisher)
        }
        ("millrace.v1.Topics", "Forget") => (named("t"), Needs::Admin),
        (_, "Forget") => (ForgetSubjectRequest { topic, ..Default::default() }.encode_to_vec(), Needs::Admin),
        (_, "ForgetTenant" | "ForgetStored") => {
            (ForgetTenantRequest { topic, ..Default::default() }.encode_to_vec(), Needs::Admin)
        }
        (_, "List" | "ListGroups") => (
            ListRequest { namespace: "shop".into(), ..Default::default() }.encode_to_vec(),
            Needs::TopicsNamespace,
        ),
        ("millrace.v1.Topics", "Read" | "ListDelayed") => (named("t"), Needs::Subscriber),
        ("millrace.v1.Topics", "Describe") | (_, "LookupTopic" | "ListSchemas") => {
            (named("t"), Needs::TopicsNamespace)
        }
        ("millrace.v1.Subscriptions", "Seek") => {
            ([named("s"), b"\x1a\x06latest".into()].concat(), Needs::Subscriber)
        }
        ("millrace.v1.Subscriptions", _) | (_, "LookupSubscription") => (named("s"), Needs::Subscriber),
        (_, "LookupCluster" | "ServerReflectionInfo" | "Watch") => (Vec::new(), Needs::AnyToken),
        (_, "ReportTrouble") => (named("g"), Needs::TopicsNamespace),
        (_, "LookupGroup") => (named("g"), Needs::TopicsNamespace),
        (_, "Append") => (AppendRequest { topic, ..Default::default() }.encode_to_vec(), Needs::Publisher),
        (_, "Check") => (CheckRequest { topic, ..Default::default() }.encode_to_vec(), Needs::Publisher),
        (_, "CancelDelayed") => {
            (CancelDelayedRequest { topic, ..Default::default() }.encode_to_vec(), Needs::Publisher)
        }
        (_, "MeasureTopic") => {
            (MeasureRequest { topic, ..Default::default() }.encode_to_vec(), Needs::TopicsNamespace)
        }
        _ => {
            let message = match method {
                "Read" => ReadRequest { topic, ..Default::default() }.encode_to_vec(),
                "ListDelayed" => ListDelayedRequest { topic, ..Default::default() }.encode_to_vec(),
                "Join" => JoinRequest { subscription, ..Default::default() }.encode_to_vec(),
                "Seek" => SeekRequest { subscription, ..Default::default() }.encode_to_vec(),
                "Lease" => LeaseRequest { topic, subscription, ..Default::default() }.encode_to_vec(),
                "Settle" => SettleRequest { topic, subscription, ..Default::default() }.encode_to_vec(),
                "PreviewSeek" => {
                    let seek = Some(SeekRequest { subscription, ..Default::default() });
                    PreviewSeekRequest { topic, seek, ..Default::default() }.encode_to_vec()
                }
                "PauseTenant" => PauseTenantRequest { subscription, ..Default::default() }.encode_to_vec(),
                "SkipTenant" => {
                    SkipTenantRequest { topic, subscription, ..Default::default() }.encode_to_vec()
                }
                "Explain" => ExplainRequest { topic, subscription, ..Default::default() }.encode_to_vec(),
                "CountDeadLetters" => {
                    CountDeadLettersRequest { topic, subscription, ..Default::default() }.encode_to_vec()
                }
                "Inspect" | "Summarize" => {
                    InspectRequest { topic, subscription, ..Default::default() }.encode_to_vec()
                }
                "Dispose" => DisposeRequest { topic, subscription, ..Default::default() }.encode_to_vec(),
                "Redrive" => RedriveRequest { topic, subscription, ..Default::default() }.encode_to_vec(),
                "MeasureSubscription" | "RankTenants" | "DescribeTenants" => {
                    MeasureRequest { topic, subscription, ..Default::default() }.encode_to_vec()
                }
                _ => panic!("say here who may call {path}"),
            };
            (message, Needs::Subscriber)
        }
    };
    let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    Call { method: "POST", path: path.into(), body, needs }
}

fn kafka_call(method: &str, topic: u64) -> (Vec<u8>, Needs) {
    let name = kafka::GroupName { namespace: "shop".into(), id: "s".into() };
    let (group, namespace) = (Some(name.clone()), name.namespace.clone());
    match method {
        // Its answer has a refusal for each topic.
        "FindTopics" => (Vec::new(), Needs::AnyToken),
        "FindSubscriptions" => (name.encode_to_vec(), Needs::TopicsNamespace),
        "ListGroups" => (kafka::ListGroupsRequest { namespace }.encode_to_vec(), Needs::TopicsNamespace),
        "Coordinate" => {
            let call = Some(kafka::coordinate_request::Call::Heartbeat(true));
            (
                kafka::CoordinateRequest { group, call, ..Default::default() }.encode_to_vec(),
                Needs::Subscriber,
            )
        }
        "Fetch" => {
            (kafka::FetchRequest { topic, bytes: 1, ..Default::default() }.encode_to_vec(), Needs::Subscriber)
        }
        "FindTimestamp" => (
            kafka::FindTimestampRequest { topic, ..Default::default() }.encode_to_vec(),
            Needs::TopicsNamespace,
        ),
        "FindStored" => {
            (kafka::FindStoredRequest { topic, ..Default::default() }.encode_to_vec(), Needs::Publisher)
        }
        "CommitOffsets" => (
            kafka::CommitOffsetsRequest { group, topic, ..Default::default() }.encode_to_vec(),
            Needs::Subscriber,
        ),
        "FetchOffsets" => (
            kafka::FetchOffsetsRequest { group, topic, ..Default::default() }.encode_to_vec(),
            Needs::Subscriber,
        ),
        _ => panic!("say here who may call {method}"),
    }
}

/// The least role that may make the call.
fn role_for(call: &Call) -> Role {
    match call.path.rsplit('/').next().unwrap() {
        "ReportTrouble" | "Coordinate" | "CommitOffsets" => Role::Admin,
        _ if [Needs::AnyToken, Needs::TopicsNamespace].contains(&call.needs) => Role::Viewer,
        "s" | "FetchOffsets" | "Describe" | "LookupSubscription" | "MeasureSubscription" => Role::Viewer,
        "tenants" | "ListTenants" | "RankTenants" | "DescribeTenants" | "CountDeadLetters" => Role::Viewer,
        _ if call.needs != Needs::Subscriber => Role::Admin,
        "receive" | "ack" | "nack" | "release" | "reject" | "extend" => Role::Admin,
        "Receive" | "Consume" | "Ack" | "Nack" | "Release" | "Reject" | "Extend" | "Join" | "Lease"
        | "Settle" => Role::Admin,
        _ => Role::OnCall,
    }
}

struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    /// `stem` names the certificate to show.
    async fn open(secured: &Secured, stem: Option<&str>) -> Self {
        let file = |name: &str| secured.trust.file(name);
        let own = stem.map(|stem| ["crt", "key"].map(|end| file(&format!("{stem}.{end}"))));
        let tls = Tls::from_files(
            &file("ca.crt"),
            own.as_ref().map(|own| own.each_ref().map(|path| path.as_path())),
        );
        let stream = tokio::net::TcpStream::connect(secured.broker.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let stream = tls.unwrap().connect(stream, "brokers.example").await.unwrap();
        let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// 401, 403, or 200 for any answer that comes from past the door.
    async fn verdict(&mut self, call: &Call, token: Option<&str>) -> u16 {
        let mut request =
            Request::builder().method(call.method).uri(format!("https://brokers.example{}", call.path));
        if !call.path.starts_with("/v1/") {
            request = request.header("content-type", "application/grpc");
        }
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let response = self.0.send_request(request.body(call.body.clone().into()).unwrap()).await.unwrap();
        let (head, mut body) = response.into_parts();
        let trailers =
            body.frame().await.and_then(|frame| frame.ok()?.into_trailers().ok()).unwrap_or_default();
        let code = head
            .headers
            .get("grpc-status")
            .or(trailers.get("grpc-status"))
            .map(|code| code.to_str().unwrap());
        match (head.status.as_u16(), code) {
            (401, _) | (_, Some("16")) => 401,
            (403, _) | (_, Some("7")) => 403,
            (404 | 405, _) | (_, Some("5" | "12")) if call.needs != Needs::Certificate => {
                panic!("{} is not there", call.path)
            }
            _ => 200,
        }
    }
}

/// The ids of `t` and `s`, which a cursor and a receipt have.
async fn ids(secured: &Secured) -> (Cursor, Receipt) {
    secured.administer("publish t x -n shop", "").await.ok();
    let client = secured.trust.client(&secure_url(&secured.broker), "shop:shipping");
    let cursor = client.topic("t").read(&Default::default()).await.unwrap().cursor;
    let mut options = millrace_client::ReceiveOptions::default();
    options.wait = millrace_tests::PATIENCE;
    let (subscription, leased) =
        (client.subscription("s"), client.subscription("s").receive(&options).await.unwrap());
    subscription.settle(&[leased[0].receipt], &millrace_client::Verdict::Ack).await.unwrap();
    (cursor, leased[0].receipt)
}

#[tokio::test]
async fn every_route_and_call_checks_its_caller() {
    let secured = Secured::start(&(pair(ACCESS, "") + &group("g", "s", ""))).await;
    let (trust, (cursor, receipt)) = (&secured.trust, ids(&secured).await);
    let discovery = [
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "/grpc.health.v1.Health/Watch",
    ];
    // Only a broker with --kafka-create-topics lets anyone make that call. The tests of Kafka's clients have one.
    let methods = METHODS.iter().filter(|path| !path.ends_with("/ChangeTopic"));
    let grpc = methods.chain(&discovery).map(|path| grpc_call(path, cursor.topic.0, receipt.subscription.0));
    let calls: Vec<_> = millrace_sidecar::http_routes().map(http_call).chain(grpc).collect();
    assert!(calls.len() > 55);

    let (mut plain, mut administrator) =
        (Connection::open(&secured, None).await, Connection::open(&secured, Some("tls")).await);
    let stranger = Trust::default();
    for call in &calls {
        let right = match call.needs {
            Needs::Publisher => "shop:checkout",
            Needs::Admin => "shop:privacy",
            _ => "shop:shipping",
        };
        let unless = |needs: &[Needs]| if needs.contains(&call.needs) { 200 } else { 403 };
        let from = |role| if role >= role_for(call) { 200 } else { 403 };
        for (who, token, expected) in [
            ("no token", None, 401),
            ("not a token", Some("secret".into()), 401),
            ("a wrong audience", Some(trust.token_with(right, json!({"aud": "kubernetes"}))), 401),
            ("a wrong issuer", Some(trust.token_with(right, json!({"iss": "https://other.example"}))), 401),
            ("an expired token", Some(trust.token_with(right, json!({"exp": now() - 1}))), 401),
            ("a stranger's signature", Some(stranger.token(right)), 401),
            (
                "another namespace",
                Some(trust.token(&right.replace("shop", "finance"))),
                unless(&[Needs::AnyToken]),
            ),
            (
                "another account",
                Some(trust.token("shop:other")),
                unless(&[Needs::AnyToken, Needs::TopicsNamespace]),
            ),
            (
                "the right caller",
                Some(trust.token(right)),
                if call.needs == Needs::Certificate { 403 } else { 200 },
            ),
            ("a viewer", Some(trust.token("shop:millrace-role-viewer")), from(Role::Viewer)),
            ("someone on call", Some(trust.token("shop:millrace-role-on-call")), from(Role::OnCall)),
            (
                "someone on call elsewhere",
                Some(trust.token("finance:millrace-role-on-call")),
                unless(&[Needs::AnyToken]),
            ),
            ("an admin", Some(trust.token("system:millrace-role-admin")), 200),
            ("an admin of its own making", Some(trust.token("shop:millrace-role-admin")), 403),
            (
                "a role's lasting token",
                Some(trust.token_with("shop:millrace-role-viewer", json!({"iat": now() - 60}))),
                401,
            ),
        ] {
            assert_eq!(
                plain.verdict(call, token.as_deref()).await,
                expected,
                "{} {} with {who}",
                call.method,
                call.path
            );
        }
        assert_eq!(administrator.verdict(call, None).await, 200, "{} with the certificate", call.path);
    }
}

#[tokio::test]
async fn a_certificate_for_another_name_is_no_brokers() {
    let secured = Secured::start("").await;
    secured.trust.issue("other.example", "other", 1);
    let file = |name| secured.trust.file(name).display().to_string();
    let mut curl = tokio::process::Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "--cacert",
        &file("ca.crt"),
        &(secure_url(&secured.broker) + "/v1/topics/t"),
    ]);
    let answer =
        millrace_tests::run(curl.args(["--cert", &file("other.crt"), "--key", &file("other.key")]), "").await;
    assert_eq!(answer.json()["status"], 401);
}

#[tokio::test]
async fn a_receipt_or_a_cursor_opens_nothing_else() {
    let theirs = (topic("own", "") + &subscription("own", "own", ""))
        .replace("metadata: {", "metadata: {namespace: finance, ");
    let secured = Secured::start(&(pair(ACCESS, "") + &theirs)).await;
    let ((cursor, receipt), broker) = (ids(&secured).await, &secured.broker);
    let token = secured.trust.token("finance:books");
    let call =
        async |request: reqwest::RequestBuilder| millrace_tests::Reply::to(request.bearer_auth(&token)).await;

    let ack = broker.post("/v1/subscriptions/own/ack").json(&json!({"receipts": [receipt.to_string()]}));
    call(ack).await.is_problem(400, "another subscription");
    call(broker.request(&format!("/v1/topics/own/messages?from={cursor}")))
        .await
        .is_problem(400, "another topic");
    call(broker.request("/v1/topics/absent")).await.is_problem(404, "finance/absent");
    for path in ["topics/t", "topics/absent", "subscriptions/s", "subscriptions/absent"] {
        call(broker.request(&format!("/v1/namespaces/shop/{path}"))).await.is_problem(403, "finance/books");
    }
    assert!(
        broker.get("/v1/topics/t").await.headers["www-authenticate"].to_str().unwrap().starts_with("Bearer")
    );
    assert!(!broker.process.log().contains(&token));
}

#[tokio::test]
async fn a_list_has_only_what_its_caller_may_see() {
    let theirs = topic("own", "").replace("metadata: {", "metadata: {namespace: finance, ");
    let secured = Secured::start(&(pair(ACCESS, "") + &group("g", "s", "") + &theirs)).await;
    let list = async |account, path| {
        let request = secured.broker.request(path).bearer_auth(secured.trust.token(account));
        millrace_tests::Reply::to(request)
            .await
            .json(200)
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .clone()
    };
    for (account, names) in
        [("finance:books", json!(["own"])), ("system:millrace-role-admin", json!(["own", "t"]))]
    {
        let topics = list(account, "/v1/topics?allNamespaces=true").await;
        assert_eq!(json!(millrace_tests::field(topics.as_array().unwrap(), "name")), names);
    }
    assert_eq!(list("shop:shipping", "/v1/subscriptions").await[0]["backlog"], 0);
    let refused = &list("shop:other", "/v1/subscriptions").await[0];
    assert!(
        refused["backlog"].is_null() && refused["problem"].as_str().unwrap().contains("access.subscribers")
    );
    assert_eq!(list("shop:shipping", "/v1/groups").await[0]["workers"]["backlog"], 0);
    assert!(list("shop:other", "/v1/groups").await[0]["workers"].is_null());
}

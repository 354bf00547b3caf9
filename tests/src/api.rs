//! The HTTP API of a broker or a sidecar, as an app would call it.

use std::net::SocketAddr;

use http::HeaderMap;
use millrace_client::{AttributesBuilder, Message, ReadFrom, ReadOptions, ReceiveOptions, Verdict};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::{Output, PATIENCE, Process, Release, eventually, free_address, run};

#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    pub url: String,
    http: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().await.unwrap() }
    }

    /// The body of an answer that must have this status.
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn is_problem(&self, status: u16, cause: &str) {
        let problem = self.json(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(problem["status"], status);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "expected {cause:?} in {problem}");
    }
}

impl Api {
    pub fn new(address: SocketAddr) -> Self {
        // No connection is kept, so that none outlives a restart.
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(PATIENCE);
        Self { address, url: format!("http://{address}"), http: http.build().unwrap() }
    }

    pub fn client(&self) -> millrace_client::Client {
        millrace_client::Client::connect(&self.url).unwrap()
    }

    /// Runs the command line against this server. `arguments` are split at spaces.
    pub async fn cli(&self, arguments: &str, input: &str) -> Output {
        self.cli_of(Release::This, arguments, input).await
    }

    pub async fn cli_of(&self, release: Release, arguments: &str, input: &str) -> Output {
        run(release.millrace().args(arguments.split(' ')).args(["--server", &self.url]), input).await
    }

    pub async fn apply(&self, manifests: &str) -> String {
        self.cli("apply -f -", manifests).await.ok()
    }

    pub async fn is_ready(&self) -> bool {
        self.obstacle().await.is_none()
    }

    /// Why it is not ready.
    pub async fn obstacle(&self) -> Option<String> {
        match self.http.get(format!("{}/readyz", self.url)).send().await {
            Ok(reply) if reply.status() == 200 => None,
            Ok(reply) => Some(reply.text().await.unwrap_or_default()),
            Err(error) => Some(error.to_string()),
        }
    }

    /// Starts a sidecar of this broker, and returns once it is ready.
    pub async fn sidecar(&self, more_arguments: &[&str]) -> (Process, Api) {
        self.sidecar_of(Release::This, more_arguments).await
    }

    pub async fn sidecar_of(&self, release: Release, more_arguments: &[&str]) -> (Process, Api) {
        let (api, mut command) = (Api::new(free_address()), release.millrace());
        command
            .args(["sidecar", "--server", &self.url, "--listen", &api.address.to_string()])
            .args(more_arguments);
        let process = Process::spawn_logging_anywhere(&mut command);
        eventually("the sidecar is ready", async || api.obstacle().await, Option::is_none).await;
        (process, api)
    }

    /// Publishes `count` messages of `size` random bytes.
    pub async fn fill(&self, topic: &str, count: u64, size: u64) {
        self.fill_with(topic, count, size, |_, attributes| attributes).await;
    }

    /// Like [`Self::fill`]. `more` adds to the attributes of each, given its number.
    pub async fn fill_with(
        &self,
        topic: &str,
        count: u64,
        size: u64,
        more: impl Fn(u64, AttributesBuilder) -> AttributesBuilder,
    ) {
        let (topic, mut data) = (self.client().topic(topic), vec![0; size as usize]);
        let per_call = ((4 << 20) / size).clamp(1, 10_000);
        for sent in (0..count).step_by(per_call as usize) {
            let message = |number: u64| {
                fastrand::fill(&mut data);
                let attributes = more(number, AttributesBuilder::default().with("id", &number.to_string()));
                Message::new(attributes.fill_in(), data.clone()).unwrap()
            };
            let confirmations =
                topic.send((sent..count.min(sent + per_call)).map(message).collect()).await.unwrap();
            confirmations.await.into_iter().for_each(|result| _ = result.unwrap());
        }
    }

    /// Acks `count` messages, as fast as the Rust client can.
    pub async fn discard(&self, subscription: &str, mut count: u64) {
        let (subscription, mut options) =
            (self.client().subscription(subscription), ReceiveOptions::default());
        options.wait = PATIENCE;
        while count > 0 {
            options.max = count.min(10_000) as u32;
            let receipts: Vec<_> =
                subscription.receive(&options).await.unwrap().iter().map(|l| l.receipt).collect();
            assert!(!receipts.is_empty(), "{count} messages do not come");
            subscription.settle(&receipts, &Verdict::Ack).await.unwrap();
            count -= receipts.len() as u64;
        }
    }

    /// Reads the whole topic, and gives its messages and the bytes of their data.
    pub async fn stored(&self, topic: &str) -> (u64, u64) {
        let (topic, mut options, mut total) = (self.client().topic(topic), ReadOptions::default(), (0, 0));
        options.limit = 10_000;
        loop {
            let page = topic.read(&options).await.unwrap();
            total = page
                .messages
                .iter()
                .fold(total, |(count, bytes), m| (count + 1, bytes + m.message.data().len() as u64));
            if page.caught_up {
                return total;
            }
            options.from = ReadFrom::Cursor(page.cursor);
        }
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(path)).await
    }

    /// A GET.
    pub fn request(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.url))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.url))
    }

    pub fn to_topic(&self, topic: &str) -> RequestBuilder {
        self.post(&format!("/v1/topics/{topic}/messages"))
    }

    /// Publishes one batch. Each event is its `data`, which is also its id, and further attributes.
    pub async fn publish(
        &self,
        topic: &str,
        events: impl IntoIterator<Item = (impl ToString, Value)>,
    ) -> Value {
        let event = |(data, mut event): (String, Value)| {
            let required =
                json!({"specversion": "1.0", "id": data, "source": "test", "type": "test", "data": data});
            for (name, value) in required.as_object().unwrap() {
                event.as_object_mut().unwrap().entry(name).or_insert(value.clone());
            }
            event
        };
        let batch: Vec<_> = events.into_iter().map(|(data, more)| event((data.to_string(), more))).collect();
        let request = self.to_topic(topic).header("content-type", "application/cloudevents-batch+json");
        Reply::to(request.body(json!(batch).to_string())).await.json(201)
    }

    /// Publishes words such as `a1 b1 a2`, each with its first letter as its key.
    pub async fn publish_keyed(&self, topic: &str, words: &str) -> Value {
        self.publish(topic, words.split(' ').map(|word| (word, json!({"partitionkey": &word[..1]})))).await
    }

    pub async fn read(&self, topic: &str, query: &str) -> Value {
        self.get(&format!("/v1/topics/{topic}/messages?{query}")).await.json(200)
    }

    /// A GET of one of a subscription's routes, with its query, which must succeed.
    pub async fn ask(&self, subscription: &str, route: &str) -> Value {
        self.get(&format!("/v1/subscriptions/{subscription}/{route}")).await.json(200)
    }

    /// A POST to one of a subscription's routes, which must succeed.
    pub async fn call(&self, subscription: &str, route: &str, body: Value) -> Value {
        Reply::to(self.post(&format!("/v1/subscriptions/{subscription}/{route}")).json(&body)).await.json(200)
    }

    pub async fn receive(&self, subscription: &str, request: Value) -> Vec<Value> {
        serde_json::from_value(self.call(subscription, "receive", request).await["messages"].take()).unwrap()
    }

    /// Receives until it has `count` messages, as the member `m`, and settles none of them.
    pub async fn take(&self, subscription: &str, count: usize) -> Vec<Value> {
        let mut messages = Vec::new();
        while messages.len() < count {
            let request = json!({"max": (count - messages.len()).min(10_000), "wait": "30s", "member": "m"});
            let more = self.receive(subscription, request).await;
            assert!(!more.is_empty(), "{subscription} gave only {:?} of {count}", texts(&messages));
            messages.extend(more);
        }
        messages
    }

    /// Receives and acks `count` messages, and gives their data in the order in which it came.
    pub async fn drain(&self, subscription: &str, count: usize) -> Vec<String> {
        let mut data = Vec::new();
        while data.len() < count {
            let messages =
                self.receive(subscription, json!({"max": 1000, "wait": "30s", "member": "m"})).await;
            assert!(!messages.is_empty(), "{subscription} gave only {} of {count}", data.len());
            self.settle(subscription, "ack", &messages).await;
            data.extend(texts(&messages));
        }
        data
    }

    /// Gives the stale receipts.
    pub async fn settle(&self, subscription: &str, verb: &str, messages: &[Value]) -> Vec<String> {
        let answer = self.call(subscription, verb, json!({"receipts": field(messages, "receipt")})).await;
        serde_json::from_value(answer["stale"].clone()).unwrap()
    }

    pub async fn assert_offers_nothing(&self, subscription: &str) {
        let messages = self.receive(subscription, json!({"max": 100, "wait": "200ms", "member": "m"})).await;
        assert_eq!(texts(&messages), [""; 0]);
    }

    pub async fn topic(&self, topic: &str) -> Value {
        self.get(&format!("/v1/topics/{topic}")).await.json(200)
    }

    pub async fn subscription(&self, subscription: &str) -> Value {
        self.get(&format!("/v1/subscriptions/{subscription}")).await.json(200)
    }

    /// Waits until one of a subscription's figures is `wanted`, and gives them all.
    pub async fn await_figure(&self, subscription: &str, figure: &str, wanted: u64) -> Value {
        let what = format!("{figure} of {subscription} is {wanted}");
        eventually(&what, async || self.subscription(subscription).await, |status| status[figure] == wanted)
            .await
    }
}

pub fn field(messages: &[Value], name: &str) -> Vec<Value> {
    messages.iter().map(|message| message[name].clone()).collect()
}

/// The data of messages that [`Api::publish`] made.
pub fn texts(messages: &[Value]) -> Vec<String> {
    messages.iter().map(|message| message["event"]["data"].as_str().unwrap().to_owned()).collect()
}

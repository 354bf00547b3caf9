//! What checking events against a schema costs.

use std::time::{Duration, Instant};

use futures::future::join_all;
use millrace_client::{AttributesBuilder, Bytes, Message};
use millrace_tests::{
    Broker,
    manifest::{schema, topic},
};
use serde_json::{Value, json};

const SENDERS: usize = 10;
const PER_CALL: usize = 100;
const LASTS: Duration = Duration::from_secs(3);

const ORDER: &str = "type: order, versions: [{name: v1, jsonSchema: {type: object, required: [id, customer, total, items], \
    properties: {id: {type: string, pattern: '^order-[0-9]+$'}, customer: {type: string, maxLength: 100}, \
    total: {type: number, minimum: 0}, note: {type: string}, items: {type: array, items: {type: object, \
    required: [sku, quantity, price], additionalProperties: false, properties: {sku: {type: string}, name: {type: string}, \
    quantity: {type: integer, minimum: 1}, price: {type: number}}}}}}}]";

pub async fn publish() {
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..5 {
        for (manifest, rates) in [String::new(), schema("order", "t", ORDER)].iter().zip(&mut rates) {
            rates.push(rate(&Broker::start(&(topic("t", "") + manifest)).await).await);
            rates.sort();
        }
    }
    let [without, with] = &rates;
    println!(
        "without a schema: {without:?} a second\nwith: {with:?}, {}% at the median",
        100 * with[2] / without[2]
    );
}

async fn rate(broker: &Broker) -> u64 {
    let (topic, orders, start) =
        (broker.client().topic("t"), Vec::from_iter((0..1000).map(order)), Instant::now());
    let send = async |_| {
        let mut count = 0;
        while start.elapsed() < LASTS {
            let message = |_| {
                let attributes = AttributesBuilder::default()
                    .with("type", "order")
                    .with("datacontenttype", "application/json");
                Message::new(attributes.fill_in(), orders[fastrand::usize(..orders.len())].clone()).unwrap()
            };
            let results = topic.send((0..PER_CALL).map(message).collect()).await.unwrap().await;
            count += results.into_iter().map(Result::unwrap).count();
        }
        count
    };
    let count: usize = join_all((0..SENDERS).map(send)).await.into_iter().sum();
    (count as f64 / start.elapsed().as_secs_f64()) as u64
}

/// 1 KiB of JSON, with eight items.
fn order(number: u32) -> Bytes {
    let text = |length| String::from_iter((0..length).map(|_| fastrand::alphanumeric()));
    let item = |_| json!({"sku": text(12), "name": text(40), "quantity": fastrand::u8(1..9), "price": f64::from(fastrand::u16(..)) / 100.0});
    let mut order = json!({"id": format!("order-{number}"), "customer": text(24), "total": 420.5, "note": "", "items": Value::from_iter((0..8).map(item))});
    order["note"] = text(1024 - order.to_string().len()).into();
    order.to_string().into()
}

//! The publisher: one POST for each event.

use std::{num::NonZeroU32, time::Duration};

use anyhow::{anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::{
    sync::Mutex,
    time::{Instant, MissedTickBehavior},
};

use crate::{Line, Step};

const CUSTOMERS: [&str; 5] = ["acme", "globex", "initech", "umbrella", "hooli"];
const ORDERS_AT_ONCE: usize = 32;
const RETRY_FOR: Duration = Duration::from_secs(180);
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 100)]
    orders: u32,
    /// Events a second [default: as many as are confirmed]
    #[arg(long)]
    per_second: Option<NonZeroU32>,
    /// Whose orders they are [default: any of five]
    #[arg(long)]
    customer: Option<String>,
    /// Remind a customer who has not paid after this long, such as 24h. Every third then forgets to. It needs mail.yaml
    #[arg(long, value_name = "DURATION")]
    remind_after: Option<String>,
    /// The sidecar, or a broker
    #[arg(long, env = "MILLRACE_SERVER", default_value = "http://127.0.0.1:7070")]
    server: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    let topics = format!("{}/v1/topics", args.server.trim_end_matches('/'));
    let url = format!("{topics}/orders/messages");
    let pace = args.per_second.map(|rate| {
        let mut pace =
            tokio::time::interval((Duration::from_secs(1) / rate.get()).max(Duration::from_nanos(1)));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Mutex::new(pace)
    });
    let batch = fastrand::u32(..);
    let place = async |number: u32| {
        let (customer, order) = (
            args.customer.as_deref().unwrap_or(CUSTOMERS[fastrand::usize(..CUSTOMERS.len())]),
            format!("{batch:08x}-{number}"),
        );
        // Every third customer thinks again at once, which is when a cancellation could overtake.
        let second = if number.is_multiple_of(3) { "order.cancelled" } else { "order.paid" };
        let forgets_to_pay = args.remind_after.is_some() && number % 3 == 1;
        for (step, r#type) in (0..if forgets_to_pay { 1 } else { 2 }).zip(["order.placed", second]) {
            if let Some(pace) = &pace {
                pace.lock().await.tick().await;
            }
            let step = Step { customer: customer.to_owned(), order: order.clone(), step };
            publish(&http, &url, r#type, &step).await?;
            match (r#type, &args.remind_after) {
                // A reminder that the workers have not sent within a day is no longer worth sending.
                ("order.placed", Some(delay)) => {
                    publish(
                        &http,
                        &format!("{topics}/reminders/messages?delay={delay}&ttl=24h"),
                        "order.unpaid",
                        &step,
                    )
                    .await?
                }
                (_, Some(_)) => {
                    let (url, reminder) = (
                        format!("{topics}/reminders/delayed/cancel"),
                        json!({"tenant": customer, "key": order}),
                    );
                    send(&url, || http.post(&url).json(&reminder)).await?
                }
                _ => {}
            }
            Line::print(r#type, step)?;
        }
        Ok(())
    };
    stream::iter(0..args.orders).map(Ok).try_for_each_concurrent(ORDERS_AT_ONCE, place).await
}

/// The id stays the same on every try, so a repeat can be told from a new event.
pub async fn publish(http: &reqwest::Client, url: &str, r#type: &str, step: &Step) -> anyhow::Result<()> {
    let request = || {
        http.post(url)
            .header("ce-specversion", "1.0")
            .header("ce-id", format!("{}-{}", step.order, step.step))
            .header("ce-source", "shop/checkout")
            .header("ce-type", r#type)
            .header("ce-tenant", &step.customer)
            .header("ce-partitionkey", &step.order)
            .json(step)
    };
    send(url, request).await
}

async fn send(url: &str, request: impl Fn() -> reqwest::RequestBuilder) -> anyhow::Result<()> {
    let deadline = Instant::now() + RETRY_FOR;
    loop {
        let error = match request().send().await {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) if matches!(response.status().as_u16(), 429 | 503 | 504) => {
                anyhow!(response.text().await?)
            }
            Ok(response) => bail!("{url} refused the request: {}", response.text().await?),
            Err(error) => error.into(),
        };
        if Instant::now() >= deadline {
            return Err(error);
        }
        eprintln!("trying again: {error}");
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

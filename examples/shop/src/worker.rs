//! The handler: a web server that answers 204 once the work is done.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::{Line, Step, orders};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: String,
    /// How long packing an order takes [default: 5 to 40]
    #[arg(long, value_name = "MILLISECONDS")]
    packing_ms: Option<u64>,
    /// Publish order.shipped to this topic for each order that is packed
    #[arg(long, value_name = "TOPIC")]
    announce: Option<String>,
    /// The sidecar, or a broker
    #[arg(long, env = "MILLRACE_SERVER", default_value = "http://127.0.0.1:7070")]
    server: String,
}

type Worker = State<Arc<(Args, reqwest::Client)>>;

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(&args.listen).await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let worker = Arc::new((args, reqwest::Client::builder().no_proxy().build()?));
    let stop = async move { terminate.recv().await.unwrap_or_default() };
    Ok(axum::serve(
        listener,
        Router::new().route("/events", post(handle)).route("/mail", post(mail)).with_state(worker),
    )
    .with_graceful_shutdown(stop)
    .await?)
}

async fn handle(State(worker): Worker, headers: HeaderMap, Json(step): Json<Step>) -> StatusCode {
    let r#type = headers.get("ce-type").and_then(|value| value.to_str().ok()).unwrap_or_default();
    // Packing takes longer than cancelling: without order per key, cancellations would finish first.
    if r#type == "order.placed" {
        let (args, http) = &*worker;
        tokio::time::sleep(Duration::from_millis(args.packing_ms.unwrap_or_else(|| fastrand::u64(5..40))))
            .await;
        if let Some(topic) = &args.announce
            && orders::publish(
                http,
                &format!("{}/v1/topics/{topic}/messages", args.server),
                "order.shipped",
                &step,
            )
            .await
            .is_err()
        {
            return StatusCode::BAD_GATEWAY;
        }
    }
    match Line::print(r#type, step) {
        Ok(()) => StatusCode::NO_CONTENT,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

#[derive(Deserialize)]
struct Reminder {
    r#type: String,
    #[serde(default)]
    data: Value,
}

/// Sends a batch of reminders, and names those that cannot be sent, so that they sink no others.
async fn mail(Json(reminders): Json<Vec<Reminder>>) -> (StatusCode, Json<Value>) {
    let mut failed = Vec::new();
    for (index, Reminder { r#type, data }) in reminders.into_iter().enumerate() {
        match serde_json::from_value(data).map(|step| Line::print(&r#type, step)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => failed.push(json!({"index": index, "reason": error.to_string()})),
            Err(_) => failed.push(json!({"index": index, "reason": "it names no order", "reject": true})),
        }
    }
    (StatusCode::MULTI_STATUS, Json(json!({"failed": failed})))
}

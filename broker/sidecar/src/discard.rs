//! Reading a refused request's body to its end, without keeping it.

use std::time::Duration;

use axum::{
    body::Body,
    http::{HeaderMap, header::EXPECT},
};
use http_body_util::BodyExt;

const DISCARD_FOR: Duration = Duration::from_secs(5);

/// A client that is still sending when the connection closes gets a reset in place of the answer.
pub async fn discard(mut body: Body) {
    let _ = tokio::time::timeout(DISCARD_FOR, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

/// Like [`discard`], but a client that waits to be asked for its body is not asked.
pub async fn discard_unasked(headers: &HeaderMap, body: Body) {
    if !headers.contains_key(EXPECT) {
        discard(body).await;
    }
}

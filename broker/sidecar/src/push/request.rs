//! The request that carries a message or a batch, and when to send a message again with smaller headers.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Request, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST},
};
use http_body_util::Full;
use millrace_api::cloudevents::{self, Mode, binary};
use millrace_client::Leased;

/// What W3C Trace Context asks everyone to pass on.
const TRACE_HEADER_BYTES: usize = 512;
/// A little below the usual limits of servers: 8 KiB with the request line, and 100 headers.
const LARGE_HEADER_BYTES: usize = 7 * 1024;
const MANY_HEADERS: usize = 96;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Binary,
    Structured,
    /// Structured, with a long trace context in the body only. No header then grows with the message.
    SmallHeaders,
}

pub fn build(
    address: SocketAddr,
    path: &str,
    subscription: &HeaderValue,
    leased: &Leased,
    format: Format,
) -> Result<Request<Full<Bytes>>, axum::BoxError> {
    let message = &leased.message;
    // In binary mode, data that is itself a CloudEvent would be taken for the event.
    let nested =
        message.attributes().get("datacontenttype").is_some_and(|data| Mode::of(data) != Mode::Binary);
    let structured = format != Format::Binary || nested;
    let body = if structured { serde_json::to_vec(message)?.into() } else { message.data().clone() };
    let mut request = post(address, path, subscription)
        .header("millrace-partition", leased.receipt.partition.0)
        .header("millrace-offset", leased.receipt.offset.0)
        .header("millrace-attempt", leased.attempt)
        .header(CONTENT_LENGTH, Bytes::len(&body))
        .body(Full::new(body))?;
    let headers = request.headers_mut();
    leased.version.and_then(|version| headers.insert("millrace-version", version.into()));
    if structured {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(cloudevents::STRUCTURED));
    } else {
        binary::encode(message, headers);
    }
    binary::encode_trace(message, headers);
    if format == Format::SmallHeaders {
        for name in binary::TRACE_HEADERS {
            if headers.get(name).is_some_and(|value| value.len() > TRACE_HEADER_BYTES) {
                headers.remove(name);
            }
        }
    }
    Ok(request)
}

pub fn build_batch(
    address: SocketAddr,
    path: &str,
    subscription: &HeaderValue,
    messages: &[Leased],
) -> Result<Request<Full<Bytes>>, axum::BoxError> {
    let body = Bytes::from(super::batch::encode(messages)?);
    let request = post(address, path, subscription).header(CONTENT_TYPE, cloudevents::BATCH);
    Ok(request.header(CONTENT_LENGTH, body.len()).body(Full::new(body))?)
}

fn post(address: SocketAddr, path: &str, subscription: &HeaderValue) -> http::request::Builder {
    Request::post(path)
        .header(HOST, address.to_string())
        // Without it, a server may compress its answer in any way (RFC 9110, section 12.5.3).
        .header(ACCEPT_ENCODING, "identity")
        .header("millrace-subscription", subscription)
}

#[derive(Clone, Copy)]
pub struct HeaderSize {
    pub bytes: usize,
    count: usize,
}

impl HeaderSize {
    pub fn of(headers: &HeaderMap) -> Self {
        let bytes = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
        Self { bytes: bytes.sum(), count: headers.len() }
    }

    /// Whether `status` may be the server's refusal of headers of this size. 431 says so. Many servers
    /// answer 400 or 413 instead, but so do handlers, and these count only for unusually large headers.
    pub fn may_have_caused(self, status: StatusCode) -> bool {
        let large = self.bytes > LARGE_HEADER_BYTES || self.count > MANY_HEADERS;
        status == StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
            || (large && matches!(status, StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE))
    }
}

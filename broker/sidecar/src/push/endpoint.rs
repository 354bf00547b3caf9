//! The app's handler, at a port on loopback.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use http::{HeaderValue, Response, StatusCode};
use millrace_api::{Error, Result, proto::admin};
use millrace_client::{Handler, Leased, Verdict};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    answer,
    connections::{Connections, Failure, connect},
    request::{self, Format, HeaderSize},
};
use crate::{Metrics, spans::Span};

/// Some servers that are told `localhost` listen on the second only.
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const KNOCK_EVERY: Duration = Duration::from_millis(100);
/// The app and the sidecar hear that their pod is stopping at about the same time, in either order.
const WAIT_FOR_STOP: Duration = Duration::from_secs(1);
/// Once the app has closed its port too. On a busy node, the hook that tells the sidecar comes late.
const WAIT_FOR_LATE_STOP: Duration = Duration::from_secs(10);

pub struct Endpoint {
    config: admin::Handler,
    group: String,
    metrics: Metrics,
    subscription: HeaderValue,
    connections: Connections,
    /// `None` while nothing is known to listen.
    address: Mutex<Option<SocketAddr>>,
    stop: CancellationToken,
}

impl Handler for Endpoint {
    async fn ready(&self) {
        let mut said = false;
        while self.address.lock().is_none() {
            for address in LOOPBACKS.map(|ip| SocketAddr::new(ip, self.config.port as u16)) {
                if listens(address).await {
                    tracing::info!(subscription = ?self.subscription, "pushing to http://{address}{}", self.config.path);
                    *self.address.lock() = Some(address);
                    return;
                }
            }
            if !std::mem::replace(&mut said, true) {
                tracing::info!("waiting for the handler to listen on port {}", self.config.port);
            }
            tokio::time::sleep(KNOCK_EVERY).await;
        }
    }

    async fn handle(&self, leased: Leased) -> Verdict {
        let span = Span::deliver("process", self.subscription.to_str().unwrap_or_default(), &leased);
        let start = Instant::now();
        let verdict = self.deliver(&leased).await;
        self.metrics.count_handled(&self.group, &verdict, start.elapsed());
        if let Verdict::Nack { reason, .. } | Verdict::Reject { reason } = &verdict {
            // What follows the status is the handler's own answer, which may quote the payload.
            let reason = reason
                .split_once(": ")
                .filter(|(status, _)| status.starts_with("HTTP "))
                .map_or(&**reason, |(status, _)| status);
            span.into_iter().for_each(|span| span.fail(reason));
            let (partition, offset) = (leased.receipt.partition.0, leased.receipt.offset.0);
            tracing::warn!(subscription = ?self.subscription, partition, offset, attempt = leased.attempt, ?reason, "the handler failed");
        }
        verdict
    }
}

impl Endpoint {
    pub fn new(
        group: &str,
        subscription: &str,
        config: admin::Handler,
        metrics: Metrics,
        stop: CancellationToken,
    ) -> Result<Self> {
        let subscription =
            subscription.try_into().map_err(|_| Error::invalid("the subscription's name is not valid"))?;
        Ok(Self {
            config,
            group: group.to_owned(),
            metrics,
            subscription,
            connections: Connections::start(),
            address: Mutex::new(None),
            stop,
        })
    }

    async fn deliver(&self, leased: &Leased) -> Verdict {
        let untried = Verdict::Release { delay: Duration::ZERO };
        let failed = |reason| Verdict::Nack { delay: None, reason };
        let Some(address) = *self.address.lock() else { return untried };
        let timeout = Duration::from_millis(self.config.timeout_ms);
        match self.post(address, leased, Instant::now() + timeout).await {
            Ok(response) => answer::verdict(&response, &self.config, jiff::Timestamp::now()),
            Err(Failure::Unsendable(error)) => failed(format!("the request could not be made: {error}")),
            Err(Failure::NotListening) => {
                *self.address.lock() = None;
                untried
            }
            // An app that is told to stop closes its connections, and that is not the message's fault.
            Err(Failure::Broken(_) | Failure::BodyBroken(..)) if self.is_stopping(address).await => untried,
            Err(Failure::Broken(error)) => failed(why_no_answer(&error)),
            Err(Failure::Late) => failed(format!(
                "no answer within the timeout of {timeout:?}; the handler may still be working"
            )),
            Err(Failure::BodyBroken(status, error)) => failed(format!(
                "the answer broke off after its status {}: {}",
                status.as_u16(),
                root_cause(&error)
            )),
            Err(Failure::BodyLate(status)) => failed(format!(
                "the answer began with status {} but did not end within the timeout of {timeout:?}",
                status.as_u16()
            )),
        }
    }

    /// Sends the message, and once more in structured mode if the server has no room for its headers.
    async fn post(
        &self,
        address: SocketAddr,
        leased: &Leased,
        deadline: Instant,
    ) -> Result<Response<Vec<u8>>, Failure> {
        let build = |format| {
            request::build(address, &self.config.path, &self.subscription, leased, format)
                .map_err(Failure::Unsendable)
        };
        let first = build(if self.config.structured { Format::Structured } else { Format::Binary })?;
        let size = HeaderSize::of(first.headers());
        let answer = self.connections.exchange(address, first, deadline).await?;
        if !size.may_have_caused(answer.status()) {
            return Ok(answer);
        }
        let second = build(Format::SmallHeaders)?;
        if HeaderSize::of(second.headers()).bytes >= size.bytes {
            return Ok(answer);
        }
        tracing::debug!(bytes = size.bytes, "the handler refused the headers; sending them in the body");
        let again = self.connections.exchange(address, second, deadline).await?;
        // From a handler that takes no structured mode, the first answer says more.
        Ok(if again.status() == StatusCode::UNSUPPORTED_MEDIA_TYPE { answer } else { again })
    }

    /// Tells an app that is being stopped from one that has failed or crashed, by waiting to be told.
    async fn is_stopping(&self, address: SocketAddr) -> bool {
        let not_told = async {
            tokio::time::sleep(WAIT_FOR_STOP).await;
            let back = async {
                while !listens(address).await {
                    tokio::time::sleep(KNOCK_EVERY).await;
                }
            };
            tokio::time::timeout(WAIT_FOR_LATE_STOP, back).await
        };
        self.stop.run_until_cancelled(not_told).await.is_none()
    }
}

async fn listens(address: SocketAddr) -> bool {
    connect(address).await.is_ok()
}

fn why_no_answer(error: &hyper::Error) -> String {
    let cause = root_cause(error);
    if error.is_parse() {
        format!("the answer is not valid HTTP/1.1: {cause}; handler.port must serve that, without TLS")
    } else {
        format!("the connection broke: {cause}; the handler crashed, or closed it without an answer")
    }
}

fn root_cause(error: &hyper::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

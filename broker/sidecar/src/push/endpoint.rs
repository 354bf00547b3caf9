//! The app's handler, at a port on loopback.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::{HeaderValue, Response, StatusCode};
use millrace_api::{Error, Result, proto::admin};
use millrace_client::{BatchHandler, BatchVerdict, Handler, Leased, LeasedBatch, Verdict};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    answer, batch,
    connections::{BODY_BYTES, Connections, Failure, connect},
    reason::without_answer,
    request::{self, Format, HeaderSize},
};
use crate::{Metrics, spans::Span};

/// Some servers that are told `localhost` listen on the second only.
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const KNOCK_EVERY: Duration = Duration::from_millis(100);
/// The app and the sidecar hear that their pod is stopping at about the same time, in either order.
const WAIT_FOR_STOP: Duration = Duration::from_secs(1);
/// How much longer to wait for the stop if the app has closed its port too. On a busy node the preStop hook comes late.
const WAIT_FOR_LATE_STOP: Duration = Duration::from_secs(10);
const UNTRIED: Verdict = Verdict::Release { delay: Duration::ZERO };

pub struct Endpoint {
    config: admin::Handler,
    group: String,
    metrics: Metrics,
    subscription: HeaderValue,
    connections: Connections,
    /// `None` while nothing is known to listen.
    pub address: Arc<Mutex<Option<SocketAddr>>>,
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
        self.metrics.count_handled(&self.group, std::slice::from_ref(&verdict), start.elapsed());
        if let Some(reason) = loggable_failure(&verdict) {
            span.into_iter().for_each(|span| span.fail(reason));
            self.log_failure(&leased, reason);
        }
        verdict
    }
}

impl BatchHandler for Endpoint {
    async fn ready(&self) {
        Handler::ready(self).await;
    }

    fn size(&self, leased: &Leased) -> usize {
        batch::size(leased)
    }

    async fn handle(&self, batch: LeasedBatch) -> BatchVerdict {
        let (messages, count) = (batch.messages.as_slice(), batch.messages.len());
        let subscription = self.subscription.to_str().unwrap_or_default();
        let spans: Vec<Option<Span>> =
            messages.iter().map(|leased| Span::process_in_batch(subscription, leased, count)).collect();
        let start = Instant::now();
        let verdict = self.deliver_batch(messages).await;
        if let Some(verdicts) = verdict.per_message(count, batch.in_order) {
            self.metrics.count_handled(&self.group, &verdicts, start.elapsed());
            for ((leased, verdict), span) in messages.iter().zip(&verdicts).zip(spans) {
                if let Some(reason) = loggable_failure(verdict) {
                    span.into_iter().for_each(|span| span.fail(reason));
                    self.log_failure(leased, reason);
                }
            }
        } else if let BatchVerdict::Split { alone } = &verdict {
            let reason = loggable_failure(alone).unwrap_or("the batch is too large");
            self.metrics.count_split(&self.group, count, start.elapsed());
            spans.into_iter().flatten().for_each(|span| span.fail(reason));
            tracing::warn!(subscription = ?self.subscription, messages = count, ?reason, "the handler failed a batch; trying its halves");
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
            address: Arc::default(),
            stop,
        })
    }

    fn log_failure(&self, leased: &Leased, reason: &str) {
        let (partition, offset) = (leased.receipt.partition.0, leased.receipt.offset.0);
        tracing::warn!(subscription = ?self.subscription, partition, offset, attempt = leased.attempt, ?reason, "the handler failed");
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.config.timeout_ms)
    }

    async fn deliver(&self, leased: &Leased) -> Verdict {
        let Some(address) = *self.address.lock() else { return UNTRIED };
        match self.post(address, leased, Instant::now() + self.timeout()).await {
            Ok(response) => answer::verdict(&response, &self.config, jiff::Timestamp::now()),
            Err(failure) => self.judge(failure, address).await,
        }
    }

    async fn deliver_batch(&self, messages: &[Leased]) -> BatchVerdict {
        let Some(address) = *self.address.lock() else { return BatchVerdict::All(UNTRIED) };
        match self.post_batch(address, messages).await {
            Ok(response) => batch::verdict(&response, messages.len(), &self.config, jiff::Timestamp::now()),
            Err(failure) => match self.judge(failure, address).await {
                alone @ Verdict::Nack { .. } => BatchVerdict::Split { alone },
                untried => BatchVerdict::All(untried),
            },
        }
    }

    /// The verdict on a message whose request got no answer: a failed attempt, or none at all.
    async fn judge(&self, failure: Failure, address: SocketAddr) -> Verdict {
        // An app that is told to stop closes its connections, and that is not the message's fault.
        let is_broken = matches!(failure, Failure::Broken(_) | Failure::BodyBroken(..));
        if is_broken && self.is_stopping(address).await {
            return UNTRIED;
        }
        let timeout = self.timeout();
        let reason = match failure {
            Failure::Unsendable(error) => format!("the request could not be made: {error}"),
            Failure::NotListening => {
                *self.address.lock() = None;
                return UNTRIED;
            }
            Failure::Broken(error) => why_no_answer(&error),
            Failure::Late => {
                format!("no answer within the timeout of {timeout:?}; the handler may still be working")
            }
            Failure::BodyBroken(status, error) => {
                format!("the answer broke off after its status {}: {}", status.as_u16(), root_cause(&error))
            }
            Failure::BodyLate(status) => format!(
                "the answer began with status {} but did not end within the timeout of {timeout:?}",
                status.as_u16()
            ),
        };
        Verdict::Nack { delay: None, reason }
    }

    async fn post_batch(
        &self,
        address: SocketAddr,
        messages: &[Leased],
    ) -> Result<Response<Vec<u8>>, Failure> {
        let request = request::build_batch(address, &self.config.path, &self.subscription, messages)
            .map_err(Failure::Unsendable)?;
        // One byte more shows that the answer is over the limit.
        let keep = batch::report_bytes(messages.len()) + 1;
        self.connections.exchange(address, request, keep, Instant::now() + self.timeout()).await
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
        let answer = self.connections.exchange(address, first, BODY_BYTES, deadline).await?;
        if !size.may_have_caused(answer.status()) {
            return Ok(answer);
        }
        let second = build(Format::SmallHeaders)?;
        if HeaderSize::of(second.headers()).bytes >= size.bytes {
            return Ok(answer);
        }
        tracing::debug!(bytes = size.bytes, "the handler refused the headers; sending them in the body");
        let again = self.connections.exchange(address, second, BODY_BYTES, deadline).await?;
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

/// Why the message failed, if it did, without the handler's own words, which may quote the payload.
fn loggable_failure(verdict: &Verdict) -> Option<&str> {
    match verdict {
        Verdict::Nack { reason, .. } | Verdict::Reject { reason } => Some(without_answer(reason)),
        _ => None,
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

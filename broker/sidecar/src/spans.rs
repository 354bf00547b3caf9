//! Spans for the messages that carry a `traceparent`. The message stays as it is, so its publish and each
//! of its deliveries are children of the publisher's own span.

use std::{collections::HashMap, sync::OnceLock};

use millrace_api::{Message, cloudevents::binary::TRACE_HEADERS};
use millrace_client::Leased;
use opentelemetry::{
    KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, SpanBuilder, SpanKind, Status, TraceContextExt},
};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{self, SdkTracer},
};

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Until this is called, there are no spans. Only the first call counts.
pub fn export_spans(tracer: SdkTracer) {
    TRACER.get_or_init(|| tracer);
}

/// It ends when it is dropped.
pub struct Span(trace::Span);

impl Span {
    pub fn publish(topic: &str, message: &Message) -> Option<Self> {
        Self::begin(SpanKind::Producer, "publish", topic, message)
    }

    /// `operation` is `process` or `receive`.
    pub fn deliver(operation: &'static str, subscription: &str, leased: &Leased) -> Option<Self> {
        let mut span = Self::begin(SpanKind::Consumer, operation, subscription, &leased.message)?;
        span.0.set_attributes([
            KeyValue::new("messaging.destination.partition.id", leased.receipt.partition.to_string()),
            KeyValue::new("messaging.millrace.offset", leased.receipt.offset.0 as i64),
            KeyValue::new("messaging.millrace.attempt", i64::from(leased.attempt)),
        ]);
        Some(span)
    }

    /// For a message that is pushed in a batch of `count`.
    pub fn process_in_batch(subscription: &str, leased: &Leased, count: usize) -> Option<Self> {
        let mut span = Self::deliver("process", subscription, leased)?;
        span.0.set_attribute(KeyValue::new("messaging.batch.message_count", count as i64));
        Some(span)
    }

    pub fn fail(mut self, cause: &str) {
        self.0.set_status(Status::error(cause.to_owned()));
    }

    fn begin(kind: SpanKind, operation: &'static str, destination: &str, message: &Message) -> Option<Self> {
        let tracer = TRACER.get()?;
        let header = |name: &&str| Some(((*name).to_owned(), message.attributes().get(name)?.to_owned()));
        let parent = TraceContextPropagator::new()
            .extract(&TRACE_HEADERS.iter().filter_map(header).collect::<HashMap<_, _>>());
        parent.span().span_context().is_sampled().then_some(())?;
        let span =
            SpanBuilder::from_name(format!("{operation} {destination}")).with_kind(kind).with_attributes([
                KeyValue::new("messaging.system", "millrace"),
                KeyValue::new("messaging.operation.name", operation),
                KeyValue::new("messaging.destination.name", destination.to_owned()),
                KeyValue::new("messaging.message.id", message.id().to_owned()),
            ]);
        Some(Self(span.start_with_context(tracer, &parent)))
    }
}

//! The Rust client for Millrace. It routes, batches, follows leaders, retries without storing
//! anything twice, and renews leases.
//!
//! ```no_run
//! use millrace_client::{AttributesBuilder, Client, Leased, Message, Verdict, WorkOptions};
//!
//! # async fn example() -> millrace_client::Result<()> {
//! let client = Client::connect("http://127.0.0.1:7070")?;
//!
//! let attributes = AttributesBuilder::default().with("type", "order.placed").with("partitionkey", "order-1");
//! client.topic("orders").publish(Message::new(attributes.fill_in(), "two kettles")?).await?;
//!
//! let ship = |leased: Leased| async move {
//!     println!("shipping {}", leased.message.id());
//!     Verdict::Ack
//! };
//! client.subscription("shipping").work(WorkOptions::default().concurrency(8), ship).await
//! # }
//! ```

mod admin;
#[doc(hidden)]
pub mod backups;
mod client;
mod cluster;
mod connection;
mod delayed;
mod dialer;
mod forget;
#[doc(hidden)]
pub mod kafka;
mod listing;
mod old_brokers;
mod producer;
mod read;
mod retry;
#[doc(hidden)]
pub mod simulated;
mod subscription;
mod topic;
mod upgrade;
mod view;
mod worker;

pub use bytes::Bytes;
pub use client::Client;
pub use delayed::{Cancel, Delayed, DelayedOptions, DelayedPage};
pub use dialer::ConnectOptions;
pub use listing::Listing;
pub use millrace_api::{
    Attributes, AttributesBuilder, Cursor, DelayedCursor, Error, ErrorKind, FailureId, Message, Offset,
    PartitionId, Receipt, Result, SearchCursor, Start, TenantCursor, Time, Times, Timing, Value,
    proto::v1::{
        Explanation, FailureFilter, FailureGroup, FailureSummary, GroupSummary, Holder, MessagePlace,
        MessageState, PartitionStatus, RemovedBy, Schema, SchemaVersion, SeekPreview, SubscriptionStatus,
        SubscriptionSummary, TenantBacklog, TenantPage, TenantStatus, TierStatus, TopicStatus, TopicSummary,
        Violation, WorkerStatus,
    },
};
pub use producer::{Confirmations, Published};
pub use read::{Page, ReadFrom, ReadOptions, Stored};
pub use subscription::{
    Failure, Failures, Leased, ListOptions, Question, ReceiveOptions, SeekTo, Selection, Sought,
    Subscription, TenantOptions, Verdict,
};
pub use tokio_util::sync::CancellationToken;
pub use topic::Topic;
pub use worker::{
    BatchHandler, BatchOptions, BatchVerdict, Handler, LeasedBatch, Messages, Received, WorkOptions,
};

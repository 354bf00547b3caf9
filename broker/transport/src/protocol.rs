//! What the transport needs from the layers above it.

use std::{fmt::Debug, sync::Arc};

use futures::future::BoxFuture;
use millrace_api::{Error, ErrorKind, Format, Result};
use millrace_format::StorageError;
use serde::{Serialize, de::DeserializeOwned};

use crate::Report;

/// The types of the calls between nodes. It is implemented by a marker type.
pub trait Protocol: Copy + Debug + Default + Ord + Send + Sync + 'static {
    type Request: Serialize + DeserializeOwned + Send + Sync + 'static;
    type Response: Serialize + DeserializeOwned + Send + Sync + 'static;
    /// What a node's [`Report`] may say about each group that it leads.
    type Details: Clone + PartialEq + Send + Sync + 'static;

    /// The call that a node answers with [`Peers::next_report`](crate::Peers::next_report).
    fn ask_for_report(seen: u64) -> Self::Request;

    fn report_in(response: Self::Response) -> Option<Report<Self::Details>>;

    fn failure(error: Error) -> Self::Response;

    /// Turns a [`Self::failure`] back into an error.
    fn into_result(response: Self::Response) -> Result<Self::Response>;

    /// Whether the request may have had its effect although it failed.
    fn has_effect(request: &Self::Request) -> bool;
}

/// Answers the calls that reach this node.
pub trait Service<P: Protocol>: Send + Sync + 'static {
    /// The future is first polled in the order in which the calls of one connection were sent.
    fn answer(self: Arc<Self>, request: P::Request) -> BoxFuture<'static, Result<P::Response>>;
}

/// The content of one kind of response.
pub trait FromResponse<P: Protocol>: Sized {
    /// `None` for a response of another kind.
    fn from_response(response: P::Response) -> Option<Self>;
}

/// Where the node keeps its cluster's format, which greetings pass on.
pub trait FormatStore: Send + Sync + 'static {
    fn get(&self) -> Format;

    /// Does nothing unless `format` is higher. Durable once it returns.
    fn raise(&self, format: Format) -> Result<(), StorageError>;

    /// Resolves once the format is higher than `format`.
    fn exceeds(&self, format: Format) -> BoxFuture<'_, ()>;
}

pub fn unexpected_answer() -> Error {
    ErrorKind::Internal.because("a peer answered another question")
}

//! Millrace's refusals as Kafka's errors. The code decides whether a client tries again or gives up.

use kafka_protocol::{ResponseError, protocol::StrBytes};
use millrace_api::{Error, ErrorKind};

pub const NO_TRANSACTIONS: &str = "Millrace has no transactions: remove transactional.id";

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: ResponseError,
    pub message: String,
}

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn new(code: ResponseError, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// For a call that reads a topic.
    pub fn of_topic(error: Error) -> Self {
        let code = match error.kind {
            ErrorKind::NotFound => ResponseError::UnknownTopicOrPartition,
            ErrorKind::Forbidden => ResponseError::TopicAuthorizationFailed,
            ErrorKind::Invalid => ResponseError::InvalidTopicException,
            _ if is_retriable(&error) => ResponseError::NotLeaderOrFollower,
            _ => ResponseError::UnknownServerError,
        };
        Self::new(code, error.message)
    }

    pub fn of_produce(error: Error) -> Self {
        let code = match error.kind {
            ErrorKind::Invalid | ErrorKind::SchemaViolation => ResponseError::InvalidRecord,
            ErrorKind::TooLarge => ResponseError::MessageTooLarge,
            ErrorKind::Unsupported => ResponseError::UnsupportedForMessageFormat,
            ErrorKind::Full => ResponseError::KafkaStorageError,
            // After this code every client repeats the batch, and knows that it may be stored.
            _ if is_retriable(&error) => ResponseError::RequestTimedOut,
            _ => return Self::of_topic(error),
        };
        Self::new(code, error.message)
    }

    pub fn of_group(error: Error) -> Self {
        let code = match error.kind {
            ErrorKind::NotFound => ResponseError::UnknownTopicOrPartition,
            ErrorKind::Forbidden => ResponseError::GroupAuthorizationFailed,
            ErrorKind::Invalid => ResponseError::InvalidGroupId,
            ErrorKind::Conflict => ResponseError::InconsistentGroupProtocol,
            ErrorKind::TooLarge => ResponseError::OffsetMetadataTooLarge,
            // After this code every client looks for the coordinator again, whatever the call.
            _ if is_retriable(&error) => ResponseError::NotCoordinator,
            _ => ResponseError::UnknownServerError,
        };
        Self::new(code, error.message)
    }

    /// For a call that changes a topic. `invalid` is that call's code for a wrong value.
    pub fn of_change(error: Error, invalid: ResponseError) -> Self {
        let code = match error.kind {
            ErrorKind::Invalid => invalid,
            ErrorKind::Conflict | ErrorKind::Full => ResponseError::PolicyViolation,
            _ if is_retriable(&error) => ResponseError::RequestTimedOut,
            _ => return Self::of_topic(error),
        };
        Self::new(code, error.message)
    }
}

/// Whether the client should try again. That includes an expired token, which it renews with its next connection.
fn is_retriable(error: &Error) -> bool {
    use ErrorKind::{NotFinalized, OverQuota, Pending, Unauthenticated};
    error.kind.is_transient() || matches!(error.kind, NotFinalized | OverQuota | Pending | Unauthenticated)
}

/// An answer's `error_code`.
pub fn code<T>(outcome: &Outcome<T>) -> i16 {
    outcome.as_ref().err().map_or(0, |failure| failure.code.code())
}

/// An answer's `error_message`.
pub fn message<T>(outcome: &Outcome<T>) -> Option<StrBytes> {
    outcome.as_ref().err().map(|failure| StrBytes::from_string(failure.message.clone()))
}

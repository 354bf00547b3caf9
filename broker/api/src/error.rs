//! One error type for HTTP, gRPC and the client, sorted by what the caller can do about it.

use std::{borrow::Cow, error::Error as StdError, fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use prost::Message;
use tonic::{Code, Status, metadata::MetadataValue};

use crate::proto::{
    broker::Refusal,
    v1::{Problem, Violation},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Match on `kind` to decide what to do.
///
/// The `message` is complete by itself. The error's `source` is the failure in this process that led to it, if any,
/// such as an `io::Error`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The key's actual version, if a publish expected another.
    pub current_version: Option<u64>,
    /// The places where an event's data breaks its schema.
    pub errors: Vec<Violation>,
    /// How long to wait before trying again, if a quota has refused the call.
    pub retry_after: Option<Duration>,
    source: Source,
}

/// An error's cause, which is ignored when errors are compared.
#[derive(Debug, Default)]
struct Source(Option<AssertUnwindSafe<Arc<dyn StdError + Send + Sync>>>);

impl Clone for Source {
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(|source| AssertUnwindSafe(source.0.clone())))
    }
}

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Error {
    /// The innermost cause, since the layers of gRPC around it add nothing.
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        let outermost: &(dyn StdError + 'static) = &*self.source.0.as_ref()?.0;
        std::iter::successors(Some(outermost), |cause| (*cause).source()).last()
    }
}

/// The kinds of failure, sorted by what the caller can do about them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is wrong, and will stay so.
    Invalid,
    /// The caller has not proved who it is.
    Unauthenticated,
    /// The caller may not do this.
    Forbidden,
    /// The topic, subscription or other resource does not exist.
    NotFound,
    /// The request contradicts what is stored.
    Conflict,
    /// Retention has removed what was asked for.
    Gone,
    /// The request, or a part of it, is over a limit on size or count.
    TooLarge,
    /// The body's encoding or format is not understood.
    Unsupported,
    /// Nothing was done. Try again, more slowly.
    Busy,
    /// Nothing was stored, for lack of room. That lasts longer than a caller should wait.
    Full,
    /// Nothing was done. Try again.
    Unavailable,
    /// Nothing was done, because the caller's view of leaders or routes is old.
    Moved,
    /// The request may or may not have taken effect.
    UnknownOutcome,
    /// The change is recorded, and takes effect unaided once what it waits for is there.
    Pending,
    /// A fault in Millrace itself.
    Internal,
    /// Nothing was done. The request needs a format that the cluster has only once its upgrade is finalized.
    NotFinalized,
    /// The topic's schemas do not allow the event.
    SchemaViolation,
    /// Nothing was stored, because a quota on a rate is in debt. Try again after `retry_after`.
    OverQuota,
}

/// Carries the kind in a gRPC status, which tells Millrace's own answers from a broken transport.
const KIND_HEADER: &str = "millrace-error";

const VERSION_HEADER: &str = "millrace-current-version";

const RETRY_AFTER_HEADER: &str = "millrace-retry-after-ms";

/// Carries an encoded [`Problem`], if that has `errors`.
const PROBLEM_HEADER: &str = "millrace-problem-bin";
/// gRPC's libraries take 8 KiB of metadata by default, and this is sent in base64 beside the message.
const PROBLEM_BYTES: usize = 4096;

const KINDS: [(ErrorKind, &str, Code, u16); 18] = [
    (ErrorKind::Invalid, "invalid", Code::InvalidArgument, 400),
    (ErrorKind::Unauthenticated, "unauthenticated", Code::Unauthenticated, 401),
    (ErrorKind::Forbidden, "forbidden", Code::PermissionDenied, 403),
    (ErrorKind::NotFound, "not-found", Code::NotFound, 404),
    (ErrorKind::Conflict, "conflict", Code::FailedPrecondition, 409),
    (ErrorKind::Gone, "gone", Code::OutOfRange, 410),
    (ErrorKind::TooLarge, "too-large", Code::InvalidArgument, 413),
    (ErrorKind::Unsupported, "unsupported", Code::InvalidArgument, 415),
    (ErrorKind::Busy, "busy", Code::ResourceExhausted, 429),
    (ErrorKind::Full, "full", Code::ResourceExhausted, 503),
    (ErrorKind::Unavailable, "unavailable", Code::Unavailable, 503),
    (ErrorKind::Moved, "moved", Code::Unavailable, 503),
    (ErrorKind::UnknownOutcome, "unknown-outcome", Code::DeadlineExceeded, 504),
    (ErrorKind::Pending, "pending", Code::Unavailable, 503),
    (ErrorKind::Internal, "internal", Code::Internal, 500),
    (ErrorKind::NotFinalized, "not-finalized", Code::FailedPrecondition, 409),
    (ErrorKind::SchemaViolation, "schema-violation", Code::InvalidArgument, 422),
    (ErrorKind::OverQuota, "over-quota", Code::ResourceExhausted, 429),
];

impl ErrorKind {
    /// An error of this kind, with `message`.
    pub fn because(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: message.into(),
            current_version: None,
            errors: Vec::new(),
            retry_after: None,
            source: Source::default(),
        }
    }

    /// The status with which the HTTP API reports this kind.
    pub fn http_status(self) -> u16 {
        KINDS[self as usize].3
    }

    /// The kind that the headers name, in a gRPC answer which failed before its first message.
    #[doc(hidden)]
    pub fn in_headers(headers: &http::HeaderMap) -> Option<Self> {
        let named = headers.get(KIND_HEADER)?;
        KINDS.iter().find(|(_, name, ..)| named == name).map(|(kind, ..)| *kind)
    }

    /// Whether the same request may succeed in a moment.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Busy | Self::Unavailable | Self::Moved | Self::UnknownOutcome)
    }
}

impl Error {
    /// The error of a gRPC call that the server has never heard of, unlike one that it refuses with a reason.
    #[doc(hidden)]
    pub fn unknown_call() -> Self {
        ErrorKind::Unsupported.because("the server does not offer this call")
    }

    /// An error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        ErrorKind::Invalid.because(message)
    }

    /// Puts the thing that was at fault in front of the message.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    #[doc(hidden)]
    pub fn caused_by(self, source: impl StdError + Send + Sync + 'static) -> Self {
        Self { source: Source(Some(AssertUnwindSafe(Arc::new(source)))), ..self }
    }

    /// The same message and source, as another kind.
    #[doc(hidden)]
    pub fn into_kind(self, kind: ErrorKind) -> Self {
        Self { source: self.source, ..kind.because(self.message) }
    }

    #[doc(hidden)]
    pub fn wrong_version(expected: u64, current: u64) -> Self {
        let cause = format!(
            "the key is at version {current}, not at the expected {expected}: read on, and decide again"
        );
        Self { current_version: Some(current), ..ErrorKind::Conflict.because(cause) }
    }

    /// Whether a call failed before it left this process.
    #[doc(hidden)]
    pub fn is_failure_to_connect(status: &Status) -> bool {
        causes(status).any(|cause| cause.is::<tonic::ConnectError>())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let (_, name, code, _) = KINDS[error.kind as usize];
        let mut status = Status::new(code, error.message.clone());
        status.metadata_mut().insert(KIND_HEADER, MetadataValue::from_static(name));
        error
            .current_version
            .and_then(|version| status.metadata_mut().insert(VERSION_HEADER, version.into()));
        error.retry_after.and_then(|wait| {
            status.metadata_mut().insert(RETRY_AFTER_HEADER, crate::duration::millis(wait).into())
        });
        let mut problem = Problem::from(error);
        while problem.encoded_len() > PROBLEM_BYTES && problem.errors.pop().is_some() {}
        if !problem.errors.is_empty() {
            status
                .metadata_mut()
                .insert_bin(PROBLEM_HEADER, MetadataValue::from_bytes(&problem.encode_to_vec()));
        }
        status
    }
}

impl From<Error> for Problem {
    fn from(Error { kind, message, errors, .. }: Error) -> Self {
        Self { status: kind.http_status().into(), detail: message, errors }
    }
}

impl Refusal {
    /// The refusal of the message at `index` in its batch.
    pub fn new(index: u32, Error { kind, message, errors, retry_after, .. }: Error) -> Self {
        let retry_after_ms = retry_after.map(crate::duration::millis);
        Self { index, kind: KINDS[kind as usize].1.into(), detail: message, errors, retry_after_ms }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { kind, detail, errors, retry_after_ms, .. }: Refusal) -> Self {
        let known = KINDS.iter().find(|(_, name, ..)| *name == kind);
        let retry_after = retry_after_ms.map(Duration::from_millis);
        Self { errors, retry_after, ..known.map_or(ErrorKind::Invalid, |(kind, ..)| *kind).because(detail) }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let named = status.metadata().get(KIND_HEADER);
        // A later release's kind counts as the first with its code.
        let by_name = |named| KINDS.iter().find(|(_, name, ..)| named == name);
        let by_code = || KINDS.iter().find(|(_, _, code, _)| *code == status.code());
        if let Some((kind, ..)) = named.and_then(|named| by_name(named).or_else(by_code)) {
            let number =
                |header| status.metadata().get(header).and_then(|value| value.to_str().ok()?.parse().ok());
            let problem = status.metadata().get_bin(PROBLEM_HEADER);
            let problem = problem.and_then(|value| Problem::decode(value.to_bytes().ok()?).ok());
            return Self {
                current_version: number(VERSION_HEADER),
                retry_after: number(RETRY_AFTER_HEADER).map(Duration::from_millis),
                errors: problem.unwrap_or_default().errors,
                ..kind.because(status.message())
            };
        }
        let cause = causes(&status).last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        if Self::is_failure_to_connect(&status) {
            // rustls's name for a certificate that no trusted CA has signed.
            let cure = if cause.contains("UnknownIssuer") {
                "; name the brokers' CA, as with --ca-file"
            } else {
                ""
            };
            return ErrorKind::Unavailable
                .because(format!("cannot connect: {cause}{cure}"))
                .caused_by(status);
        }
        match status.code() {
            Code::OutOfRange => ErrorKind::TooLarge.because(cause),
            Code::Unimplemented => Self::unknown_call(),
            _ => {
                ErrorKind::UnknownOutcome.because(format!("the connection broke: {cause}")).caused_by(status)
            }
        }
    }
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(status.source(), |cause| (*cause).source())
}

/// The start of a user's text, short enough to quote in an error. Print it with `{:?}`.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(80) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_survives_grpc() {
        for (kind, ..) in KINDS {
            let error = Error { retry_after: Some(Duration::from_secs(3)), ..kind.because("the cause") };
            assert_eq!(Error::from(Status::from(error.clone())), error);
        }
    }

    #[test]
    fn violations_survive_grpc_as_far_as_its_metadata_has_room() {
        let mut error = ErrorKind::SchemaViolation.because("the cause");
        error.errors = vec![Violation { pointer: "/total".into(), detail: "x".repeat(1000) }; 10];
        assert_eq!(Error::from(Status::from(error.clone())).errors, error.errors[..4]);
    }

    #[test]
    fn a_later_releases_kind_goes_by_its_code() {
        let mut status = Status::permission_denied("not on Sundays");
        status.metadata_mut().insert(KIND_HEADER, MetadataValue::from_static("closed"));
        assert_eq!(Error::from(status), ErrorKind::Forbidden.because("not on Sundays"));
    }

    #[test]
    fn a_status_that_is_not_ours_leaves_the_outcome_unknown() {
        assert_eq!(Error::from(Status::unavailable("reset")).kind, ErrorKind::UnknownOutcome);
    }
}

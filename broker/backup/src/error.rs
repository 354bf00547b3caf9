//! What can go wrong, by what the caller can do about it.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Brokers(#[from] millrace_api::Error),
    /// The store did not do as asked. `cause` is text, since credentials have been taken out of it.
    #[error("{object}: {cause}")]
    Store { object: String, cause: String },
    #[error("{object} is missing")]
    Missing { object: String },
    #[error("{object} is damaged: {cause}")]
    Damaged { object: String, cause: String },
    /// The object is whole, but needs another encryption key or a newer release.
    #[error("{object} {cause}")]
    Unreadable { object: String, cause: String },
    /// The request has to change. The text says how.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Whether an object is not as it was written.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Missing { .. } | Self::Damaged { .. })
    }
}

/// `None`, with a warning in the log, if the object is missing or damaged. Other errors are passed on.
pub(crate) fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_damage() => {
            tracing::warn!("{error}");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// Runs `work` beside the caller, on another core if there is one, and ends it if the caller is dropped.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(work));
    async {
        task.await
            .unwrap_or_else(|error| Err(millrace_api::ErrorKind::Internal.because(error.to_string()).into()))
    }
}

use millrace_api::{Error, ErrorKind};

/// A fault after which a node must stop rather than serve what may be wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageError {
    #[error("storage failed: {0}")]
    Io(String),
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("the data is in format {0}, from a newer Millrace: run that version or a later one")]
    Newer(u8),
    /// The data is intact, but is not this broker's to use.
    #[error("{0}")]
    Foreign(String),
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        ErrorKind::Internal.because(error.to_string())
    }
}

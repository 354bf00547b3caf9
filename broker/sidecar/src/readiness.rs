//! Whether the process is ready, and if not what it waits for.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// A cheap handle.
#[derive(Clone)]
pub struct Readiness(Arc<watch::Sender<Option<String>>>, CancellationToken);

impl Readiness {
    pub fn waiting_for(what: &str) -> Self {
        Self(Arc::new(watch::Sender::new(Some(what.to_owned()))), CancellationToken::new())
    }

    pub fn wait_for(&self, what: &str) {
        self.0.send_replace(Some(what.to_owned()));
    }

    pub fn set_ready(&self) {
        self.0.send_replace(None);
    }

    /// It goes on answering, and asks that new callers go elsewhere.
    pub fn set_stopping(&self) {
        self.1.cancel();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.1.is_cancelled()
    }

    /// What is being waited for, if anything.
    pub(crate) fn obstacle(&self) -> Option<String> {
        self.0.borrow().clone()
    }

    pub async fn ready(&self) {
        // The sender lives as long as `self`.
        let _ = self.0.subscribe().wait_for(Option::is_none).await;
    }
}

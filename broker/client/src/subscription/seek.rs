//! Moving a subscription's position.

use std::sync::Arc;

use millrace_api::{
    Offset, PartitionId, Result, Start,
    proto::{
        broker::{PreviewSeekRequest, SeekRequest, seek_request::To},
        v1::SeekPreview,
    },
};

use super::Subscription;
use crate::{ReadFrom, connection::Connection, view::SubscriptionView};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SeekTo {
    /// In every partition, to where a reader would begin.
    All(ReadFrom),
    /// The other partitions stay where they are.
    One(PartitionId, Offset),
}

impl Subscription {
    /// Stops delivery, waits until no message is out, and goes on from `to`: in a Stream, with every
    /// message at attempt 1. After [`UnknownOutcome`](crate::ErrorKind::UnknownOutcome) it may still be waiting.
    ///
    /// A future time passes over all that is published until then.
    /// [`seek_warning`](crate::SubscriptionStatus::seek_warning) of the next [`Self::status`] says so.
    pub async fn seek(&self, to: &SeekTo) -> Result<()> {
        let request = to.request(self.view.current().await?.id);
        let (cluster, call) =
            (&self.view.cluster, |to: Connection| async { to.broker().seek(request.clone()).await });
        cluster.retry().of_write().run(|| cluster.call_catalog(call)).await.map(drop)
    }

    /// What [`Self::seek`] would do now.
    pub async fn preview_seek(&self, to: &SeekTo) -> Result<SeekPreview> {
        let preview = |view: Arc<SubscriptionView>| async move {
            let (topic, epoch, seek) = (view.topic.id, view.topic.routes.epoch, Some(to.request(view.id)));
            let call = |to: Connection, partitions| {
                let request = PreviewSeekRequest { topic, partitions, epoch, seek: seek.clone() };
                async { to.broker().preview_seek(request).await }
            };
            self.at_leaders(&view, call).await.map(SeekPreview::sum)
        };
        self.view.run(self.view.cluster.retry(), preview).await
    }
}

impl SeekTo {
    fn request(&self, subscription: u64) -> SeekRequest {
        let (partition, to) = match self {
            Self::One(partition, offset) => (partition.0, To::Offset(offset.0)),
            Self::All(ReadFrom::Cursor(cursor)) => (0, To::Text(cursor.to_string())),
            Self::All(ReadFrom::Start(Start::Earliest)) => (0, To::Text("earliest".into())),
            Self::All(ReadFrom::Start(Start::Latest)) => (0, To::Text("latest".into())),
            Self::All(ReadFrom::Start(Start::At(time))) => (0, To::Text(time.rfc3339())),
        };
        SeekRequest { subscription, id: fastrand::u64(..), partition, to: Some(to) }
    }
}

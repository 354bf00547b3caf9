//! Erasing one subject, or all of a tenant's.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use millrace_api::{
    Error, Need, Result, limits,
    proto::broker::{
        Area, ForgetStoredRequest, ForgetSubjectRequest, ForgetTenantRequest, ForgetTenantResponse,
    },
};

use crate::{Topic, cluster::Answer, connection::Connection, retry::unknown_outcome, view::TopicView};

impl Topic {
    /// Destroys the key that the subject's data is encrypted with. An empty `tenant` is the unnamed one.
    /// Says whether there was a key.
    pub async fn forget(&self, tenant: &str, subject: &str) -> Result<bool> {
        let view = self.with_erasure().await?;
        if subject.is_empty() || subject.len().max(tenant.len()) > limits::KEY_BYTES {
            return Err(Error::invalid("a subject has from 1 to 512 bytes, and a tenant at most 512"));
        }
        let request =
            &ForgetSubjectRequest { topic: view.id, tenant: tenant.into(), subject: subject.into() };
        Ok(self.at_any_node(|to| async { to.broker().forget(request.clone()).await }).await?.had_key)
    }

    /// Like [`Self::forget`] for every subject that the tenant has when the call begins. Gives how many there were.
    pub async fn forget_tenant(&self, tenant: &str) -> Result<u64> {
        let view = self.with_erasure().await?;
        crate::subscription::check_tenant(tenant)?;
        view.format.permit(Need::FORGET_TENANT)?;
        let mut count = 0;
        match self.forget_pages(view.id, tenant, &mut count).await {
            Err(error) if count > 0 => {
                Err(unknown_outcome(error, "only some subjects are forgotten: repeat the call"))
            }
            Err(error) => Err(error),
            Ok(()) => {
                tokio::time::sleep(limits::KEYS_LINGER).await;
                Ok(count)
            }
        }
    }

    async fn forget_pages(&self, topic: u64, tenant: &str, count: &mut u64) -> Result<()> {
        let (mut next, mut has_unnamed) = (Some(Bytes::new()), false);
        while let Some(from) = next {
            let request = &ForgetTenantRequest { topic, tenant: tenant.into(), from };
            let page =
                self.at_any_node(|to| async { to.broker().forget_tenant(request.clone()).await }).await?;
            (*count, next, has_unnamed) = (*count + page.count, page.next, has_unnamed || page.has_unnamed);
        }
        // Keys of format 1 are found through their messages. The areas go in the order in which messages move.
        for area in [Area::Delayed, Area::Log, Area::DeadLetters].into_iter().filter(|_| has_unnamed) {
            for partition in self.with_erasure().await?.partitions() {
                let mut next = Some(Bytes::new());
                while let Some(from) = next {
                    let (tenant, area) = (tenant.into(), area.into());
                    let page = self
                        .forget_stored(&ForgetStoredRequest { topic, partition, tenant, area, from })
                        .await?;
                    (*count, next) = (*count + page.count, page.next);
                }
            }
        }
        Ok(())
    }

    async fn forget_stored(&self, request: &ForgetStoredRequest) -> Result<ForgetTenantResponse> {
        let cluster = &self.view.cluster;
        let forget = |view: Arc<TopicView>| async move {
            let call = |to: Connection| async { to.broker().forget_stored(request.clone()).await };
            view.call_leader(cluster, request.partition, call).await
        };
        Ok(self.view.run(cluster.retry().of_write(), forget).await?.unwrap_or_default())
    }

    async fn at_any_node<T, F: Future<Output = Answer<T>>>(
        &self,
        call: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let cluster = &self.view.cluster;
        let once =
            || async { cluster.call(&cluster.refresh().await?.answered_by, Duration::ZERO, &call).await };
        cluster.retry().of_write().run(once).await
    }

    async fn with_erasure(&self) -> Result<Arc<TopicView>> {
        self.view.invalidate();
        let view = Some(self.view.current().await?).filter(|view| view.config.has_erasure());
        view.ok_or_else(|| Error::invalid("the topic has no erasure, so nothing in it can be forgotten"))
    }
}

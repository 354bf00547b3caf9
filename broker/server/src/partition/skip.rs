//! Skipping a tenant's backlog, one stretch of the log at a time.

use std::{
    ops::{ControlFlow, Range},
    time::Duration,
};

use millrace_api::{
    Epoch, ErrorKind, Need, Offset, Result, SubscriptionId,
    proto::broker::{SkipTenantRequest, SkipTenantResponse},
};
use millrace_core::{
    dispatch::Rules,
    partition::{Command, Discard, Outcome},
    reader::{Among, walk},
};
use millrace_probes::RarePath;
use tokio::time::Instant;

use super::{PartitionReplica, read::Led};

/// The most runs of offsets in one entry. Each entry restarts the subscription's schedule, so entries are few and
/// large.
const RUNS_PER_ENTRY: usize = 32_768;
/// How long one call looks for the tenant's messages. Well within a client's timeout.
const GATHER_FOR: Duration = Duration::from_secs(3);

impl PartitionReplica {
    pub async fn skip_tenant(&self, request: SkipTenantRequest) -> Result<SkipTenantResponse> {
        self.raft.confirm_leadership().await?;
        self.config()?.format.permit(Need::SKIP)?;
        let Some(end) = request.end else {
            self.check_epoch(Epoch(request.epoch))?;
            return self.as_leader(|_, _, end| SkipTenantResponse { count: 0, next: Some(0), end: end.0 });
        };
        let subscription = SubscriptionId(request.subscription);
        let (rules, deadline) = (self.rules(subscription)?, Instant::now() + GATHER_FOR);
        let (mut ranges, mut next) = (Vec::new(), Some(request.from));
        while let Some(from) = next.filter(|_| ranges.len() < RUNS_PER_ENTRY && Instant::now() < deadline) {
            let find = || self.gather_runs(&rules, &request.tenant, Offset(from)..Offset(end), &mut ranges);
            next = self.search(find).await?.map(|offset| offset.0);
        }
        if ranges.is_empty() {
            return Ok(SkipTenantResponse { count: 0, next, end });
        }
        match self
            .propose(Command::Discard(Discard { subscription, revision: rules.revision, ranges }))
            .await?
        {
            Outcome::Counted(count) => {
                RarePath::TenantSkipped.reached();
                Ok(SkipTenantResponse { count, next, end })
            }
            _ => {
                Err(ErrorKind::Unavailable.because("the subscription's filter or position has just changed"))
            }
        }
    }

    /// Adds the tenant's backlog at the start of `range` to `runs`. Returns where to go on.
    fn gather_runs(
        &self,
        rules: &Rules,
        tenant: &str,
        range: Range<Offset>,
        runs: &mut Vec<Range<Offset>>,
    ) -> Result<Option<Offset>> {
        walk(&Led(self), Among::Unsettled(rules.subscription), range, |message| {
            if rules.topic.owner(message.attributes).tenant == tenant && rules.takes(message) {
                match runs.last_mut() {
                    Some(run) if run.end == message.offset => run.end = message.offset.plus(1),
                    _ => runs.push(message.offset..message.offset.plus(1)),
                }
            }
            if runs.len() < RUNS_PER_ENTRY { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    }
}

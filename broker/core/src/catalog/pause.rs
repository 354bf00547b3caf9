//! Pausing one tenant of a subscription. Pauses are in no manifest, so `apply` leaves them alone.

use millrace_api::{Error, ErrorKind, Result, limits};

use super::{Catalog, Pause};

impl Catalog {
    pub(super) fn pause(&mut self, Pause { subscription, tenant, paused }: &Pause) -> Result<()> {
        let subscription = self
            .subscription_mut(*subscription)
            .ok_or_else(|| ErrorKind::NotFound.because("the subscription is gone"))?;
        let delivery = subscription.config.delivery();
        if delivery.follows_log() {
            return Err(Error::invalid(format!(
                "{delivery:?} delivery follows the log, so no message can overtake a paused tenant's: \
                 pause the whole subscription"
            )));
        }
        let tenants = &mut subscription.paused_tenants;
        let has_changed = if *paused { tenants.insert(tenant.clone()) } else { tenants.remove(tenant) };
        if tenants.len() > limits::PAUSED_TENANTS
            || tenants.iter().map(String::len).sum::<usize>() > limits::PAUSED_TENANT_BYTES
        {
            return Err(ErrorKind::Conflict.because(format!(
                "a subscription may have {} tenants paused, whose names take 64 KiB: resume some, or pause it whole",
                limits::PAUSED_TENANTS
            )));
        }
        let topic = subscription.topic;
        if has_changed {
            self.take_step(topic);
        }
        Ok(())
    }
}

//! How a resource stands, and the conditions that say so.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use millrace_api::Fault;
use millrace_crds::Observed;

/// The reason where something has changed since it was read, which is worth another try and no condition.
pub const OVERTAKEN: &str = "Overtaken";
pub const WAITING_FOR_BROKERS: &str = "WaitingForBrokers";
const MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    pub reason: &'static str,
    pub message: String,
}

/// Exactly one of the three conditions is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Ready,
    /// It will be ready unaided, once what it waits for is there.
    Reconciling,
    /// A person has to change something.
    Stalled,
}

impl State {
    pub fn ready(message: impl Into<String>) -> Self {
        Self { phase: Phase::Ready, reason: "InForce", message: message.into() }
    }

    pub fn waiting(reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase: Phase::Reconciling, reason, message: message.into() }
    }

    pub fn stalled(reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase: Phase::Stalled, reason, message: message.into() }
    }

    /// The state of a resource whose call to the brokers has failed with `error`.
    pub fn brokers_down(error: millrace_api::Error) -> Self {
        Self::waiting(WAITING_FOR_BROKERS, format!("the brokers are not up ({error})"))
    }

    pub fn with_warnings(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.message.extend(warnings.into_iter().map(|warning| format!("; warning: {warning}")));
        self
    }

    /// A condition keeps its time for as long as it keeps its status.
    pub fn observed(&self, generation: i64, earlier: &Observed, now: Timestamp) -> Observed {
        // The brokers' advice names their own command, which a user of Kubernetes runs through the plugin.
        let message = self.message.replace("`millrace ", "`kubectl millrace ");
        let condition = |phase: Phase| {
            let (type_, status) = (format!("{phase:?}"), if phase == self.phase { "True" } else { "False" });
            let same = earlier.conditions.iter().find(|old| old.type_ == type_ && old.status == status);
            let explained = phase == self.phase || phase == Phase::Ready;
            Condition {
                last_transition_time: same.map_or(Time(now), |old| old.last_transition_time.clone()),
                type_,
                status: status.into(),
                reason: self.reason.into(),
                message: if explained {
                    message[..message.floor_char_boundary(MESSAGE_BYTES)].into()
                } else {
                    String::new()
                },
                observed_generation: Some(generation),
            }
        };
        Observed {
            observed_generation: generation,
            conditions: [Phase::Ready, Phase::Reconciling, Phase::Stalled].map(condition).into(),
        }
    }
}

impl From<Fault> for State {
    fn from(fault: Fault) -> Self {
        Self::stalled("InvalidSpec", format!("spec.{fault}"))
    }
}

impl From<kube::Error> for State {
    fn from(error: kube::Error) -> Self {
        match error {
            // Server-side apply answers a field that it does not know with a 500.
            kube::Error::Api(status)
                if matches!(status.code, 400 | 422) || status.message.contains("typed patch object") =>
            {
                Self::stalled(
                    "Refused",
                    format!("Kubernetes refuses what the spec asks for: {}", status.message),
                )
            }
            kube::Error::Api(status) if status.code == 409 => Self::waiting(OVERTAKEN, status.message),
            kube::Error::Api(status) => Self::waiting("KubernetesError", status.message),
            other => Self::waiting("KubernetesError", other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_condition_that_changes_gets_a_new_time() {
        let [early, late] = [1, 2].map(|second| Timestamp::from_second(second).unwrap());
        let waiting = State::waiting("WaitingForTopic", "no topic").observed(1, &Observed::default(), early);
        assert_eq!(State::waiting("WaitingForTopic", "no topic").observed(1, &waiting, late), waiting);

        let ready = State::ready("fine").observed(1, &waiting, late);
        let summary: Vec<_> = ready
            .conditions
            .iter()
            .map(|c| (c.type_.as_str(), c.status.as_str(), c.last_transition_time.0))
            .collect();
        assert_eq!(
            summary,
            [("Ready", "True", late), ("Reconciling", "False", late), ("Stalled", "False", early)]
        );
    }
}

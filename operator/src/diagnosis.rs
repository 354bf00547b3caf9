//! Whether a group's workers do their job, and if not, the cause and the cure. There is no I/O here.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use millrace_api::{excerpt, proto::admin::SidecarTrouble};

use crate::{
    desired::sidecar,
    names, pods,
    state::{Phase, State},
    vitals::Vitals,
};

/// An app may take this long to start listening before it is mentioned, and this long before it counts as a mistake.
const TROUBLE_SECONDS: [u32; 2] = [15, 300];
pub const NOT_CONSUMING: &str = "NotConsuming";
const UNSERVED_FOR: Duration = Duration::from_secs(30);
/// Kafka's consumers may commit nothing for the 45 seconds in which a dead member is missed, and then rebalance.
const UNCOMMITTED_FOR: Duration = Duration::from_secs(120);
const PODS_NAMED: usize = 3;
/// The brokers keep the troubles of so many pods.
const PODS_REPORTED: usize = 8;

pub struct Workers<'a> {
    pub group: &'a str,
    /// That of its handler, if it has one.
    pub timeout: Option<Duration>,
    /// `None` if the workers run elsewhere.
    pub pods: Option<&'a [Pod]>,
    /// Whether the pods are of the user's own workload.
    pub are_foreign: bool,
    /// Whether the group asks for no pods.
    pub are_stopped: bool,
    /// Whether the group's status says `NOT_CONSUMING`.
    pub were_idle: bool,
    pub vitals: &'a Vitals,
}

impl Workers<'_> {
    /// `rollout` is the group's state as far as its workload's counts go. A fault that leaves some workers working only
    /// adds a warning to it.
    pub fn judge(&self, rollout: State, now: (jiff::Timestamp, Instant)) -> State {
        let live: Vec<_> = self.pods.into_iter().flatten().filter(|pod| pods::is_live(pod)).collect();
        let troubles: Vec<_> = (self.vitals.troubles.iter())
            .filter(|trouble| trouble.seconds >= TROUBLE_SECONDS[0])
            .filter(|trouble| self.pods.is_none() || live.iter().any(|pod| pod.name_any() == trouble.pod))
            .collect();
        let fault_of = |pod: &&Pod| {
            pods::failure(pod, now.0).or_else(|| self.miswiring(pod)).or_else(|| {
                troubles.iter().find(|trouble| trouble.pod == pod.name_any()).copied().map(explain)
            })
        };
        let faults: Vec<_> = live.iter().map(fault_of).collect();
        let any_works = self.pods.is_none()
            || live.iter().zip(&faults).any(|(pod, fault)| pods::is_ready(pod) && fault.is_none());
        let fault = faults.into_iter().flatten().next().or_else(|| troubles.first().copied().map(explain));
        let patience = if self.speak_kafka() { UNCOMMITTED_FOR } else { UNSERVED_FOR };
        let is_unserved = match self.vitals.unserved_since {
            Some(since) => self.were_idle || now.1 >= since + patience,
            // An operator that has just started has nothing to go by but the status.
            None => self.were_idle && !self.vitals.is_observed(),
        };
        match fault {
            Some(fault)
                if !any_works
                    || troubles.len() >= PODS_REPORTED
                    || is_unserved
                    || rollout.phase != Phase::Ready =>
            {
                fault
            }
            _ if rollout.phase != Phase::Ready => rollout,
            None if is_unserved && !self.are_stopped => self.unserved(&live),
            fault => rollout
                .with_warnings(fault.map(|fault| fault.message).into_iter().chain(self.cut_short(&live))),
        }
    }

    /// Whether the workers may be Kafka's consumers. With a handler, they use that protocol for something else.
    fn speak_kafka(&self) -> bool {
        let is_annotated = |pod| pods::is_live(pod) && pods::speaks_kafka(pod);
        self.timeout.is_none()
            && (self.vitals.has_commits() || self.pods.into_iter().flatten().any(is_annotated))
    }

    /// What keeps one of the user's pods from being pushed to, or from using Kafka's protocol.
    fn miswiring(&self, pod: &Pod) -> Option<State> {
        if self.timeout.is_none()
            && pods::speaks_kafka(pod)
            && sidecar::groups_in(pod.spec.as_ref()?).is_none()
        {
            let cause = format!(
                "the pod {} has the annotation {} but no sidecar: give its template the label {}: \"true\", or restart it if it has that",
                pod.name_any(),
                names::KAFKA_ANNOTATION,
                names::INJECT_LABEL
            );
            return Some(State::stalled("NoSidecar", cause));
        }
        self.timeout.filter(|_| self.are_foreign)?;
        let (name, group) = (pod.name_any(), self.group);
        let annotation = format!("the annotation {}: {group}", names::GROUPS_ANNOTATION);
        Some(match sidecar::groups_in(pod.spec.as_ref()?) {
            Some(groups) if groups.contains(&group) => return None,
            Some(_) => {
                let named =
                    excerpt(pod.annotations().get(names::GROUPS_ANNOTATION).map_or("", String::as_str));
                State::stalled(
                    "NotAssigned",
                    format!("the pod {name} works for the groups {named:?}: give its template {annotation}"),
                )
            }
            None if pod.labels().get(names::INJECT_LABEL).is_some_and(|value| value == "true") => {
                State::stalled(
                    "NoSidecar",
                    format!(
                        "the pod {name} has no sidecar, since it was created while the webhook did not cover it: restart it"
                    ),
                )
            }
            None => State::stalled(
                "NoSidecar",
                format!(
                    "the pod {name} has no sidecar: give its template the label {}: \"true\" and {annotation}",
                    names::INJECT_LABEL
                ),
            ),
        })
    }

    fn unserved(&self, live: &[&Pod]) -> State {
        let cure = match (self.pods, self.timeout) {
            (None, Some(_)) => format!(
                "give the group a template or a scaleTargetRef, or a pod the annotation {}",
                names::GROUPS_ANNOTATION
            ),
            (None, None) => "start its workers, or give the group a template or a scaleTargetRef".into(),
            (Some(_), _) if live.is_empty() => {
                "it has no pod; see the replicas and the Events of its workload".into()
            }
            (Some(_), Some(_)) => format!("see the log of the container {} in its pods", names::SIDECAR),
            (Some(_), None) if self.speak_kafka() => {
                "its Kafka consumers must have the Subscription's kafkaGroup as their group id, and commit or acknowledge; see the app's log".into()
            }
            (Some(_), None) => {
                "without a handler its app must call `receive`; see the app's log, or add a handler".into()
            }
        };
        State::waiting(NOT_CONSUMING, format!("messages are waiting, and no worker takes any: {cure}"))
    }

    /// A warning about the pods that were admitted before the handler had its timeout.
    fn cut_short(&self, live: &[&Pod]) -> Option<String> {
        let needed = sidecar::grace_seconds(self.timeout.filter(|_| self.are_foreign)?) as i64;
        let is_short = |pod: &&&Pod| {
            pod.spec
                .as_ref()
                .and_then(|spec| spec.termination_grace_period_seconds)
                .is_some_and(|seconds| seconds < needed)
        };
        let short: Vec<_> = live.iter().filter(is_short).map(|pod| pod.name_any()).collect();
        let more = short
            .len()
            .checked_sub(PODS_NAMED + 1)
            .map(|rest| format!(" and {} more", rest + 1))
            .unwrap_or_default();
        (!short.is_empty()).then(|| {
            format!("restart {}{more}, whose grace period is shorter than the {needed} s that handler.timeout needs", short[..short.len().min(PODS_NAMED)].join(", "))
        })
    }
}

fn explain(SidecarTrouble { pod, cause, seconds }: &SidecarTrouble) -> State {
    let state = if *seconds < TROUBLE_SECONDS[1] { State::waiting } else { State::stalled };
    state(NOT_CONSUMING, format!("the pod {pod} takes no messages: {cause}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A ready pod, with a sidecar for `group` unless that is empty.
    fn pod(name: &str, group: &str, grace: u32) -> Pod {
        let sidecars = Vec::from_iter(
            (!group.is_empty())
                .then(|| json!({"name": "millrace", "args": ["sidecar", format!("--group={group}")]})),
        );
        let spec =
            json!({"containers": [], "initContainers": sidecars, "terminationGracePeriodSeconds": grace});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status})).unwrap()
    }

    fn workers<'a>(pods: Option<&'a [Pod]>, vitals: &'a Vitals) -> Workers<'a> {
        let timeout = Some(Duration::from_secs(60));
        Workers {
            group: "packers",
            timeout,
            pods,
            are_foreign: true,
            are_stopped: false,
            were_idle: false,
            vitals,
        }
    }

    fn judge(pods: Option<&[Pod]>, vitals: &Vitals) -> (Phase, &'static str, String) {
        verdict(workers(pods, vitals))
    }

    fn verdict(workers: Workers) -> (Phase, &'static str, String) {
        let state =
            workers.judge(State::ready("fine"), (jiff::Timestamp::now(), Instant::now() + UNSERVED_FOR));
        (state.phase, state.reason, state.message)
    }

    #[test]
    fn a_fault_of_every_pod_ends_readiness_and_one_of_some_is_a_warning() {
        let (sound, calm) = (pod("sound", "packers", 70), &Vitals::default());
        assert_eq!(judge(Some(std::slice::from_ref(&sound)), calm).2, "fine");
        for (faulty, reason) in
            [(pod("bare", "", 70), "NoSidecar"), (pod("misspelt", "pakcers", 70), "NotAssigned")]
        {
            let (phase, found, cause) = judge(Some(std::slice::from_ref(&faulty)), calm);
            assert_eq!((phase, found), (Phase::Stalled, reason));
            assert_eq!(
                judge(Some(&[sound.clone(), faulty]), calm),
                (Phase::Ready, "InForce", format!("fine; warning: {cause}"))
            );
        }
        assert!(judge(Some(&[sound, pod("early", "packers", 30)]), calm).2.contains("restart early,"));
    }

    #[test]
    fn an_app_that_does_not_listen_is_first_slow_and_then_wrong() {
        let phase_after = |seconds| {
            let mut vitals = Vitals::default();
            vitals.troubles.push(SidecarTrouble {
                pod: "deaf".into(),
                cause: "nothing listens".into(),
                seconds,
            });
            judge(Some(&[pod("deaf", "packers", 70)]), &vitals).0
        };
        assert_eq!([5, 20, 400].map(phase_after), [Phase::Ready, Phase::Reconciling, Phase::Stalled]);
    }

    #[test]
    fn work_that_nobody_takes_ends_readiness_unless_the_group_is_meant_to_have_no_pods() {
        let mut vitals = Vitals::default();
        vitals.unserved_since = Some(Instant::now());
        let reasons = [None, Some(&[pod("sound", "packers", 70)][..]), Some(&[][..])]
            .map(|pods| judge(pods, &vitals).1);
        assert_eq!(reasons, [NOT_CONSUMING; 3]);
        assert_eq!(verdict(Workers { are_stopped: true, ..workers(Some(&[]), &vitals) }).1, "InForce");
    }

    #[test]
    fn a_sidecar_of_a_pod_that_runs_elsewhere_is_heard() {
        let mut vitals = Vitals::default();
        vitals.troubles.push(SidecarTrouble {
            pod: "deaf".into(),
            cause: "nothing listens".into(),
            seconds: 20,
        });
        assert_eq!(judge(None, &vitals).2, "fine; warning: the pod deaf takes no messages: nothing listens");
        vitals.unserved_since = Some(Instant::now());
        assert_eq!(judge(None, &vitals).2, "the pod deaf takes no messages: nothing listens");
    }

    #[test]
    fn a_new_operator_calls_no_idle_group_ready_before_it_has_looked() {
        let unknown = Vitals::default();
        let served = unknown.after(Default::default(), Instant::now());
        let reasons =
            [&unknown, &served].map(|vitals| verdict(Workers { were_idle: true, ..workers(None, vitals) }).1);
        assert_eq!(reasons, [NOT_CONSUMING, "InForce"]);
    }

    fn kafka_verdict(mut pod: Pod, vitals: &Vitals, after: Duration) -> State {
        pod.annotations_mut().insert(names::KAFKA_ANNOTATION.into(), "true".into());
        let pods = [pod];
        let pulling = Workers { timeout: None, ..workers(Some(&pods[..]), vitals) };
        pulling.judge(State::ready("fine"), (jiff::Timestamp::now(), Instant::now() + after))
    }

    #[test]
    fn kafkas_consumers_are_given_time_to_rebalance() {
        let (sound, mut vitals) = (pod("sound", "packers", 30), Vitals::default());
        vitals.unserved_since = Some(Instant::now());
        assert_eq!(kafka_verdict(sound.clone(), &vitals, UNSERVED_FOR).reason, "InForce");
        let stuck = kafka_verdict(sound, &vitals, UNCOMMITTED_FOR);
        assert!(stuck.reason == NOT_CONSUMING && stuck.message.contains("kafkaGroup"), "{}", stuck.message);
    }

    #[test]
    fn a_pod_that_asks_for_kafka_and_has_no_sidecar_is_named() {
        let bare = kafka_verdict(pod("bare", "", 30), &Vitals::default(), Duration::ZERO);
        assert!(bare.reason == "NoSidecar" && bare.message.contains(names::INJECT_LABEL), "{}", bare.message);
    }
}

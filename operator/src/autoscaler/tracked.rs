//! Bringing one workload to the replicas that its groups need.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use kube::runtime::events::EventType;
use millrace_api::Name;
use tokio::time::timeout;

use super::{Group, LOOK_EVERY, Outlook, STEP_WITHIN, Scale, Workload, need::Need, plan};
use crate::{context::Context, state::State};

/// How soon a change that others have made to a workload's replicas is noticed.
const READ_EVERY: Duration = Duration::from_secs(5);
/// Longer than an election, which is not worth a condition.
const REPORT_SILENCE_AFTER: Duration = Duration::from_secs(8);
/// For the workload's controller to see the pods' new ranks.
const RANKS_SEEN_WITHIN: Duration = Duration::from_millis(200);

/// What is remembered of a workload.
pub struct Tracked {
    first_seen: Instant,
    read: Option<(Instant, Result<Scale, State>)>,
    last_step: Option<String>,
    /// It is the user's own.
    pub foreign: bool,
}

impl Tracked {
    pub fn new() -> Self {
        Self { first_seen: Instant::now(), read: None, last_step: None, foreign: false }
    }

    /// `rival` names another autoscaler of the workload, to which it is left.
    pub(super) async fn step(
        &mut self,
        context: &Context,
        workload: &Workload,
        groups: &[(&Name, &Group)],
        rival: Option<String>,
    ) -> Vec<(Name, Outlook)> {
        let scaled = timeout(STEP_WITHIN, self.scale(context, workload, groups, rival.is_none())).await;
        let scaled = scaled
            .unwrap_or_else(|_| Err(State::waiting("KubernetesError", "the API server does not answer")));
        let outlook = |group: &Group| {
            let trouble = match (&scaled, &rival) {
                (Err(state), _) => Some(state.clone()),
                (_, Some(rival)) => Some(State::stalled(
                    "ScalerConflict",
                    format!(
                        "the HorizontalPodAutoscaler {rival} also scales {workload}, so the operator leaves the replicas alone: \
                         delete it, or point it at the ConsumerGroup and remove spec.scaling"
                    ),
                )),
                (Ok(scale), None) => (group.heard.elapsed() > REPORT_SILENCE_AFTER).then(|| {
                    let cause = "the brokers cannot be heard, or a partition has no leader";
                    State::waiting("DemandUnknown", format!("the replicas hold at {}: {cause}", scale.wanted))
                }),
            };
            Outlook {
                generation: group.owner.generation,
                scale: scaled.clone().ok(),
                last_step: self.last_step.clone(),
                trouble,
            }
        };
        groups.iter().map(|(name, group)| (Name::clone(name), outlook(group))).collect()
    }

    async fn scale(
        &mut self,
        context: &Context,
        workload: &Workload,
        groups: &[(&Name, &Group)],
        alone: bool,
    ) -> Result<Scale, State> {
        let requests: Vec<_> = groups.iter().filter_map(|(_, group)| group.request.clone()).collect();
        let first_seen = self.first_seen;
        let plan = |scale: &Scale| {
            plan::replicas(&requests, scale.wanted, first_seen, Instant::now()).filter(|_| alone)
        };
        match &self.read {
            Some((at, Ok(scale)))
                if at.elapsed() < READ_EVERY && scale.wanted == scale.present && plan(scale).is_none() =>
            {
                return Ok(scale.clone());
            }
            Some((at, Err(state))) if at.elapsed() < LOOK_EVERY => return Err(state.clone()),
            _ => {}
        }
        let act = async {
            let scale = workload.scale(context).await?;
            // A Deployment that merely has the group's name is not the group's.
            let is_ours = |(name, _): &(&Name, _)| {
                scale.selector.as_deref() == Some(&crate::desired::workers::selector(&name.name))
            };
            let Some(Need { pods, why }) =
                plan(&scale).filter(|_| self.foreign || groups.iter().any(is_ours))
            else {
                return Ok(scale);
            };
            let holders = groups.iter().flat_map(|(_, group)| &group.holders).fold(
                BTreeMap::new(),
                |mut all, (holder, count)| {
                    *all.entry(*holder).or_default() += count;
                    all
                },
            );
            if let Some(selector) = scale.selector.as_deref().filter(|_| (1..scale.wanted).contains(&pods))
                && workload.rank_pods(context, selector, &holders).await?
            {
                tokio::time::sleep(RANKS_SEEN_WITHIN).await;
            }
            workload.set_scale(context, pods).await?;
            let (reason, step) = (
                if pods > scale.wanted { "ScaledUp" } else { "ScaledDown" },
                format!("from {} to {pods}: {why}", scale.wanted),
            );
            for (_, group) in groups {
                context.record(&group.owner, EventType::Normal, reason, format!("{workload} {step}")).await;
            }
            self.last_step = Some(step);
            Ok(Scale { wanted: pods, ..scale })
        };
        let outcome = act.await.map_err(|error| workload.explain(error));
        self.read.insert((Instant::now(), outcome)).1.clone()
    }
}

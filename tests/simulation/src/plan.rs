//! What a seed decides before its run begins.
//!
//! Each run has only some of the scenarios and of the faults. A bug that needs one fault three times in a row, or the
//! absence of another, is then found much sooner than if every run had all.

use std::time::Duration;

use fastrand::Rng;
use millrace_api::Format;
use millrace_probes::Bug;

use crate::{conditions::Conditions, faults::Fault, scenarios::Scenario};

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub conditions: Conditions,
    pub faults: Vec<Fault>,
    pub scenarios: Vec<Scenario>,
}

impl Plan {
    /// A `planted` bug gets the scenario and the faults that it needs, so that a few seeds are enough.
    pub fn new(seed: u64, seconds: u64, planted: Option<Bug>) -> Self {
        let random = &mut Rng::with_seed(seed);
        let mut conditions = Conditions::draw(random, Duration::from_secs(seconds));
        let (faults, scenarios) = (random.usize(4..=12), random.usize(1..=3));
        let scenarios = random.choose_multiple(Scenario::ALL, scenarios);
        if scenarios.iter().any(|scenario| scenario.needs_newest_format()) {
            conditions.format = Format::NEWEST;
        }
        // A time that steps ahead ends deduplication windows early, and format 1 has no protection against one.
        let clocks_may_jump = conditions.format > Format::V1 && !scenarios.contains(&Scenario::Deduplication);
        let is_possible = |fault: &Fault| clocks_may_jump || !fault.moves_clocks();
        let plan = Self {
            seed,
            conditions,
            faults: random.choose_multiple(Fault::ALL.into_iter().filter(is_possible), faults),
            scenarios,
        };
        match planted {
            None => plan,
            Some(bug) => plan.aimed_at(bug, seconds),
        }
    }

    fn aimed_at(self, bug: Bug, seconds: u64) -> Self {
        let (scenario, faults): (_, &[_]) = match bug {
            Bug::EarlyLease => (Scenario::Queue, &[Fault::Isolate, Fault::PowerLoss]),
            Bug::UnsyncedLog => (Scenario::Handoffs, &[Fault::PowerLossEverywhere]),
            Bug::EarlyPurge => (Scenario::Bulk, &[Fault::Crash]),
            Bug::HollowSnapshot => (Scenario::Entities, &[Fault::WipedVolume]),
            Bug::ForgottenProducers => (Scenario::Stream, &[Fault::Crash, Fault::OneWayPartition]),
            Bug::OpenGates => (Scenario::Stream, &[Fault::Delay]),
            Bug::UnorderedDelays => (Scenario::Delays, &[Fault::Delay]),
            Bug::OpenBeforeClose => (Scenario::Handoffs, &[Fault::Delay, Fault::OneWayPartition]),
            Bug::PositionsLast => (Scenario::Backups, &[Fault::Delay]),
            Bug::TrustedWallClock => (Scenario::Queue, &[Fault::ClockJump]),
            Bug::UncountedFilterEdit | Bug::NoFormatGate | Bug::UnaskedFormat => {
                (Scenario::FilterEdits, &[Fault::Delay])
            }
        };
        let conditions = Conditions {
            format: if matches!(bug, Bug::UnaskedFormat | Bug::NoFormatGate) {
                Format::V1
            } else {
                Format::NEWEST
            },
            flush_bytes: if bug == Bug::EarlyPurge { 64 << 20 } else { 8 << 10 },
            sync_time: Duration::from_millis(if bug == Bug::UnsyncedLog { 200 } else { 1 }),
            fault_every: Duration::from_millis(if bug == Bug::EarlyPurge { 8000 } else { 1000 }),
            longest_fault: Duration::from_secs(5),
            slowness: 2,
            duration: Duration::from_secs(seconds),
            ..self.conditions
        };
        Self { conditions, faults: faults.to_vec(), scenarios: vec![scenario], ..self }
    }

    /// Whether most brokers' time keeps to the simulation's. A broker begins with its machine's clock, so jumps of
    /// single clocks can reach a majority if brokers start meanwhile.
    pub fn has_steady_clocks(&self) -> bool {
        let has = |fault| self.faults.contains(&fault);
        let starts_brokers = self.faults.iter().any(|fault| fault.starts_a_broker());
        !(has(Fault::ClockJumpEverywhere) || (has(Fault::ClockJump) && starts_brokers))
    }
}

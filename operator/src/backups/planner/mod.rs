//! The next step for a plan, and its status.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use millrace_crds::{
    BackupPlanSpec, BackupPlanStatus, BackupStatus, RestoreState, RestoreStatus, RunOutcome, RunStatus,
    RunTask,
};

use super::{
    Run,
    progress::{PlanJob, Progress, Report},
};
use crate::state::{State, WAITING_FOR_BROKERS};

const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// Long enough for a new node to come and pull the image.
const GIVE_UP_STARTING_AFTER: Duration = Duration::from_secs(600);
/// Jobs that have ended stay for their logs.
const ENDED_JOBS_KEPT: usize = 3;

/// A plan and all that its next step depends on.
pub struct Plan<'a> {
    pub spec: &'a BackupPlanSpec,
    pub generation: i64,
    /// In the order of their numbers.
    pub jobs: &'a [PlanJob],
    pub brokers: Brokers,
    /// Whether the chart has `restore.hold`, and no plan's status shows a complete restore.
    pub is_held: bool,
    pub now: Timestamp,
}

/// How much of the default pool is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brokers {
    Down,
    /// Enough for a backup, which matters most when the pool is in trouble.
    Degraded,
    Ready,
}

#[derive(Debug)]
pub struct Decision {
    pub status: BackupPlanStatus,
    pub state: State,
    /// The names of the Jobs to delete before another starts.
    pub remove: Vec<String>,
    pub start: Option<Run>,
    /// The reason and the note of an Event for each Job that has just succeeded.
    pub successes: Vec<(&'static str, String)>,
}

impl Plan<'_> {
    pub fn decide(&self, mut status: BackupPlanStatus) -> Decision {
        let (mut remove, mut successes, mut active) = (self.old_jobs(), Vec::new(), None);
        for job in self.jobs {
            let is_recorded = status.last_run.as_ref().is_some_and(|last| job.run.number <= last.number);
            match &job.progress {
                Progress::Ended(..) if is_recorded => {}
                Progress::Ended(at, outcome) => successes.extend(record(&mut status, job, *at, outcome)),
                // It was given up, and its deletion has not gone through.
                _ if is_recorded => remove.push(job.name.clone()),
                Progress::Starting(obstacle) if self.gives_up(job, obstacle.is_some()) => {
                    let cause = obstacle.as_deref().unwrap_or("its pod did not come up in time");
                    record(&mut status, job, self.now, &Err(format!("it could not start: {cause}")));
                    remove.push(job.name.clone());
                }
                _ => active = Some(job),
            }
        }

        let asked = self.spec.restore.as_ref().map(|restore| restore.id.clone());
        let next = Run {
            number: status.last_run.as_ref().map_or(0, |last| last.number) + 1,
            generation: self.generation,
            restore: asked.filter(|id| status.restored() != Some(id.as_str())),
        };
        // A run of an earlier spec says nothing about this one, so it delays no Job.
        let previous = status
            .last_run
            .clone()
            .filter(|last| last.generation == self.generation && last.task == next.task());
        let blocker = self.blocker(&next, &status);
        let is_due = previous.as_ref().is_none_or(|last| self.is_due(last, status.failures.unwrap_or(0)));
        let start = (active.is_none() && blocker.is_none() && is_due).then(|| next.clone());

        let failure = previous.as_ref().filter(|last| last.outcome == RunOutcome::Failed).map(failed);
        if let Some(id) = &next.restore {
            let state = match active {
                Some(job) if job.run.restore == next.restore => RestoreState::Running,
                _ if failure.is_some() => RestoreState::Failed,
                _ => RestoreState::Pending,
            };
            status.restore = Some(RestoreStatus { id: id.clone(), state, backup: None });
        } else if status.restored().is_none() {
            status.restore = None;
        }
        let state = active.and_then(not_starting).or(failure).or(blocker).unwrap_or_else(|| {
            match (&next.restore, &previous) {
                (Some(_), _) => State::waiting("Restoring", "backups begin once the restore is complete"),
                (None, None) => State::waiting("BackingUp", "the first backup with this spec is being taken"),
                (None, Some(last)) => State::ready(format!("the Job {} took the last backup", last.job)),
            }
        });
        Decision { status, state, remove, start, successes }
    }

    fn old_jobs(&self) -> Vec<String> {
        let ended = self.jobs.iter().rev().filter(|job| matches!(job.progress, Progress::Ended(..)));
        ended.skip(ENDED_JOBS_KEPT).map(|job| job.name.clone()).collect()
    }

    /// A new spec may remove the obstacle, so it does not wait for a Job that has met one.
    fn gives_up(&self, job: &PlanJob, has_obstacle: bool) -> bool {
        (has_obstacle && job.run.generation != self.generation)
            || self.since(job.created) >= GIVE_UP_STARTING_AFTER
    }

    /// What keeps `next` from starting, whether or not it is due.
    fn blocker(&self, next: &Run, status: &BackupPlanStatus) -> Option<State> {
        match (next.task(), self.brokers) {
            (RunTask::Backup, _) if self.is_held && status.restored().is_none() => Some(State::waiting(
                "WaitingForRestore",
                "the chart has restore.hold, and a backup of the empty installation would become the latest: \
                 give a plan a `restore`, or turn restore.hold off",
            )),
            (RunTask::Backup, Brokers::Down) => Some(State::waiting(
                WAITING_FOR_BROKERS,
                "no broker of the BrokerPool default is ready; the first Topic brings that pool up",
            )),
            (RunTask::Restore, Brokers::Down | Brokers::Degraded) => Some(State::waiting(
                "WaitingForPool",
                "the restore begins once the BrokerPool default is Ready",
            )),
            _ => None,
        }
    }

    fn is_due(&self, last: &RunStatus, failures: u32) -> bool {
        match last.outcome {
            RunOutcome::Succeeded => self.since(last.start_time.0) >= self.spec.interval(),
            RunOutcome::Failed => {
                let pause = FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
                self.since(last.end_time.0) >= pause.min(LONGEST_RETRY).min(self.spec.interval())
            }
        }
    }

    fn since(&self, time: Timestamp) -> Duration {
        self.now.duration_since(time).try_into().unwrap_or_default()
    }
}

/// Notes the end of `job` in `status`. Gives an Event's reason and note if the Job succeeded.
fn record(
    status: &mut BackupPlanStatus,
    job: &PlanJob,
    at: Timestamp,
    outcome: &Result<Report, String>,
) -> Option<(&'static str, String)> {
    status.failures = Some(if outcome.is_ok() { 0 } else { status.failures.unwrap_or(0).saturating_add(1) });
    status.last_run = Some(RunStatus {
        job: job.name.clone(),
        number: job.run.number,
        generation: job.run.generation,
        task: job.run.task(),
        outcome: if outcome.is_ok() { RunOutcome::Succeeded } else { RunOutcome::Failed },
        error: outcome.as_ref().err().cloned(),
        start_time: Time(job.created),
        end_time: Time(at),
    });
    let report = outcome.as_ref().ok()?;
    let backup =
        report.backup.as_ref().map_or_else(|| "a backup".to_owned(), |id| format!("the backup {id}"));
    if let Some(id) = &job.run.restore {
        let state = RestoreState::Complete;
        status.restore = Some(RestoreStatus { id: id.clone(), state, backup: report.backup.clone() });
        return Some(("Restored", format!("the Job {} restored {backup}", job.name)));
    }
    status.last_backup = Some(BackupStatus {
        id: report.backup.clone(),
        time: Time(report.time.unwrap_or(job.created)),
        topics: report.topics,
        bytes: report.bytes,
        new_bytes: report.new_bytes,
    });
    Some(("BackedUp", format!("the Job {} took {backup}", job.name)))
}

fn failed(last: &RunStatus) -> State {
    let reason = match last.task {
        RunTask::Backup => "BackupFailed",
        RunTask::Restore => "RestoreFailed",
    };
    let cause = last.error.as_deref().unwrap_or_default();
    State::stalled(reason, format!("the Job {} failed, and will be tried again: {cause}", last.job))
}

/// Not `Stalled`, since Git may apply a missing Secret a moment after the plan.
fn not_starting(job: &PlanJob) -> Option<State> {
    let Progress::Starting(Some(obstacle)) = &job.progress else { return None };
    Some(State::waiting("JobNotStarting", format!("the Job {} does not start: {obstacle}", job.name)))
}

#[cfg(test)]
mod tests;

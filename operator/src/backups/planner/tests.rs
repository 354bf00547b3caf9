use serde_json::{Value, json};

use super::*;

/// A plan in a Kubernetes that does what each decision says.
struct World {
    spec: BackupPlanSpec,
    generation: i64,
    status: BackupPlanStatus,
    jobs: Vec<PlanJob>,
    brokers: Brokers,
    is_held: bool,
    second: i64,
}

impl World {
    fn new(spec: Value) -> Self {
        Self {
            spec: parse(spec),
            generation: 1,
            status: BackupPlanStatus::default(),
            jobs: Vec::new(),
            brokers: Brokers::Ready,
            is_held: false,
            second: 0,
        }
    }

    fn edit(&mut self, spec: Value) {
        self.spec = parse(spec);
        self.generation += 1;
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.second).unwrap()
    }

    fn reconcile(&mut self) -> Decision {
        let plan = Plan {
            spec: &self.spec,
            generation: self.generation,
            jobs: &self.jobs,
            brokers: self.brokers,
            is_held: self.is_held,
            now: self.now(),
        };
        let decision = plan.decide(self.status.clone());
        self.status = decision.status.clone();
        self.jobs.retain(|job| !decision.remove.contains(&job.name));
        if let Some(run) = decision.start.clone() {
            let (name, created) = (format!("job-{}", run.number), self.now());
            self.jobs.push(PlanJob { name, run, created, progress: Progress::Starting(None) });
        }
        decision
    }

    /// The task that a reconcile starts, and the reason that it gives.
    fn step(&mut self) -> (Option<RunTask>, &'static str) {
        let decision = self.reconcile();
        (decision.start.map(|run| run.task()), decision.state.reason)
    }

    fn seconds_until_a_start(&mut self) -> i64 {
        let from = self.second;
        while self.reconcile().start.is_none() {
            self.second += 1;
            assert!(self.second < from + 7200, "no Job starts");
        }
        self.second - from
    }

    fn advance(&mut self, progress: Progress) {
        self.jobs.last_mut().unwrap().progress = progress;
    }

    fn succeed(&mut self) {
        let report = Report { backup: Some("b1".into()), bytes: Some(123), ..Report::default() };
        self.advance(Progress::Ended(self.now(), Ok(report)));
    }

    fn fail(&mut self) {
        self.advance(Progress::Ended(self.now(), Err("the store refuses".into())));
    }

    fn restore_state(&self) -> Option<RestoreState> {
        self.status.restore.as_ref().map(|restore| restore.state)
    }
}

fn parse(mut spec: Value) -> BackupPlanSpec {
    spec["to"] = json!({"url": "s3://backups"});
    serde_json::from_value(spec).unwrap()
}

const BACKUP: Option<RunTask> = Some(RunTask::Backup);
const RESTORE: Option<RunTask> = Some(RunTask::Restore);

#[test]
fn a_plan_backs_up_at_once_and_then_an_interval_after_each_start() {
    let mut world = World::new(json!({"every": "1m"}));
    assert_eq!(world.step(), (BACKUP, "BackingUp"));
    world.second = 15;
    world.succeed();
    let decision = world.reconcile();
    assert_eq!(decision.successes, [("BackedUp", "the Job job-1 took the backup b1".to_owned())]);
    assert_eq!(decision.status.last_backup.unwrap().bytes, Some(123));
    assert!(world.reconcile().successes.is_empty());
    assert_eq!(world.seconds_until_a_start(), 45);
    assert_eq!(world.step(), (None, "InForce"));
}

#[test]
fn no_job_starts_beside_one_that_runs() {
    let mut world = World::new(json!({}));
    world.reconcile();
    world.advance(Progress::Running);
    world.second = 7200;
    world.edit(json!({"restore": {"id": "a"}}));
    assert_eq!(world.step(), (None, "Restoring"));
    world.succeed();
    assert_eq!(world.step(), (RESTORE, "Restoring"));
}

#[test]
fn a_status_that_was_not_written_starts_no_job_twice() {
    let mut world = World::new(json!({}));
    world.reconcile();
    world.succeed();
    world.seconds_until_a_start();
    let written = std::mem::take(&mut world.status);
    assert_eq!(world.step(), (None, "InForce"));
    assert_eq!(world.status, written);
}

#[test]
fn old_jobs_go_and_the_status_outlives_them_all() {
    let mut world = World::new(json!({"every": "10s"}));
    for _ in 0..5 {
        world.seconds_until_a_start();
        world.succeed();
    }
    world.reconcile();
    assert_eq!(Vec::from_iter(world.jobs.iter().map(|job| job.run.number)), [3, 4, 5]);
    world.jobs.clear();
    assert_eq!(world.seconds_until_a_start(), 10);
    assert_eq!(world.jobs[0].run.number, 6);
}

#[test]
fn failures_back_off_up_to_a_bound_and_a_new_spec_is_tried_at_once() {
    let mut world = World::new(json!({}));
    world.reconcile();
    let pauses = [(); 7].map(|()| {
        world.fail();
        world.seconds_until_a_start()
    });
    assert_eq!(pauses, [10, 20, 40, 80, 160, 300, 300]);
    world.fail();
    let state = world.reconcile().state;
    assert!(state.reason == "BackupFailed" && state.message.ends_with("the store refuses"), "{state:?}");
    assert_eq!(world.status.failures, Some(8));

    world.edit(json!({"keep": "7d"}));
    assert_eq!(world.step(), (BACKUP, "BackingUp"));
    world.succeed();
    assert_eq!((world.step(), world.status.failures), ((None, "InForce"), Some(0)));
}

#[test]
fn a_job_that_cannot_start_is_given_up_in_time_or_for_a_new_spec() {
    let mut world = World::new(json!({}));
    world.reconcile();
    world.advance(Progress::Starting(Some("no such Secret".into())));
    assert_eq!(world.step(), (None, "JobNotStarting"));
    assert_eq!(world.seconds_until_a_start(), 610);
    assert_eq!(world.status.last_run.clone().unwrap().error.unwrap(), "it could not start: no such Secret");

    world.advance(Progress::Starting(Some("no such Secret".into())));
    world.edit(json!({"keep": "7d"}));
    assert_eq!(world.step(), (BACKUP, "BackingUp"));
    assert_eq!(Vec::from_iter(world.jobs.iter().map(|job| job.run.number)), [3]);
}

#[test]
fn a_restore_waits_for_the_pool_and_backups_wait_for_the_restore() {
    let mut world = World::new(json!({"restore": {"id": "a"}}));
    (world.brokers, world.is_held) = (Brokers::Degraded, true);
    assert_eq!(
        (world.step(), world.restore_state()),
        ((None, "WaitingForPool"), Some(RestoreState::Pending))
    );
    world.brokers = Brokers::Ready;
    assert_eq!(world.step(), (RESTORE, "Restoring"));
    world.fail();
    assert_eq!((world.step(), world.restore_state()), ((None, "RestoreFailed"), Some(RestoreState::Failed)));
    world.second += 10;
    assert_eq!(world.step().0, RESTORE);
    assert_eq!((world.step().0, world.restore_state()), (None, Some(RestoreState::Running)));
    world.succeed();
    assert_eq!(world.step(), (BACKUP, "BackingUp"));
    assert_eq!(world.status.restored(), Some("a"));
}

#[test]
fn a_restore_is_done_once_for_each_id() {
    let mut world = World::new(json!({"restore": {"id": "a"}}));
    world.reconcile();
    for (spec, task) in [
        (json!({"restore": {"id": "a", "backup": "b0"}}), BACKUP),
        (json!({}), BACKUP),
        (json!({"restore": {"id": "a"}}), BACKUP),
        (json!({"restore": {"id": "b"}}), RESTORE),
    ] {
        world.succeed();
        world.edit(spec);
        assert_eq!(world.step().0, task);
    }
}

#[test]
fn an_installation_that_is_held_or_down_is_not_backed_up_and_a_degraded_one_is() {
    let mut world = World::new(json!({}));
    world.is_held = true;
    assert_eq!(world.step(), (None, "WaitingForRestore"));
    (world.brokers, world.is_held) = (Brokers::Down, false);
    assert_eq!(world.step(), (None, "WaitingForBrokers"));
    world.brokers = Brokers::Degraded;
    assert_eq!(world.step(), (BACKUP, "BackingUp"));
}

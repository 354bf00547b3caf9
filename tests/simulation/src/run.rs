//! One seed, from the founding of the cluster to the last check.

use std::{
    cell::RefCell,
    panic,
    rc::Rc,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use fastrand::Rng;
use futures::future::join_all;
use mad_turmoil::time::SimClocksGuard;
use millrace_probes::RarePath;
use millrace_workload::Wrong;
use rand::{SeedableRng, rngs::StdRng};
use tokio::{task::spawn_local, time::timeout};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::{
    filter::Targets,
    fmt::{self, format::Writer},
    prelude::*,
    registry,
};

use crate::{
    cluster::{CLIENTS, Cluster},
    faults,
    machine::SEEDS,
    network,
    outcome::Outcome,
    plan::Plan,
    replicas,
    scenarios::{self, Context},
};

/// Each host runs for this long in its turn, so a message takes at least about as long.
const TICK: Duration = Duration::from_millis(4);
/// The limit in simulated time on each wait for progress, such as brokers becoming ready or a scenario finishing.
const PATIENCE: Duration = Duration::from_secs(240);
/// The real time in which simulated time must advance. It catches a task that never yields. A whole seed has no such
/// limit, since it may run at a low priority on a busy machine.
const WATCHDOG: Duration = Duration::from_secs(300);

static HAS_ADVANCED: AtomicBool = AtomicBool::new(true);

pub fn run(plan: Plan) -> Outcome {
    // Report any panic as a crash, since Tokio would otherwise catch a task's panic and carry on.
    panic::set_hook(Box::new(|panic| Outcome::crashed(panic.to_string()).print_and_exit()));
    thread::spawn(|| {
        while HAS_ADVANCED.swap(false, Ordering::Relaxed) {
            thread::sleep(WATCHDOG);
        }
        Outcome::crashed("simulated time stands still: some task may be spinning".into()).print_and_exit()
    });
    mad_turmoil::rand::set_rng(StdRng::seed_from_u64(plan.seed));
    fastrand::seed(plan.seed);
    let _clocks = SimClocksGuard::init();
    install_log();
    tracing::info!("{plan:?}");

    let mut simulation = turmoil::Builder::new()
        .rng_seed(plan.seed)
        .epoch(std::time::UNIX_EPOCH)
        .simulation_duration(Duration::MAX)
        .tick_duration(TICK)
        .min_message_latency(Duration::ZERO)
        .max_message_latency(network::USUAL_LATENCY)
        // turmoil never frees the port of a connection that was refused.
        .ephemeral_ports(8000..=u16::MAX)
        .tcp_capacity(1 << 16)
        .enable_random_order()
        .build();
    let (cluster, outcome) =
        (Cluster::new(plan.conditions, &mut simulation), Rc::<RefCell<Outcome>>::default());
    let (driven, written) = (cluster.clone(), outcome.clone());
    simulation.client(CLIENTS, async move {
        if let Err(awaited) = drive(&plan, &driven, &written).await {
            written.borrow_mut().find([(Wrong::Stuck, awaited)]);
        }
        Ok(())
    });
    while !simulation.step().unwrap() {
        HAS_ADVANCED.store(true, Ordering::Relaxed);
        cluster.carry_out_orders(&mut simulation);
    }

    let mut outcome = outcome.take();
    outcome.seconds = simulation.elapsed().as_secs();
    outcome.digest(&simulation.elapsed().as_millis().to_le_bytes());
    outcome.rare_paths = RarePath::ALL.iter().map(|path| (path.name().into(), path.count())).collect();
    // The process is about to end, and dropping the hosts would only take time.
    std::mem::forget(simulation);
    outcome
}

/// Runs the scenarios and the faults, and then the final checks. On a timeout, the error says what was awaited.
async fn drive(plan: &Plan, cluster: &Rc<Cluster>, outcome: &RefCell<Outcome>) -> Result<(), String> {
    let (mut random, calm) = (Rng::with_seed(!plan.seed), CancellationToken::new());
    let await_ready =
        async || timeout(PATIENCE, cluster.ready()).await.map_err(|_| cluster.describe_unready());
    await_ready().await?;
    let mut scenarios = Vec::new();
    for scenario in &plan.scenarios {
        let context = Context {
            random: random.fork(),
            calm: calm.clone(),
            slowness: plan.conditions.slowness,
            steady_clocks: plan.has_steady_clocks(),
        };
        scenarios.push((scenario, spawn_local(scenario.run(context))));
    }

    let struck = timeout(
        plan.conditions.duration + 2 * plan.conditions.longest_fault + PATIENCE,
        faults::strike_at_random(cluster, &plan.faults, random.fork()),
    )
    .await;
    outcome.borrow_mut().faults = struck.map_err(|_| "a fault did not end")?;
    tracing::info!("the faults have ended");
    await_ready().await?;
    calm.cancel();

    let finish = async |(scenario, task)| {
        timeout(PATIENCE, task).await.map_err(|_| format!("{scenario:?} did not finish"))
    };
    for report in join_all(scenarios.into_iter().map(finish)).await {
        let (report, mut outcome) = (report?.expect("a panic ends the process"), outcome.borrow_mut());
        outcome.messages += report.messages as u64;
        outcome.digest(report.seen.as_bytes());
        outcome.find(report.findings);
    }
    let client = network::client(SEEDS[0]).await;
    timeout(PATIENCE, scenarios::publish_everywhere(&client))
        .await
        .map_err(|_| "a topic takes no messages")?;
    let divergence = replicas::await_agreement(cluster, &client).await;
    let mut outcome = outcome.borrow_mut();
    outcome.find(divergence);
    replicas::keys(cluster).for_each(|key| outcome.digest(&key));
    Ok(())
}

/// Logs what `MILLRACE_LOG` asks for, each line with the simulated time and the host.
///
/// Logging must not change the run. `EnvFilter` would: it makes hash maps, which shifts the seeds of all later ones.
fn install_log() {
    const LIBRARIES: &str = "turmoil=off,turmoil::sim=info,openraft=off,h2=off,hyper=off,tonic=off,tower=off";
    let Ok(wanted) = std::env::var("MILLRACE_LOG") else { return };
    let filter: Targets =
        format!("{LIBRARIES},{wanted}").parse().expect("MILLRACE_LOG is like info or info,openraft=debug");
    let time: fn(&mut Writer<'_>) -> _ =
        |to| write!(to, "{:9.3}", turmoil::sim_elapsed().unwrap_or_default().as_secs_f64());
    registry()
        .with(fmt::layer().with_timer(time).with_ansi(false).with_writer(std::io::stderr))
        .with(filter)
        .init();
}

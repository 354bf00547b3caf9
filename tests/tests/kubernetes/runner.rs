//! Naming the scenarios that share a test's cluster.

use std::{panic::AssertUnwindSafe, time::Instant};

use futures::{FutureExt, future::LocalBoxFuture};

/// Wraps the call of a scenario in [`run`], with the text of the call as its name.
macro_rules! scenario {
    ($call:expr) => {
        $crate::runner::run(stringify!($call), Box::pin($call))
    };
}
pub(crate) use scenario;

/// Prints the scenario's name as it begins and ends. Several run at once, so a failure names its own.
pub async fn run<T>(name: &str, steps: LocalBoxFuture<'_, T>) -> T {
    eprintln!("scenario begins: {name}");
    let start = Instant::now();
    // The panic's own message has been printed by the time that it is caught.
    let outcome = AssertUnwindSafe(steps).catch_unwind().await;
    let Ok(result) = outcome else { panic!("scenario failed: {name}") };
    eprintln!("scenario passed in {:.0?}: {name}", start.elapsed());
    result
}

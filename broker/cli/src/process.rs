//! What a long-running command needs from its process: signals and a port.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

const WIND_DOWN_WITHIN: Duration = Duration::from_secs(3);
/// The connections that may wait to be accepted; the kernel may allow fewer. Tokio's 128 overflow when many clients
/// come at once, and those then wait for a second or are reset. With more, a probe could time out behind silent ones.
const BACKLOG: i32 = 2048;
const DEFAULT_MEMORY: u64 = 1 << 30;
const CGROUP_LIMITS: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

/// Cancelled by SIGTERM or Ctrl-C. A second Ctrl-C ends the process at once.
pub fn stop_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let cancel = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(cancel);
        interrupt.recv().await;
        crate::native::exit(130);
    });
    Ok(stop)
}

/// Lets `work` go on for a few seconds after `stop`, since leases that it left behind would cost their
/// messages an attempt. `None` if that was not enough, as when no broker answers.
pub async fn wind_down<T>(stop: &CancellationToken, work: impl Future<Output = T>) -> Option<T> {
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(WIND_DOWN_WITHIN).await;
    };
    tokio::select! {
        outcome = work => Some(outcome),
        () = overdue => None,
    }
}

/// The usual soft limit of 1,024 would bound the connections long before memory does.
pub fn allow_more_files() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

pub async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    let listening = async {
        let listener = TcpListener::bind(address).await?;
        rustix::net::listen(&listener, BACKLOG)?;
        io::Result::Ok(listener)
    };
    listening.await.with_context(|| format!("cannot listen on {address}"))
}

pub fn split_address(address: &str) -> Result<(&str, u16), &'static str> {
    let parts = address.trim().rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/'));
    parts.and_then(|(host, port)| Some((host, port.parse().ok()?))).ok_or("write it as host:port")
}

pub fn is_loopback(address: std::net::SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// What a broker or a sidecar keeps within, unless it is told.
pub fn default_memory() -> u64 {
    let limits =
        CGROUP_LIMITS.iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    limits.fold(DEFAULT_MEMORY, u64::min)
}

/// Scripts that ask for port 0 read the port from this line.
pub fn announce(scheme: &str, listener: &TcpListener) -> io::Result<()> {
    let _ = writeln!(io::stdout(), "listening on {scheme}://{}", listener.local_addr()?);
    Ok(())
}

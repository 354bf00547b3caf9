//! Child processes, which end when their handle is dropped.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempPath};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::PATIENCE;

const LOG_LINES_ON_FAILURE: usize = 40;

/// The folder of the workspace's binaries.
pub fn binaries() -> PathBuf {
    let this = std::env::current_exe().unwrap();
    let folder = this.ancestors().skip(1).take(2).find(|folder| folder.join("millrace").is_file());
    folder.expect("millrace is not built: run `cargo build --workspace`").to_owned()
}

/// This tree's `millrace` command.
pub fn millrace() -> Command {
    crate::Release::This.millrace()
}

/// An address on loopback that stays free while its process is down: the port is below the
/// ephemeral ones, and on Linux the host is this test process's own.
pub fn free_address() -> SocketAddr {
    static PORT: AtomicU16 = AtomicU16::new(20_000);
    let [_, a, b, c] = std::process::id().to_be_bytes();
    let host = if cfg!(target_os = "linux") { Ipv4Addr::new(127, a + 1, b, c) } else { Ipv4Addr::LOCALHOST };
    let mut addresses =
        std::iter::repeat_with(|| SocketAddr::from((host, PORT.fetch_add(1, Ordering::Relaxed))));
    // It does not listen: a child that another thread is starting holds a copy for a moment, and would keep the port.
    let is_free = |address: &SocketAddr| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).and_then(|()| socket.bind(*address)).is_ok()
    };
    addresses.find(is_free).unwrap()
}

/// What a command that has ended left behind.
#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "the command failed: {self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        assert!(!self.success && self.stderr.contains(cause), "expected a failure with {cause:?}: {self:#?}");
    }
}

/// Runs `command` to its end, with `input` on its standard input.
pub async fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    // The command need not read its input.
    let feed = async move { drop(stdin.write_all(input.as_ref()).await) };
    let ended =
        tokio::time::timeout(10 * PATIENCE, futures::future::join(feed, child.wait_with_output())).await;
    let output = ended.unwrap_or_else(|_| panic!("{command:?} does not end")).1.unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { success: output.status.success(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A long-running process. If the test fails, the end of its log is shown.
pub struct Process {
    child: Child,
    log: PathBuf,
    _own_log: Option<TempPath>,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).kill_on_drop(true);
        Self { child: command.spawn().unwrap(), log: log.to_owned(), _own_log: None }
    }

    pub fn spawn_logging_anywhere(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap().into_temp_path();
        let mut process = Self::spawn(command, &log);
        process._own_log = Some(log);
        process
    }

    /// The most memory that it has had, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory_if_running().unwrap()
    }

    pub fn peak_memory_if_running(&self) -> Option<u64> {
        self.status_bytes("VmHWM:")
    }

    /// The memory that it has now, in bytes.
    pub fn resident_memory(&self) -> u64 {
        self.status_bytes("VmRSS:").unwrap()
    }

    fn status_bytes(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()?)).ok()?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
        Some(kib?.parse::<u64>().unwrap() * 1024)
    }

    /// The processor time that it has used.
    pub fn processor_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id().unwrap())).unwrap();
        let ticks =
            stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|n| n.parse::<u64>().unwrap());
        Duration::from_millis(10 * ticks.sum::<u64>())
    }

    /// `None` once it has ended and been waited for.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.id().and_then(|id| Pid::from_raw(id as i32)) {
            kill_process(pid, signal).unwrap();
        }
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exit().await;
    }

    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exit().await
    }

    pub async fn exit(&mut self) -> ExitStatus {
        self.exit_within(PATIENCE).await
    }

    pub async fn exit_within(&mut self, patience: Duration) -> ExitStatus {
        tokio::time::timeout(patience, self.child.wait()).await.expect("the process does not end").unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let end = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
            eprintln!("--- the end of {}\n{}", self.log.display(), end.join("\n"));
        }
    }
}

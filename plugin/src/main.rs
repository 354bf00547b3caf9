//! `kubectl millrace`: the `millrace` command, against the brokers of the current kube context.
//!
//! ```text
//!  kubectl get ───────────▶ the installation's namespace, its CA, a broker's pod
//!  kubectl create token ──▶ a token of the caller's strongest role ─┐
//!  kubectl port-forward ──▶ a port on loopback ─────────────────────┴─▶ millrace COMMAND
//! ```
//!
//! It decides nothing. Kubernetes says who gets which role's token, and the brokers what that role may do. Everything
//! goes through `kubectl`, so whatever way of signing in works there works here.

mod arguments;
mod forward;
mod installation;
mod kubectl;
mod token;

use std::{
    env,
    fs::Permissions,
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    process::{ExitCode, ExitStatus},
};

use anyhow::Context;
use arguments::Arguments;
use forward::Forward;
use installation::Installation;
use kubectl::Kubectl;
use rustix::process::{Pid, Signal, kill_process};
use token::Token;
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Arguments::parse(env::args_os().skip(1))).await {
        Ok(status) => {
            ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> anyhow::Result<ExitStatus> {
    let program = env::current_exe()?.canonicalize()?.with_file_name("millrace");
    let missing =
        || format!("cannot run {}: keep millrace in the same folder as kubectl-millrace", program.display());
    let mut millrace = Command::new(&program);
    millrace.args(&arguments.for_millrace);
    if !arguments.needs_cluster {
        return millrace.status().await.with_context(missing);
    }

    let (kubectl, folder) = (
        Kubectl::new(arguments.for_kubectl),
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?,
    );
    let namespace = match arguments.namespace {
        Some(named) => named,
        None => kubectl.namespace().await?,
    };
    millrace_api::Name::check_namespace(&namespace)?;
    let installation = Installation::find(&kubectl).await?;
    let (authorities, token, forward) = tokio::join!(
        installation.authorities(&kubectl),
        Token::of_strongest_role(&kubectl, &installation.namespace, &namespace, folder.path()),
        Forward::open(&kubectl, &installation),
    );
    let (authorities, token, mut forward) = (authorities?, token?, forward?);
    std::fs::write(folder.path().join("ca.crt"), authorities)?;
    millrace
        .env("MILLRACE_SERVER", format!("https://127.0.0.1:{}", forward.port))
        .env("MILLRACE_TLS_SERVER_NAME", installation.host())
        .env("MILLRACE_CA_FILE", folder.path().join("ca.crt"))
        .env("MILLRACE_TOKEN_FILE", &token.file)
        .env("MILLRACE_DEFAULT_NAMESPACE", namespace)
        .env_remove("MILLRACE_CERT_FILE")
        .env_remove("MILLRACE_KEY_FILE");
    tokio::select! {
        status = attend(millrace.spawn().with_context(missing)?) => status,
        never = token.keep_fresh(&kubectl) => never,
        never = forward.keep_open(&kubectl, &installation) => never,
    }
}

/// Waits for the command, which needs the port and the token while it stops. A terminal signals it directly.
async fn attend(mut command: Child) -> anyhow::Result<ExitStatus> {
    let [mut terminate, mut hangup, _interrupt] =
        [signal(SignalKind::terminate())?, signal(SignalKind::hangup())?, signal(SignalKind::interrupt())?];
    loop {
        tokio::select! {
            status = command.wait() => return Ok(status?),
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        command
            .id()
            .and_then(|id| Pid::from_raw(id as i32))
            .map(|id| kill_process(id, Signal::TERM))
            .transpose()?;
    }
}

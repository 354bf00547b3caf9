//! A port on loopback that leads to one broker, which passes calls on to the others.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, anyhow};
use tokio::{
    io::{self, AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Child,
    time::{sleep, timeout},
};

use crate::{
    installation::{Installation, explain},
    kubectl::Kubectl,
};

const OPEN_WITHIN: Duration = Duration::from_secs(20);
const OPEN_AGAIN_AFTER: Duration = Duration::from_millis(500);
const ERROR_BYTES: u64 = 4096;

pub struct Forward {
    pub port: u16,
    process: Child,
}

impl Forward {
    pub async fn open(kubectl: &Kubectl, installation: &Installation) -> anyhow::Result<Self> {
        Self::open_at(kubectl, installation, 0).await
    }

    /// Opens the same port again whenever the forward ends, as it does with its broker.
    pub async fn keep_open<T>(&mut self, kubectl: &Kubectl, installation: &Installation) -> T {
        loop {
            let _ = self.process.wait().await;
            match Self::open_at(kubectl, installation, self.port).await {
                Ok(again) => *self = again,
                Err(_) => sleep(OPEN_AGAIN_AFTER).await,
            }
        }
    }

    /// With a `port` of 0, at any that is free.
    async fn open_at(kubectl: &Kubectl, installation: &Installation, port: u16) -> anyhow::Result<Self> {
        let mut failure = anyhow!("no broker runs");
        for pod in installation.brokers(kubectl).await? {
            let call = [
                "port-forward",
                "--address=127.0.0.1",
                "-n",
                &installation.namespace,
                &pod,
                &format!("{port}:7070"),
            ];
            match timeout(OPEN_WITHIN, Self::start(kubectl, &call)).await {
                Ok(Ok(forward)) => return Ok(forward),
                Ok(Err(error)) => failure = explain(error),
                Err(_) => failure = anyhow!("the port-forward to {pod} does not open"),
            }
        }
        Err(failure)
    }

    async fn start(kubectl: &Kubectl, call: &[&str]) -> anyhow::Result<Self> {
        // In a process group of its own, so that it outlasts a Ctrl-C for as long as the command takes to stop.
        let mut process =
            kubectl.command(call).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (output, mut errors) =
            process.stdout.take().zip(process.stderr.take()).context("kubectl has no output")?;
        let (mut output, mut line) = (BufReader::new(output), String::new());
        output.read_line(&mut line).await?;
        let port = line
            .strip_prefix("Forwarding from 127.0.0.1:")
            .and_then(|rest| rest.split(' ').next()?.parse().ok());
        let Some(port) = port else {
            errors.take(ERROR_BYTES).read_to_string(&mut line).await?;
            return Err(anyhow!("{}", line.trim()));
        };
        // It writes a line for each connection, and would block on a full pipe.
        tokio::spawn(async move { io::copy(&mut output, &mut io::sink()).await });
        tokio::spawn(async move { io::copy(&mut errors, &mut io::sink()).await });
        Ok(Self { port, process })
    }
}

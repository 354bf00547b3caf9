//! `millrace console`.

use anyhow::ensure;
use millrace_console::Console;
use millrace_sidecar::Listener;

use crate::{global::Global, output, process};

#[derive(clap::Args)]
pub struct Args {
    /// An address on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// Refuse all that would change anything
    #[arg(long)]
    read_only: bool,
}

pub async fn run(Args { listen, read_only }: Args, global: &Global) -> anyhow::Result<()> {
    let (client, stop, memory) = (global.client()?, process::stop_signal()?, process::default_memory());
    let socket = process::bind(&listen).await?;
    let address = socket.local_addr()?;
    ensure!(
        process::is_loopback(address),
        "{address} is beyond loopback, and the console acts with your rights: forward its port with `ssh -L` instead"
    );
    let namespace = client.own_namespace().await?;
    let (router, path) = Console { client: client.clone(), namespace, read_only, memory }.into_router()?;
    output::line(format!("console at http://{address}{path}"))?;
    let end_waits = async {
        stop.cancelled().await;
        client.end_waits();
    };
    tokio::join!(Listener { socket, tls: None, memory }.serve(router, stop.clone()), end_waits);
    Ok(())
}

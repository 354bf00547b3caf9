//! The Kafka listener of `serve` and `sidecar`.

use std::io::{self, Write};

use tokio::net::TcpListener;

use crate::process;

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka options")]
#[group(id = "kafka")]
pub struct Args {
    /// Also speak Kafka's protocol, here
    #[arg(long, value_name = "ADDR", env = "MILLRACE_KAFKA_LISTEN")]
    kafka_listen: Option<String>,
    /// The host:port that Kafka's clients are told to connect to [default: the address that they have reached]
    #[arg(long, value_name = "ADDR", env = "MILLRACE_KAFKA_ADVERTISE", requires = "kafka_listen", value_parser = split)]
    pub kafka_advertise: Option<(String, u16)>,
}

impl Args {
    pub async fn bind(&self) -> anyhow::Result<Option<TcpListener>> {
        futures::future::OptionFuture::from(self.kafka_listen.as_deref().map(process::bind)).await.transpose()
    }
}

/// Scripts that ask for port 0 read the port from this line.
pub fn announce(listener: &TcpListener) -> io::Result<()> {
    let _ = writeln!(io::stdout(), "kafka at {}", listener.local_addr()?);
    Ok(())
}

fn split(address: &str) -> Result<(String, u16), &'static str> {
    let (host, port) = process::split_address(address)?;
    Ok((host.trim_matches(['[', ']']).to_owned(), port))
}

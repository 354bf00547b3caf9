//! A bank account whose only store is its stream of events.
//!
//! A command reads the stream, decides, and appends at the version that it has read. If another got there
//! first, it reads on and decides again, so an account is never overdrawn.

use anyhow::{bail, ensure};
use clap::Parser;
use serde::{Deserialize, Serialize};

const TRIES: usize = 100;

/// Shows an account, after a deposit or a withdrawal if there is one
#[derive(Parser)]
struct Args {
    account: String,
    /// In cents; negative to withdraw
    #[arg(allow_negative_numbers = true)]
    amount: Option<i32>,
    #[arg(long, env = "MILLRACE_SERVER", default_value = "http://127.0.0.1:7070")]
    server: String,
}

#[derive(Serialize, Deserialize)]
struct Booking {
    cents: i32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    messages: Vec<Stored>,
    caught_up: bool,
}

#[derive(Deserialize)]
struct Stored {
    version: u64,
    event: Event,
}

#[derive(Deserialize)]
struct Event {
    id: String,
    data: Booking,
}

#[derive(Default)]
struct Account {
    balance: i64,
    version: u64,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let http = reqwest::Client::builder().no_proxy().build()?;
    let url = format!("{}/v1/topics/accounts/messages", args.server.trim_end_matches('/'));
    let (mut account, mut to_book, id) =
        (Account::default(), args.amount, format!("{:032x}", fastrand::u128(..)));

    for _ in 0..TRIES {
        loop {
            let query = [
                ("key", &args.account),
                ("fromVersion", &(account.version + 1).to_string()),
                ("data", &"json".into()),
            ];
            let page: Page = http.get(&url).query(&query).send().await?.error_for_status()?.json().await?;
            for Stored { version, event } in page.messages {
                account = Account { balance: account.balance + i64::from(event.data.cents), version };
                to_book.take_if(|_| event.id == id);
            }
            if page.caught_up {
                break;
            }
        }
        let Some(cents) = to_book else {
            println!("{}: {} cents at version {}", args.account, account.balance, account.version);
            return Ok(());
        };
        ensure!(
            account.balance + i64::from(cents) >= 0,
            "{} has only {} cents",
            args.account,
            account.balance
        );

        let request = http
            .post(&url)
            .query(&[("expectedVersion", account.version)])
            .header("ce-specversion", "1.0")
            .header("ce-id", &id)
            .header("ce-source", "bank")
            .header("ce-type", if cents < 0 { "account.withdrawn" } else { "account.deposited" })
            .header("ce-partitionkey", &args.account);
        let response = request.json(&Booking { cents }).send().await?;
        // Stored, overtaken or unknown: the stream tells which.
        if !matches!(response.status().as_u16(), 201 | 409 | 429 | 503 | 504) {
            bail!("the booking was refused: {}", response.text().await?);
        }
    }
    bail!("the account is too busy")
}

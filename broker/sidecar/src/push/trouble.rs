//! Telling the operator, through the brokers, why this sidecar takes no messages for a group.

use std::time::Duration;

use millrace_client::Client;
use tokio::time::{Instant, timeout};

const REPORT_EVERY: Duration = Duration::from_secs(3);
const REPORT_WITHIN: Duration = Duration::from_secs(1);

pub struct Trouble<'a> {
    client: &'a Client,
    group: &'a str,
    /// When the present trouble began, and when it is next reported.
    lasting: Option<(Instant, Instant)>,
}

impl<'a> Trouble<'a> {
    pub fn new(client: &'a Client, group: &'a str) -> Self {
        Self { client, group, lasting: None }
    }

    /// To be called about once a second, with the cause if there is trouble.
    pub async fn note(&mut self, cause: Option<String>) {
        let now = Instant::now();
        let Some(cause) = cause else { return self.lasting = None };
        let (began, due) = self.lasting.get_or_insert((now, now + REPORT_EVERY));
        if now >= *due {
            *due = now + REPORT_EVERY;
            // Brokers of 0.1 do not have this call.
            let _ = timeout(REPORT_WITHIN, self.client.report_trouble(self.group, cause, now - *began)).await;
        }
    }
}

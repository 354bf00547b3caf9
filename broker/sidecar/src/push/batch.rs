//! The body of a batch, and what a handler's answer to one means.

use std::{io, time::Duration};

use http::{Response, StatusCode};
use jiff::Timestamp;
use millrace_api::proto::admin;
use millrace_client::{BatchOptions, BatchVerdict, Leased, Message, Verdict};
use serde::{Deserialize, Serialize};

use super::{answer, reason::reported};

const BODY_BYTES: usize = 4 << 20;
/// A 207 may have this many bytes, and [`REPORT_BYTES_PER_MESSAGE`] more for each message of its batch.
const REPORT_BYTES: usize = 1 << 20;
const REPORT_BYTES_PER_MESSAGE: usize = 1 << 10;

/// A message, with extension attributes for what a single request has in its headers. A CloudEvents integer
/// has 32 bits, so the larger numbers are strings.
#[derive(Serialize)]
struct Event<'a> {
    #[serde(flatten)]
    message: &'a Message,
    millracepartition: u32,
    millraceoffset: String,
    millraceattempt: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    millraceversion: Option<String>,
}

/// The body of a 207.
#[derive(Deserialize)]
struct Report {
    failed: Vec<Failed>,
}

#[derive(Deserialize)]
struct Failed {
    index: usize,
    reason: Option<String>,
    reject: Option<bool>,
}

pub fn options(config: admin::HandlerBatch) -> BatchOptions {
    BatchOptions::default()
        .max_messages(config.max_messages as usize)
        .max_wait(Duration::from_millis(config.max_wait_ms))
        .max_bytes(BODY_BYTES - "[".len())
}

/// The bytes that the message takes in a body, with the comma or the bracket after it.
pub fn size(leased: &Leased) -> usize {
    let mut counter = Counter(1);
    // A message that cannot be encoded goes alone, and fails alone.
    serde_json::to_writer(&mut counter, &Event::of(leased)).map_or(BODY_BYTES, |()| counter.0)
}

pub fn encode(messages: &[Leased]) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&messages.iter().map(Event::of).collect::<Vec<_>>())
}

/// The most bytes in the body of a 207 to so many messages.
pub fn report_bytes(count: usize) -> usize {
    REPORT_BYTES + count * REPORT_BYTES_PER_MESSAGE
}

/// What the answer to a batch of `count` messages means.
pub fn verdict(
    answer: &Response<Vec<u8>>,
    count: usize,
    handler: &admin::Handler,
    now: Timestamp,
) -> BatchVerdict {
    if answer.status() == StatusCode::MULTI_STATUS {
        return match read_report(answer.body(), count) {
            Ok(verdicts) => BatchVerdict::Each(verdicts),
            Err(flaw) => {
                let reason = reported(&format!("the answer is not a valid list of failures: {flaw}"));
                BatchVerdict::Split { alone: Verdict::Nack { delay: None, reason } }
            }
        };
    }
    match answer::verdict(answer, handler, now) {
        Verdict::Ack => BatchVerdict::All(Verdict::Ack),
        // After a 413, a smaller batch may fit at once.
        busy @ Verdict::Postpone { .. } if answer.status() != StatusCode::PAYLOAD_TOO_LARGE => {
            BatchVerdict::All(busy)
        }
        alone => BatchVerdict::Split { alone },
    }
}

/// Of several entries for one message, the first counts.
fn read_report(body: &[u8], count: usize) -> Result<Vec<Verdict>, String> {
    if body.len() > report_bytes(count) {
        return Err(format!("it is over the limit of {} bytes", report_bytes(count)));
    }
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // serde would take an array for the fields of a struct.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(r#"expected an object such as {"failed": [{"index": 0}]}"#.into());
    }
    let report: Report = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    let mut verdicts = vec![Verdict::Ack; count];
    for Failed { index, reason, reject } in report.failed {
        let verdict =
            verdicts.get_mut(index).ok_or_else(|| format!("index {index} is outside a batch of {count}"))?;
        if *verdict == Verdict::Ack {
            let reason = reported(reason.as_deref().unwrap_or_default());
            *verdict = match reject {
                Some(true) => Verdict::Reject { reason },
                _ => Verdict::Nack { delay: None, reason },
            };
        }
    }
    Ok(verdicts)
}

impl<'a> Event<'a> {
    fn of(leased: &'a Leased) -> Self {
        Self {
            message: &leased.message,
            millracepartition: leased.receipt.partition.0,
            millraceoffset: leased.receipt.offset.0.to_string(),
            millraceattempt: leased.attempt,
            millraceversion: leased.version.map(|version| version.to_string()),
        }
    }
}

/// Counts the bytes that are written to it.
struct Counter(usize);

impl io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn answer(status: u16, body: &str, count: usize) -> BatchVerdict {
        let answer = Response::builder().status(status).header("retry-after", "7");
        let handler = admin::Handler { reject_on: vec![422], ..Default::default() };
        verdict(&answer.body(body.as_bytes().to_vec()).unwrap(), count, &handler, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_207_fails_the_messages_that_it_names() {
        let body = r#"{"failed": [{"index": 2, "reason": "no\r\nsku", "reject": true}, {"index": 0}, {"index": 2}]}"#;
        let expected = vec![
            Verdict::Nack { delay: None, reason: "HTTP 207: the handler gave no reason".into() },
            Verdict::Ack,
            Verdict::Reject { reason: "HTTP 207: no sku".into() },
        ];
        assert_eq!(answer(207, body, 3), BatchVerdict::Each(expected));
        assert_eq!(answer(200, body, 3), BatchVerdict::All(Verdict::Ack));
    }

    #[test]
    fn a_malformed_207_acks_nothing() {
        let padded = format!(r#"{{"failed": []}}{}"#, " ".repeat(report_bytes(3)));
        for body in [
            "",
            "{}",
            "[[]]",
            r#"{"failed": null}"#,
            r#"{"failed": [1]}"#,
            r#"{"failed": [{"index": 3}]}"#,
            r#"{"failed": [{"index": -1}]}"#,
            r#"{"failed": [{"index": 1, "reject": "yes"}]}"#,
            r#"{"failed": [{"index": 1}"#,
            padded.as_str(),
        ] {
            let verdict = answer(207, body, 3);
            assert!(matches!(verdict, BatchVerdict::Split { alone: Verdict::Nack { .. } }), "{body:.60}");
        }
    }

    #[test]
    fn a_207_may_give_a_long_reason_for_each_of_the_most_messages() {
        let failed: Vec<_> =
            (0..10_000).map(|index| json!({"index": index, "reason": "x".repeat(900)})).collect();
        let verdicts = answer(207, &json!({"failed": failed}).to_string(), 10_000).per_message(10_000, false);
        let is_cut =
            |verdict: &Verdict| matches!(verdict, Verdict::Nack { reason, .. } if reason.len() < 256);
        assert!(verdicts.unwrap().iter().all(is_cut));
    }

    #[test]
    fn only_a_busy_handler_returns_a_failed_batch_whole() {
        let postponed = Verdict::Postpone { delay: Duration::from_secs(7) };
        assert_eq!(answer(429, "", 3), BatchVerdict::All(postponed.clone()));
        assert_eq!(answer(413, "", 3), BatchVerdict::Split { alone: postponed });
        assert!(matches!(answer(422, "", 3), BatchVerdict::Split { alone: Verdict::Reject { .. } }));
    }
}

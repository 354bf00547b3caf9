//! What a handler's answer means.

use std::time::Duration;

use http::{HeaderMap, Response, StatusCode, header::RETRY_AFTER};
use jiff::{Timestamp, civil::DateTime, fmt::rfc2822::DateTimeParser, tz::Offset};
use millrace_api::proto::admin;
use millrace_client::Verdict;

use super::reason::reason;

/// RFC 850's and `asctime`'s, which every recipient must accept (RFC 9110, section 5.6.7).
const OBSOLETE_DATES: [&str; 2] = ["%A, %d-%b-%y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"];

pub fn verdict(answer: &Response<Vec<u8>>, handler: &admin::Handler, now: Timestamp) -> Verdict {
    let status = answer.status();
    let rejects = handler.reject_on.contains(&status.as_u16().into());
    // With `Retry-After`, 413 too means "not now" (RFC 9110, section 15.5.14).
    let busy = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
        || (status == StatusCode::PAYLOAD_TOO_LARGE && !rejects);
    if status.is_success() {
        Verdict::Ack
    } else if let Some(delay) = retry_after(answer.headers(), now).filter(|_| busy) {
        Verdict::Postpone { delay }
    } else if rejects {
        Verdict::Reject { reason: reason(answer, &handler.path) }
    } else {
        Verdict::Nack { delay: None, reason: reason(answer, &handler.path) }
    }
}

/// Seconds, or an HTTP date.
fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse::<f64>() {
        Ok(seconds) if seconds.is_finite() && seconds >= 0.0 => {
            Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        _ => Some(date(text)?.duration_since(now).try_into().unwrap_or_default()),
    }
}

fn date(text: &str) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(text).ok().or_else(|| {
        let time = OBSOLETE_DATES.into_iter().find_map(|format| DateTime::strptime(format, text).ok())?;
        Offset::UTC.to_timestamp(time).ok()
    })
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    fn answer(status: u16, retry_after: Option<&str>, body: &str) -> Verdict {
        let mut answer = Response::builder().status(status).body(body.as_bytes().to_vec()).unwrap();
        answer
            .headers_mut()
            .extend(retry_after.map(|value| (RETRY_AFTER, HeaderValue::from_str(value).unwrap())));
        let handler = admin::Handler { reject_on: vec![422], ..Default::default() };
        verdict(&answer, &handler, "2026-11-01T00:00:00Z".parse().unwrap())
    }

    fn failed(reason: &str) -> Verdict {
        Verdict::Nack { delay: None, reason: reason.into() }
    }

    fn postponed(seconds: u64) -> Verdict {
        Verdict::Postpone { delay: Duration::from_secs(seconds) }
    }

    #[test]
    fn only_a_busy_status_with_a_time_costs_no_attempt() {
        assert_eq!(answer(429, Some("7"), ""), postponed(7));
        assert_eq!(answer(413, Some("7"), ""), postponed(7));
        assert_eq!(answer(503, None, ""), failed("HTTP 503"));
        assert_eq!(answer(503, Some("soon"), ""), failed("HTTP 503: Retry-After: soon"));
        assert_eq!(answer(500, Some("7"), ""), failed("HTTP 500: Retry-After: 7"));
    }

    #[test]
    fn every_form_of_retry_after_is_understood() {
        for date in
            ["Sun, 01 Nov 2026 00:01:00 GMT", "Sunday, 01-Nov-26 00:01:00 GMT", "Sun Nov  1 00:01:00 2026"]
        {
            assert_eq!(answer(503, Some(date), ""), postponed(60), "{date}");
        }
        assert_eq!(answer(503, Some("Sat, 31 Oct 2026 00:00:00 GMT"), ""), postponed(0));
        assert_eq!(answer(503, Some(&"9".repeat(30)), ""), Verdict::Postpone { delay: Duration::MAX });
    }

    #[test]
    fn success_acks_and_a_listed_status_rejects() {
        assert_eq!(answer(204, None, ""), Verdict::Ack);
        assert_eq!(answer(304, None, ""), failed("HTTP 304"));
        assert_eq!(
            answer(422, None, "no such\r\n\x1b[0msku"),
            Verdict::Reject { reason: "HTTP 422: no such [0msku".into() }
        );
    }
}

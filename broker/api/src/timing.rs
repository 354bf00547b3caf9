//! Giving the messages of a publish a delay or a time to live.

use std::time::Duration;

use crate::{DELIVER_AT, EXPIRES_AT, Error, Message, Result, Time, excerpt, times::rounded_up};

/// A delay and a time to live, for the messages of one publish. They replace the messages' own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    due: Option<Due>,
    ttl: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Due {
    At(Time),
    After(Duration),
}

impl Timing {
    /// Delivers no sooner than `delay` from now, which is at most 366 days.
    pub fn delay(self, delay: Duration) -> Self {
        Self { due: Some(Due::After(delay)), ..self }
    }

    /// Delivers no sooner than at `time`. A time in the past means now.
    pub fn deliver_at(self, time: Time) -> Self {
        Self { due: Some(Due::At(time)), ..self }
    }

    /// Hands a message out only within `ttl` of the time at which it is due.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// From the options of a request or a command.
    #[doc(hidden)]
    pub fn parse(deliver_at: Option<&str>, delay: Option<Duration>, ttl: Option<Duration>) -> Result<Self> {
        let due = match (deliver_at, delay) {
            (Some(_), Some(_)) => return Err(Error::invalid("give either deliverAt or delay")),
            (Some(text), None) if let Some(span) = text.strip_prefix(['+', '-']) => {
                let span = crate::duration::parse(span).map_err(|error| error.about("deliverAt"))?;
                Some(Due::After(if text.starts_with('+') { span } else { Duration::ZERO }))
            }
            (Some(text), None) => Some(Due::At(rounded_up(text).ok_or_else(|| {
                Error::invalid(format!(
                    "deliverAt: {:?} is not an RFC 3339 time such as 2026-11-01T09:00:00Z",
                    excerpt(text)
                ))
            })?)),
            (None, delay) => delay.map(Due::After),
        };
        Ok(Self { due, ttl })
    }

    /// The message with these times in its attributes.
    #[doc(hidden)]
    pub fn stamp(self, message: &Message, now: Time) -> Result<Message> {
        if self.ttl.is_some_and(|ttl| ttl < Duration::from_millis(1)) {
            return Err(Error::invalid("ttl must be at least 1ms; leave it out for no expiry"));
        }
        let deliver_at = match self.due {
            Some(Due::At(time)) => Some(time),
            Some(Due::After(delay)) => (!delay.is_zero()).then(|| now + delay),
            None => message.attributes().times().deliver_at,
        };
        let replaced = [self.due.map(|_| DELIVER_AT), self.ttl.map(|_| EXPIRES_AT)];
        let mut attributes = message.attributes().without(&Vec::from_iter(replaced.into_iter().flatten()));
        if let Some(time) = deliver_at.filter(|_| self.due.is_some()) {
            attributes = attributes.with(DELIVER_AT, &time.rfc3339());
        }
        if let Some(ttl) = self.ttl {
            attributes = attributes.with(EXPIRES_AT, &(deliver_at.unwrap_or(now).max(now) + ttl).rfc3339());
        }
        Message::new(attributes, message.data().clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AttributesBuilder, Times};

    const NOW: Time = Time(1_000_000);
    const MINUTE: Duration = Duration::from_secs(60);

    fn times(timing: Timing, own: &[(&str, Time)]) -> Result<[Option<u64>; 2]> {
        let attributes = own
            .iter()
            .fold(AttributesBuilder::default(), |all, (name, time)| all.with(name, &time.rfc3339()));
        let Times { deliver_at, expires_at } =
            timing.stamp(&Message::new(attributes.fill_in(), "")?, NOW)?.attributes().times();
        Ok([deliver_at, expires_at].map(|time| time.map(|time| time.0)))
    }

    #[test]
    fn a_time_to_live_counts_from_when_the_message_is_due() {
        let ttl = Timing::default().ttl(MINUTE);
        assert_eq!(times(ttl, &[]), Ok([None, Some(1_060_000)]));
        assert_eq!(times(ttl.delay(MINUTE), &[]), Ok([Some(1_060_000), Some(1_120_000)]));
        assert_eq!(times(ttl, &[(DELIVER_AT, Time(2_000_000))]), Ok([Some(2_000_000), Some(2_060_000)]));
        assert_eq!(times(ttl.deliver_at(Time(5000)), &[]), Ok([Some(5000), Some(1_060_000)]));
    }

    #[test]
    fn a_delay_replaces_that_of_a_forwarded_message() {
        let own = [(DELIVER_AT, Time(5000))];
        assert_eq!(times(Timing::default().delay(MINUTE), &own), Ok([Some(1_060_000), None]));
        assert_eq!(times(Timing::default().delay(Duration::ZERO), &own), Ok([None, None]));
    }

    #[test]
    fn a_message_that_could_never_be_delivered_is_refused() {
        let error = times(Timing::default().delay(MINUTE), &[(EXPIRES_AT, NOW + MINUTE)]).unwrap_err();
        assert!(error.message.contains("expire before it is due"), "{error}");
        assert!(times(Timing::default().ttl(Duration::ZERO), &[]).is_err());
    }

    #[test]
    fn a_fraction_of_a_millisecond_never_makes_a_message_early() {
        for (text, millis) in [
            ("1970-01-01T00:00:01.002Z", 1002),
            ("1970-01-01T00:00:01.002000+00:00", 1002),
            ("1970-01-01T00:00:01.0020001Z", 1003),
        ] {
            assert_eq!(rounded_up(text), Some(Time(millis)));
        }
    }
}

//! Points in time, and places in a log that are named by one.

use std::{
    borrow::Cow,
    ops::{Add, Sub},
    str::FromStr,
    time::{Duration, SystemTime},
};

use crate::{Error, excerpt};

crate::number! {
    /// Milliseconds since the Unix epoch.
    Time(u64)
}

impl Time {
    /// The time on this machine's wall clock.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Takes every `date-time` of RFC 3339. One before 1970 gives the epoch, and a leap second gives the
    /// second before it.
    ///
    /// jiff's parser does not do: it takes more of ISO 8601, which strict CloudEvents libraries refuse, and
    /// takes neither a fraction of over nine digits nor the last day of the year 9999.
    pub fn from_rfc3339(text: &str) -> Option<Self> {
        let (date, rest) = text.as_bytes().split_at_checked(10)?;
        let (clock, rest) = rest.split_at_checked(9)?;
        let (fraction, offset_minutes) = split_offset(rest)?;
        let &[b'T' | b't', h1, h2, b':', m1, m2, b':', s1, s2] = clock else { return None };
        let minutes =
            days_since_epoch(date)? * 24 * 60 + two_digits(h1, h2, 23)? * 60 + two_digits(m1, m2, 59)?;
        let seconds = (minutes - offset_minutes) * 60 + two_digits(s1, s2, 60)?.min(59);
        Some(Self(u64::try_from(seconds * 1000 + fraction_millis(fraction)?).unwrap_or(0)))
    }

    /// A time as a request or a command gives it: in RFC 3339, or counted from this machine's present, like `-15m`.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let relative = || match text.split_at_checked(1)? {
            ("-", span) => Some(Self::now() - crate::duration::parse(span).ok()?),
            ("+", span) => Some(Self::now() + crate::duration::parse(span).ok()?),
            _ => None,
        };
        Self::from_rfc3339(text).or_else(relative).ok_or_else(|| {
            Error::invalid(format!("{:?} is not a time such as 2026-11-01T00:00:00Z or -15m", excerpt(text)))
        })
    }

    /// The time in RFC 3339, in UTC.
    pub fn rfc3339(self) -> String {
        jiff::Timestamp::from_millisecond(self.0.try_into().unwrap_or(i64::MAX))
            .unwrap_or(jiff::Timestamp::MAX)
            .to_string()
    }

    /// The time that has passed from `earlier` to this one. Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self::default() + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(crate::duration::millis(duration)))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(crate::duration::millis(duration)))
    }
}

/// Where a subscription or a reader begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The oldest message that is stored.
    Earliest,
    /// The next message to be stored.
    Latest,
    /// The first message that the broker stored at or after this time.
    At(Time),
}

impl Start {
    /// Rewrites what [`Time::parse`] takes into a form that [`FromStr`] takes, and leaves any other text as it is.
    #[doc(hidden)]
    pub fn normalize(text: &str) -> Cow<'_, str> {
        Time::parse(text).map_or(Cow::Borrowed(text), |time| Cow::Owned(time.rfc3339()))
    }

    /// The warning that `what`, such as a seek's position or a manifest's field, names the future `time`.
    #[doc(hidden)]
    pub fn future_warning(what: &str, time: &str) -> String {
        format!("{what} lies in the future: all that is published until {time} is passed over")
    }
}

/// Replicas parse a subscription's `start` and `replay.from` when they apply a command, so every release must
/// take the same texts here.
impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.eq_ignore_ascii_case("earliest") {
            Ok(Self::Earliest)
        } else if text.eq_ignore_ascii_case("latest") {
            Ok(Self::Latest)
        } else if let Ok(time) = text.parse::<jiff::Timestamp>() {
            Ok(Self::At(Time(time.as_millisecond().try_into().unwrap_or(0))))
        } else {
            Err(Error::invalid(format!(
                "{:?} is not Earliest, Latest or an RFC 3339 time such as 2026-11-01T00:00:00Z",
                excerpt(text)
            )))
        }
    }
}

fn days_since_epoch(date: &[u8]) -> Option<i64> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = date else { return None };
    let year = two_digits(y1, y2, 99)? * 100 + two_digits(y3, y4, 99)?;
    let (month, day) = (two_digits(m1, m2, 12)?, two_digits(d1, d2, 31)?);
    let date = jiff::civil::Date::new(year as i16, month as i8, day as i8).ok()?;
    Some(date.duration_since(jiff::civil::date(1970, 1, 1)).as_hours() / 24)
}

/// Gives what precedes the offset from UTC, and the offset in minutes.
fn split_offset(text: &[u8]) -> Option<(&[u8], i64)> {
    // RFC 3339 ends at 23. Stored events may have up to 25, and are checked again when they are redriven.
    const MOST_HOURS: i64 = 25;
    match text {
        [before @ .., b'Z' | b'z'] => Some((before, 0)),
        [before @ .., sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
            let minutes = two_digits(*h1, *h2, MOST_HOURS)? * 60 + two_digits(*m1, *m2, 59)?;
            Some((before, if *sign == b'-' { -minutes } else { minutes }))
        }
        _ => None,
    }
}

fn fraction_millis(fraction: &[u8]) -> Option<i64> {
    match fraction {
        [] => Some(0),
        [b'.', digits @ ..] if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => Some(
            digits.iter().chain(b"00").take(3).fold(0, |millis, digit| millis * 10 + i64::from(digit - b'0')),
        ),
        _ => None,
    }
}

fn two_digits(tens: u8, ones: u8, most: i64) -> Option<i64> {
    let number = i64::from(char::from(tens).to_digit(10)? * 10 + char::from(ones).to_digit(10)?);
    (number <= most).then_some(number)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_edges_of_rfc_3339_are_taken() {
        for (text, millis) in [
            ("1970-01-01t00:00:01.5z", 1_500),
            ("1970-01-01T00:00:00.0129999999999Z", 12),
            ("1970-01-01T00:00:00-00:01", 60_000),
            ("0000-01-01T00:00:00+23:59", 0),
            ("2016-12-31T23:59:60Z", 1_483_228_799_000),
            ("9999-12-31T23:59:59Z", 253_402_300_799_000),
        ] {
            assert_eq!(Time::from_rfc3339(text), Some(Time(millis)), "{text}");
            assert!(Start::normalize(text).parse::<Start>().is_ok(), "{text}");
        }
    }

    #[test]
    fn other_times_are_refused() {
        for text in [
            "2021-02-29T00:00:00Z",
            "2020-00-01T00:00:00Z",
            "2020-01-01T24:00:00Z",
            "2020-01-01T00:00:61Z",
            "2020-01-01T00:00:00",
            "2020-01-01T00:00:00.Z",
            "2020-01-01T00:00:00,5Z",
            "2020-01-01T00:00:00+00:60",
            "2020-01-01T00:00:00Z[UTC]",
            "2020-01-01T00:00:0éZ",
        ] {
            assert_eq!(Time::from_rfc3339(text), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn it_agrees_with_jiff_where_both_apply(
            text in r"2[0-9]{3}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-][0-2][0-9]:[0-5][0-9])",
        ) {
            let expected = text.parse::<jiff::Timestamp>().ok().map(|time| Time(time.as_millisecond() as u64));
            prop_assert_eq!(Time::from_rfc3339(&text), expected);
        }
    }
}

//! Durations as people write them: `500ms`, `90s`, `1.5h`, `1h30m`, `7d`.

use std::time::Duration;

use crate::{Error, Result, excerpt};

/// What [`parse`] takes, as a regular expression for schemas.
pub const PATTERN: &str = r"^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$";
pub const MAX_LENGTH: usize = 32;

const UNITS: [(&str, u128); 5] =
    [("ms", 1), ("s", 1_000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];

/// Parses a duration, to the millisecond.
pub fn parse(text: &str) -> Result<Duration> {
    total_millis(text).map(Duration::from_millis).ok_or_else(|| {
        Error::invalid(format!(
            "{:?} is not a duration: write numbers with units, such as 500ms, 90s, 1.5h, 1h30m or 7d",
            excerpt(text)
        ))
    })
}

/// Whole milliseconds, as the protocol carries them.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Whole milliseconds for a wait. Rounded down, its last millisecond would be spent calling again and again.
#[doc(hidden)]
pub fn millis_rounded_up(wait: Duration) -> u64 {
    wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

fn total_millis(mut text: &str) -> Option<u64> {
    if text.is_empty() || text.len() > MAX_LENGTH {
        return None;
    }
    let mut total = 0;
    while !text.is_empty() {
        let (whole, _) = digits(&mut text)?;
        let (fraction, scale) = match text.strip_prefix('.') {
            Some(rest) => {
                text = rest;
                digits(&mut text)?
            }
            None => (0, 1),
        };
        let (unit, millis) = UNITS.iter().find(|(unit, _)| text.starts_with(unit))?;
        text = &text[unit.len()..];
        total += whole * millis + fraction * millis / scale;
    }
    total.try_into().ok()
}

/// Takes one to nine digits, and gives their value and ten to the power of their count.
fn digits(text: &mut &str) -> Option<(u128, u128)> {
    let count = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, rest) = text.split_at(count);
    *text = rest;
    (count <= 9).then(|| Some((number.parse().ok()?, 10u128.pow(count as u32))))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_documented_forms() {
        for (text, millis) in
            [("500ms", 500), ("90s", 90_000), ("1.5h", 5_400_000), ("1h30m", 5_400_000), ("7d", 604_800_000)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_part_of_a_millisecond_is_waited_in_full() {
        let waits = [0, 1, 1_000_000, 1_000_001].map(Duration::from_nanos);
        assert_eq!(waits.map(millis_rounded_up), [0, 1, 1, 2]);
    }

    #[test]
    fn refuses_everything_else() {
        for text in ["", "7", "-1s", "7 days", "1.s", ".5s", "s", "1w", " 1s", "1234567890s", "١s"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}

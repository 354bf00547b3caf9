//! When a message is due, and when it expires.

use crate::{Error, Need, Result, Time};

/// The attribute that delays a message until an RFC 3339 time.
pub const DELIVER_AT: &str = "millracedeliverat";
/// The attribute after whose RFC 3339 time a message is not handed out.
pub const EXPIRES_AT: &str = "millraceexpiresat";

/// The format that a message with a delay or an expiry needs.
pub const TIMES: Need = Need::format_2("a delay or an expiry");

/// When a message is due and when it expires, as its attributes say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Times {
    /// The message is not delivered before this time.
    pub deliver_at: Option<Time>,
    /// The message is not handed out after this time.
    pub expires_at: Option<Time>,
}

impl Times {
    pub(crate) fn checked(self) -> Result<Self> {
        match self.deliver_at.zip(self.expires_at) {
            Some((due, expiry)) if expiry <= due => Err(Error::invalid(format!(
                "the event would expire before it is due: its {EXPIRES_AT} must be later than its {DELIVER_AT}"
            ))),
            _ => Ok(self),
        }
    }
}

/// An RFC 3339 time, in whole milliseconds that are not earlier than it.
pub(crate) fn rounded_up(text: &str) -> Option<Time> {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    let has_rest = fraction.bytes().take_while(u8::is_ascii_digit).skip(3).any(|digit| digit != b'0');
    Time::from_rfc3339(text).map(|time| Time(time.0 + u64::from(has_rest)))
}

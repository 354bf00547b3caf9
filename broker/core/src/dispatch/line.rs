//! Messages that wait one behind the other, at a few bytes each: a tenant's lane, or a key's list.
//!
//! A line that outgrows its share of memory *spills*: of all later messages, it keeps only the first offset
//! and the last. A [refill](super::refill) reads those messages again.

use std::{collections::VecDeque, ops::Range};

use millrace_api::Offset;

use super::budget::Account;

const LONGEST_ENTRY: usize = 19;
const SIZE_BITS: u64 = 0b1_1111;
const HAS_TAG: u64 = 1 << 5;
const HAS_FAULT: u64 = 1 << 6;
const DELTA_SHIFT: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: Offset,
    /// The message has at most `1 << size` bytes.
    pub size: u8,
    /// Why the message is unfit, as numbered by `Faults`. 0 if it is fit.
    pub fault: u8,
    /// In a lane, the message's key hash, or its tenant if all tenants share the lane.
    pub tag: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Line {
    bytes: VecDeque<u8>,
    /// The offset of the entry last taken; `back` is that of the entry last added. Each entry stores its
    /// distance from the one before.
    front: Offset,
    back: Offset,
    pub spill: Option<Box<Spill>>,
}

#[derive(Debug)]
pub struct Spill {
    pub from: Offset,
    pub last: Offset,
    pub state: Refilling,
    /// The line asks for a refill once it has no more than this many bytes.
    low: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refilling {
    NotYet,
    Asked,
    /// The refill has passed `from`, and gives the line each spilled message that it reads.
    Now,
}

impl Line {
    /// Whether no message waits in the line, in memory or spilled.
    pub fn is_idle(&self) -> bool {
        self.bytes.is_empty() && self.spill.is_none()
    }

    /// Whether a message before `offset` may wait in the line.
    pub fn reaches_before(&self, offset: Offset) -> bool {
        let first =
            self.decode().map(|(entry, _)| entry.offset).or(self.spill.as_ref().map(|spill| spill.from));
        first.is_some_and(|first| first < offset)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, entry: Entry, account: &mut Account) {
        if self.spill.is_some() || !self.store(entry, account) {
            self.spill(entry.offset..entry.offset.plus(1));
        }
    }

    pub fn spill(&mut self, run: Range<Offset>) {
        let (from, last, low) = (run.start, Offset(run.end.0 - 1), self.bytes.len() / 2);
        self.spill
            .get_or_insert_with(|| Box::new(Spill { from, last, state: Refilling::NotYet, low }))
            .last = last;
    }

    /// Whether the line wants the message at `offset` from the refill that is under way.
    pub fn is_refilling(&self, offset: Offset) -> bool {
        self.spill.as_ref().is_some_and(|s| s.state == Refilling::Now && (s.from..=s.last).contains(&offset))
    }

    /// Takes a spilled message back. Returns whether the line wants more.
    pub fn refill(&mut self, entry: Entry, account: &mut Account) -> bool {
        let stored = self.store(entry, account);
        self.spill.take_if(|spill| stored && spill.last == entry.offset);
        if let Some(spill) = self.spill.as_mut().filter(|_| !stored) {
            (spill.from, spill.state, spill.low) = (entry.offset, Refilling::NotYet, self.bytes.len() / 2);
        }
        stored && self.spill.is_some()
    }

    /// The offset to refill the line from, once it has become short enough. Returned only once for each refill.
    pub fn poll_hunger(&mut self) -> Option<Offset> {
        let spill =
            self.spill.as_mut().filter(|s| s.state == Refilling::NotYet && self.bytes.len() <= s.low)?;
        spill.state = Refilling::Asked;
        Some(spill.from)
    }

    pub fn pop_if(&mut self, wanted: impl FnOnce(&Entry) -> bool, account: &mut Account) -> Option<Entry> {
        let (entry, length) = self.decode().filter(|(entry, _)| wanted(entry))?;
        self.bytes.drain(..length);
        self.front = entry.offset;
        let capacity = self.bytes.capacity();
        if self.bytes.len() <= capacity / 4 && (self.bytes.is_empty() || capacity > 256) {
            self.bytes.shrink_to(2 * self.bytes.len());
            account.resize(capacity, self.bytes.capacity());
        }
        Some(entry)
    }

    fn store(&mut self, entry: Entry, account: &mut Account) -> bool {
        let capacity = self.bytes.capacity();
        if self.bytes.len() + LONGEST_ENTRY > capacity {
            let more = (self.bytes.len() / 4).max(LONGEST_ENTRY + 5);
            if !account.allows_line(self.bytes.len() + more) {
                return false;
            }
            self.bytes.reserve_exact(more);
            account.resize(capacity, self.bytes.capacity());
        }
        if self.bytes.is_empty() {
            (self.front, self.back) = (entry.offset, entry.offset);
        }
        let flags = entry.tag.map_or(0, |_| HAS_TAG) | if entry.fault > 0 { HAS_FAULT } else { 0 };
        let mut head = (entry.offset.0 - self.back.0) << DELTA_SHIFT | flags | u64::from(entry.size);
        while head >= 0x80 {
            self.bytes.push_back(head as u8 | 0x80);
            head >>= 7;
        }
        self.bytes.push_back(head as u8);
        self.bytes.extend((entry.fault > 0).then_some(entry.fault));
        entry.tag.inspect(|tag| self.bytes.extend(&tag.to_le_bytes()));
        self.back = entry.offset;
        true
    }

    /// The first entry, and its encoded length in bytes.
    fn decode(&self) -> Option<(Entry, usize)> {
        let mut joined = [0; LONGEST_ENTRY];
        let all = match self.bytes.as_slices() {
            (front, back) if front.len() >= LONGEST_ENTRY || back.is_empty() => front,
            _ => {
                joined.iter_mut().zip(&self.bytes).for_each(|(copy, byte)| *copy = *byte);
                &joined
            }
        };
        let (mut rest, mut head) = (all, 0);
        for shift in (0..64).step_by(7) {
            let byte = *rest.split_off_first()?;
            head |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        let fault = if head & HAS_FAULT != 0 { *rest.split_off_first()? } else { 0 };
        let tag = if head & HAS_TAG != 0 { rest.split_off(..8)?.first_chunk() } else { None };
        let tag = tag.map(|bytes| u64::from_le_bytes(*bytes));
        let entry = Entry {
            offset: self.front.plus(head >> DELTA_SHIFT),
            size: (head & SIZE_BITS) as u8,
            fault,
            tag,
        };
        Some((entry, all.len() - rest.len()))
    }
}

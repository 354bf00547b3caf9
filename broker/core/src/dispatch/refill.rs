//! Reading spilled messages again, in one pass for all the lines that want some.
//!
//! The pass moves up the log. A line joins when the pass reaches its first spilled offset, and leaves when it
//! is full or has all of its messages. A line whose offset is behind the pass waits for the next pass.

use std::collections::BTreeSet;

use millrace_api::Offset;

use super::backlog::LineId;

#[derive(Debug, Default)]
pub struct Refill {
    /// The next offset to read.
    at: Offset,
    asked: BTreeSet<(Offset, LineId)>,
    joined: usize,
}

impl Refill {
    pub fn ask(&mut self, from: Offset, line: LineId) {
        self.asked.insert((from, line));
    }

    pub fn withdraw(&mut self, from: Offset, line: LineId) {
        self.asked.remove(&(from, line));
    }

    pub fn leave(&mut self) {
        self.joined -= 1;
    }

    /// The offset to read next, if any line wants a refill.
    pub fn poll(&mut self) -> Option<Offset> {
        if self.joined == 0 {
            let ahead = self.asked.range((self.at, LineId::FIRST)..).next();
            self.at = ahead.or(self.asked.first())?.0;
        }
        Some(self.at)
    }

    /// Moves the pass from `from` to `end`, and returns the lines that join on the way. `None` if the pass is
    /// no longer at `from`.
    pub fn advance(&mut self, from: Offset, end: Offset) -> Option<Vec<LineId>> {
        let passed = (from == self.at).then_some((from, LineId::FIRST)..(end, LineId::FIRST))?;
        let joining: Vec<_> = self.asked.extract_if(passed, |_| true).map(|(_, line)| line).collect();
        (self.at, self.joined) = (end, self.joined + joining.len());
        Some(joining)
    }
}

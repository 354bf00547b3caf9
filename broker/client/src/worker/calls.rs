//! Which `Lease` calls a worker has out, and for how many messages each. There is no I/O here.
//!
//! Normally it has one, for all of its free slots. Where a topic has several leaders, that call first asks each for its
//! work, so that the worker can choose by weight, and only then leases. A worker with many free slots need not choose.
//! It sets a few slots aside for each leader and waits at all of them, which saves a lone message a round trip and a
//! commit. As soon as one of those calls comes back full, it goes back to choosing.

use std::collections::BTreeMap;

/// At most one slot in this many is set aside for single leaders, since such a slot cannot take another leader's work.
const ASIDE_ONE_IN: usize = 4;
/// With fewer slots for each leader, every call would come back full.
const LEAST_ASIDE: usize = 2;
const MOST_ASIDE: usize = 64;

/// The one leader that a call goes to. `None` for the call that chooses.
pub type Target = Option<String>;

pub struct Calls {
    concurrency: usize,
    /// The slots that each call has asked to fill.
    out: BTreeMap<Target, usize>,
    /// The slots that were last set aside for each leader.
    aside: usize,
    must_choose: bool,
}

impl Calls {
    pub fn new(concurrency: usize) -> Self {
        Self { concurrency, out: BTreeMap::new(), aside: 0, must_choose: false }
    }

    /// The calls to make now, each with the most messages to ask for. `running` slots are in use.
    pub fn poll(&mut self, running: usize, leaders: impl FnOnce() -> Vec<String>) -> Vec<(Target, usize)> {
        let mut free = self.concurrency.saturating_sub(running + self.out.values().sum::<usize>());
        if free == 0 || self.out.contains_key(&None) {
            return Vec::new();
        }
        let has_room = 2 * running <= self.concurrency && self.concurrency >= 2 * ASIDE_ONE_IN * LEAST_ASIDE;
        let leaders = if has_room && !self.must_choose { leaders() } else { Vec::new() };
        let aside = (self.concurrency / ASIDE_ONE_IN / leaders.len().max(1)).min(MOST_ASIDE);
        let mut calls = Vec::new();
        if leaders.len() < 2 || aside < LEAST_ASIDE {
            calls.push((None, free));
        } else {
            self.aside = aside;
            for target in leaders.into_iter().map(Some).filter(|target| !self.out.contains_key(target)) {
                let Some(left) = free.checked_sub(aside) else { break };
                free = left;
                calls.push((target, aside));
            }
        }
        self.out.extend(calls.iter().cloned());
        calls
    }

    /// Takes note that a call has ended with so many messages, or has failed.
    pub fn handle_answer(&mut self, target: &Target, messages: Option<usize>) {
        let asked = self.out.remove(target).unwrap_or(0);
        let is_plenty = messages.is_none_or(|count| count >= asked.min(self.aside.max(LEAST_ASIDE)));
        self.must_choose = is_plenty || (self.must_choose && target.is_some());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaders() -> Vec<String> {
        vec!["a".into(), "b".into()]
    }

    fn at(leader: &str) -> Target {
        Some(leader.into())
    }

    #[test]
    fn an_idle_worker_waits_at_every_leader_until_one_has_plenty() {
        let mut calls = Calls::new(32);
        assert_eq!(calls.poll(0, leaders), [(at("a"), 4), (at("b"), 4)]);
        calls.handle_answer(&at("a"), Some(1));
        assert_eq!(calls.poll(1, leaders), [(at("a"), 4)]);

        calls.handle_answer(&at("a"), Some(4));
        assert_eq!(calls.poll(5, leaders), [(None, 23)]);
        calls.handle_answer(&at("b"), Some(0));
        calls.handle_answer(&None, Some(23));
        assert_eq!(calls.poll(0, leaders), [(None, 32)]);

        calls.handle_answer(&None, Some(1));
        assert_eq!(calls.poll(1, leaders), [(at("a"), 4), (at("b"), 4)]);
    }

    #[test]
    fn a_worker_that_is_small_or_busy_or_has_one_leader_makes_one_call() {
        assert_eq!(Calls::new(15).poll(0, leaders), [(None, 15)]);
        assert_eq!(Calls::new(32).poll(17, leaders), [(None, 15)]);
        assert_eq!(Calls::new(32).poll(0, || vec!["a".into()]), [(None, 32)]);
        assert_eq!(Calls::new(32).poll(32, leaders), []);
    }

    #[test]
    fn after_a_failure_at_one_leader_the_worker_chooses() {
        let mut calls = Calls::new(32);
        calls.poll(0, leaders);
        calls.handle_answer(&at("a"), None);
        assert_eq!(calls.poll(0, leaders), [(None, 28)]);
    }
}

//! What Millrace aims at, and whether it got there.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{figure::Figure, systems::System};

#[derive(Clone, Copy)]
pub struct Target {
    pub bound: Bound,
    pub base: Base,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

/// What Millrace's figure is divided by before it is held against the bound.
#[derive(Clone, Copy)]
pub enum Base {
    Absolute,
    /// This figure of the best of these peers.
    Best(&'static [System], Figure),
    /// Another figure of Millrace's, and what the table calls it.
    Own(Figure, &'static str),
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub ratio: Option<f64>,
    /// The peer that the ratio is to.
    pub rival: Option<System>,
    pub met: bool,
}

impl Target {
    /// `None` if a figure that it needs was not measured.
    pub fn judge(self, figure: Figure, median: impl Fn(System, Figure) -> Option<f64>) -> Option<Verdict> {
        let own = median(System::Millrace, figure)?;
        let (ratio, rival) = match self.base {
            Base::Absolute => (None, None),
            Base::Own(base, _) => (Some(own / median(System::Millrace, base)?), None),
            Base::Best(peers, theirs) => {
                let figures = peers.iter().map(|&peer| Some((median(peer, theirs)?, peer)));
                let mut figures = figures.collect::<Option<Vec<_>>>()?;
                figures.sort_by(|a, b| a.0.total_cmp(&b.0));
                let (best, peer) = if self.more_is_better() { figures.last() } else { figures.first() }?;
                (Some(own / best), Some(*peer))
            }
        };
        let value = ratio.unwrap_or(own);
        let met = match self.bound {
            Bound::AtLeast(bound) => value >= bound,
            Bound::AtMost(bound) => value <= bound,
            Bound::Under(bound) => value < bound,
        };
        Some(Verdict { ratio, rival, met })
    }

    pub fn more_is_better(self) -> bool {
        matches!(self.bound, Bound::AtLeast(_))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.bound {
            Bound::AtLeast(bound) => write!(f, "≥ {bound}"),
            Bound::AtMost(bound) => write!(f, "≤ {bound}"),
            Bound::Under(bound) => write!(f, "< {bound}"),
        }?;
        match self.base {
            Base::Absolute => Ok(()),
            Base::Own(_, name) => write!(f, " × {name}"),
            Base::Best([only], _) => write!(f, " × {only}"),
            Base::Best(peers, _) if peers.contains(&System::Nats) => write!(f, " × the best peer"),
            Base::Best(..) => write!(f, " × the best peer that syncs"),
        }
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{rows::Row, systems::System::*};

    /// Of the row's first line.
    fn verdict(row: Row, medians: &[(System, f64)]) -> Option<Verdict> {
        let (figure, target) = row.lines()[0];
        target?.judge(figure, |system, _| Some(medians.iter().find(|(known, _)| *known == system)?.1))
    }

    #[test]
    fn a_rate_is_held_against_the_fastest_peer() {
        let beside_peers = |own| [(Millrace, own), (Valkey, 2.0), (Nats, 4.0), (RabbitMq, 1.0)];
        let met = Verdict { ratio: Some(3.0), rival: Some(Nats), met: true };
        assert_eq!(verdict(Row::Publish, &beside_peers(12.0)), Some(met));
        assert!(!verdict(Row::Publish, &beside_peers(11.9)).unwrap().met);
    }

    #[test]
    fn a_latency_is_held_against_the_quickest_peer_that_syncs() {
        let medians = [(Millrace, 1.0), (Valkey, 2.0), (Nats, 0.5), (NatsSyncing, 3.0), (RabbitMq, 4.0)];
        let met = Verdict { ratio: Some(0.5), rival: Some(Valkey), met: true };
        assert_eq!(verdict(Row::Latency, &medians), Some(met));
    }

    #[test]
    fn a_figure_at_its_limit_is_not_under_it() {
        assert!(verdict(Row::Idle, &[(Millrace, 34.9)]).unwrap().met);
        assert!(!verdict(Row::Idle, &[(Millrace, 35.0)]).unwrap().met);
    }

    #[test]
    fn there_is_no_verdict_while_a_peer_is_missing() {
        assert_eq!(verdict(Row::Publish, &[(Millrace, 9.0), (RabbitMq, 1.0)]), None);
    }
}

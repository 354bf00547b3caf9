//! How a broker stands, as `millrace nodes` shows it. The admin API carries it as text.

use crate::proto::admin::NodeStatus;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerState {
    Up,
    /// It answers, and its disk has no room for publishes.
    Full,
    Stopping,
    Down,
    Draining,
    /// It holds nothing any more, and may be removed.
    Drained,
    /// A broker with an empty volume has taken its address.
    Replaced,
    /// A recovery has given it up.
    Lost,
    /// A state of a later release.
    Unknown,
}

impl BrokerState {
    const KNOWN: [Self; 8] = [
        Self::Up,
        Self::Full,
        Self::Stopping,
        Self::Down,
        Self::Draining,
        Self::Drained,
        Self::Replaced,
        Self::Lost,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Full => "full",
            Self::Stopping => "stopping",
            Self::Down => "down",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Replaced => "replaced",
            Self::Lost => "lost",
            Self::Unknown => "unknown",
        }
    }
}

impl NodeStatus {
    pub fn state(&self) -> BrokerState {
        BrokerState::KNOWN
            .into_iter()
            .find(|state| state.as_str() == self.state)
            .unwrap_or(BrokerState::Unknown)
    }
}

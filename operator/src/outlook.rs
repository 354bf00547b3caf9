//! What the autoscaler tells the groups' controller.

use crate::state::State;

/// How a group's workload stands with the autoscaler.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// That of the group, which all of this is about.
    pub generation: i64,
    pub scale: Option<Scale>,
    pub last_step: Option<String>,
    pub trouble: Option<State>,
}

/// A workload's `/scale`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scale {
    pub wanted: u32,
    pub present: u32,
    pub selector: Option<String>,
}

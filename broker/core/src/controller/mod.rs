//! What nodes decide about the cluster from the catalog and from what they hear of each other. None of it is
//! replicated: most of it ends in a [`Command`](crate::catalog::Command) for the catalog.

mod founding;
mod nodes;
mod recovery;
mod steps;

pub use founding::{Decision, Greeting, Newcomer};
pub use nodes::{Presence, check_drain, is_evictable, state_of};
pub use recovery::{Loss, Survey, Survivor};
pub use steps::{Rollout, Turn};

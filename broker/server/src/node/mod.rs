//! What every node does, whether or not it leads anything.

pub mod answer;
pub mod hosting;
pub mod housekeeping;
pub mod membership;
pub mod readiness;
pub mod recover;
pub mod scrub;
pub mod stores;
pub mod timekeeping;

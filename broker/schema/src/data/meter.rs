//! Ends an evaluation that takes too long or builds too many errors.

use std::cell::Cell;

use crate::limits;

/// The allowance for one run of the validator.
///
/// The library cannot be interrupted. So once the meter has stopped, every container yields nothing more and
/// every string is empty, the run soon ends, and whatever it concludes from then on must be discarded.
pub struct Meter {
    steps: Cell<usize>,
    errors: Cell<usize>,
}

impl Meter {
    pub fn new(data_bytes: usize) -> Self {
        Self { steps: Cell::new(limits::steps(data_bytes)), errors: Cell::new(limits::ERRORS) }
    }

    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.steps.get() == 0
    }

    /// Whether it stopped for the steps, and not for the errors.
    pub fn ran_out_of_steps(&self) -> bool {
        self.has_stopped() && self.errors.get() > 0
    }

    /// Whether the run may go on.
    #[inline]
    pub(super) fn spend(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get().saturating_sub(steps));
        !self.has_stopped()
    }

    pub(super) fn spend_errors(&self, errors: usize) {
        self.errors.set(self.errors.get().saturating_sub(errors));
        if self.errors.get() == 0 {
            self.steps.set(0);
        }
    }
}

//! Telling a person how far a search has come.

use indicatif::{ProgressBar, ProgressDrawTarget};

/// One line on standard error, if that is a terminal. Dropping it takes the line away.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn show(text: String) -> Self {
        let line = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
        line.set_style(indicatif::ProgressStyle::default_spinner());
        line.set_message(text);
        Self(line)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

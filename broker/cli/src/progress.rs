//! Telling a person how far a search or a copy has come.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const DRAW_EVERY: Duration = Duration::from_millis(100);

/// One line on standard error, if that is a terminal. Dropping it takes the line away.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn show(text: String) -> Self {
        let line = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
        line.set_style(ProgressStyle::default_spinner());
        line.set_message(text);
        Self(line)
    }
}

/// Shows a bar while `work` runs. `bytes` gives what is done, and the total.
pub async fn bar<T>(work: impl Future<Output = T>, bytes: impl Fn() -> (u64, u64)) -> T {
    let style =
        ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left");
    let bar = Progress(ProgressBar::no_length().with_style(style.expect("the template is valid")));
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(outcome) = tokio::time::timeout(DRAW_EVERY, &mut work).await {
            return outcome;
        }
        let (done, total) = bytes();
        bar.0.set_length(total);
        bar.0.set_position(done);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

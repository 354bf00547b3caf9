//! How long a call is tried again, and what is said when it is given up.

use std::time::Duration;

use millrace_api::{Error, ErrorKind, Result};
use tokio::time::Instant;

/// Outlasts an election, and the restart of a lone broker.
pub const PATIENCE: Duration = Duration::from_secs(30);
const BRIEF_PATIENCE: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(150);

pub struct Retry {
    patience: Duration,
    /// Counts from the first failure.
    deadline: Option<Instant>,
    pause: Duration,
    /// Whether the call changes something, and if so whether an earlier try may have done that.
    maybe_done: Option<bool>,
}

impl Retry {
    pub fn patient() -> Self {
        Self { patience: PATIENCE, deadline: None, pause: FIRST_PAUSE, maybe_done: None }
    }

    pub fn brief() -> Self {
        Self::within(BRIEF_PATIENCE)
    }

    pub fn within(patience: Duration) -> Self {
        Self { patience, ..Self::patient() }
    }

    /// For a call whose caller must hear if it may have taken effect.
    pub fn of_write(self) -> Self {
        Self { maybe_done: Some(false), ..self }
    }

    /// Pauses before the next try, or gives the error to report.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        if let Some(maybe_done) = &mut self.maybe_done {
            *maybe_done |= error.kind == ErrorKind::UnknownOutcome;
        }
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + self.patience);
        // `Pending` says that the change is recorded, which ends the doubt.
        let in_doubt = self.maybe_done == Some(true) && error.kind != ErrorKind::Pending;
        // These refusals may pass, and a later try then learns what the doubtful one did.
        let may_pass =
            matches!(error.kind, ErrorKind::Full | ErrorKind::Unauthenticated | ErrorKind::Forbidden);
        let worth_repeating = error.kind.is_transient() || (in_doubt && may_pass);
        if !worth_repeating || Instant::now() >= deadline {
            return Err(match error.kind {
                _ if in_doubt => unknown_outcome(error, "an earlier try may have taken effect"),
                ErrorKind::Moved | ErrorKind::UnknownOutcome => error.into_kind(ErrorKind::Unavailable),
                _ => error,
            });
        }
        tokio::time::sleep(self.next_pause()).await;
        Ok(())
    }

    /// The backoff alone, with jitter, for a caller that decides by itself what to repeat and until when.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.pause.mul_f64(0.5 + fastrand::f64());
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        pause
    }

    pub async fn run<T, F: Future<Output = Result<T>>>(
        mut self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        loop {
            match attempt().await {
                Ok(answer) => return Ok(answer),
                Err(error) => self.after(error).await?,
            }
        }
    }
}

/// The error of a call that may have had an effect before it met `error`, for the reason `why`. Every
/// other kind would tell the caller that nothing was done.
pub fn unknown_outcome(mut error: Error, why: &str) -> Error {
    if error.kind != ErrorKind::UnknownOutcome {
        error.message = format!("{error}; {why}");
    }
    error.into_kind(ErrorKind::UnknownOutcome)
}

/// The answers to the parts of one write. A failure says that nothing was done only if that holds for all.
pub fn all_parts<T>(parts: Vec<Result<T>>) -> Result<Vec<T>> {
    let maybe_done = parts
        .iter()
        .any(|part| part.as_ref().err().is_none_or(|error| error.kind == ErrorKind::UnknownOutcome));
    let answers: Result<Vec<T>> = parts.into_iter().collect();
    answers.map_err(|error| {
        if maybe_done {
            unknown_outcome(error, "the call may have taken effect in other partitions")
        } else {
            error
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn given_up(retry: Retry, first: ErrorKind) -> ErrorKind {
        let mut kinds = std::iter::once(first).chain(std::iter::repeat(ErrorKind::Moved));
        retry
            .run(|| std::future::ready(Err::<(), _>(kinds.next().unwrap().because("no"))))
            .await
            .unwrap_err()
            .kind
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_may_have_happened_is_never_reported_as_not_done() {
        assert_eq!(
            given_up(Retry::patient().of_write(), ErrorKind::UnknownOutcome).await,
            ErrorKind::UnknownOutcome
        );
        assert_eq!(given_up(Retry::patient().of_write(), ErrorKind::Busy).await, ErrorKind::Unavailable);
        assert_eq!(given_up(Retry::patient(), ErrorKind::UnknownOutcome).await, ErrorKind::Unavailable);
    }

    async fn refused_after_doubt(refusal: ErrorKind) -> Error {
        let mut kinds = std::iter::once(ErrorKind::UnknownOutcome).chain(std::iter::repeat(refusal));
        let attempt = || std::future::ready(Err::<(), _>(kinds.next().unwrap().because("refused")));
        Retry::patient().of_write().run(attempt).await.unwrap_err()
    }

    #[tokio::test(start_paused = true)]
    async fn no_refusal_hides_an_earlier_try_of_unknown_outcome() {
        use ErrorKind::{
            Busy, Conflict, Forbidden, Full, Internal, Invalid, NotFound, TooLarge, Unsupported,
        };
        for refusal in [Busy, Conflict, Forbidden, Full, Internal, Invalid, NotFound, TooLarge, Unsupported] {
            let error = refused_after_doubt(refusal).await;
            assert_eq!(error.kind, ErrorKind::UnknownOutcome, "{refusal:?}");
            assert!(error.message.starts_with("refused"), "{error}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_that_is_known_to_be_recorded_is_no_longer_in_doubt() {
        assert_eq!(refused_after_doubt(ErrorKind::Pending).await.kind, ErrorKind::Pending);
    }

    #[test]
    fn a_write_that_one_partition_took_is_not_reported_as_not_done() {
        let failed = |kind: ErrorKind| Err::<(), _>(kind.because("no"));
        for (other, expected) in [
            (Ok(()), ErrorKind::UnknownOutcome),
            (failed(ErrorKind::UnknownOutcome), ErrorKind::UnknownOutcome),
            (failed(ErrorKind::Busy), ErrorKind::Unavailable),
        ] {
            assert_eq!(all_parts(vec![failed(ErrorKind::Unavailable), other]).unwrap_err().kind, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn bad_input_is_not_tried_again() {
        let start = Instant::now();
        assert_eq!(given_up(Retry::patient(), ErrorKind::Invalid).await, ErrorKind::Invalid);
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
}

//! Publishing a request's messages, as HTTP and gRPC both do.

use millrace_api::{ErrorKind, Message, Result, Timing};
use millrace_client::{Published, Topic};

use crate::{session::Permitted, spans::Span};

/// A message's id, and what became of it.
pub type Outcome = (String, Result<Published>);

/// Queues the messages. The future that it gives fails only if none of them was confirmed.
pub async fn start(
    topic: &Permitted<Topic>,
    messages: Vec<Message>,
    expected: Option<u64>,
    timing: Timing,
) -> Result<impl Future<Output = Result<Vec<Outcome>>> + use<>> {
    let messages = topic.timed(messages, timing).await?;
    let ids: Vec<_> = messages.iter().map(|message| message.id().to_owned()).collect();
    let span = |(index, message)| Some((index, Span::publish(&topic.name.name, message)?));
    let spans: Vec<_> = messages.iter().enumerate().filter_map(span).collect();
    let confirmations = match topic.send_expecting(messages, expected).await {
        Ok(confirmations) => confirmations,
        Err(error) => {
            spans.into_iter().for_each(|(_, span)| span.fail(&error.message));
            return Err(error);
        }
    };
    Ok(async move {
        let results = confirmations.await;
        for (index, span) in spans {
            if let Some(Err(error)) = results.get(index) {
                span.fail(&error.message);
            }
        }
        let errors = results.iter().filter_map(|result| result.as_ref().err());
        // "Nothing was stored" may be said only if it holds for every message.
        match errors.max_by_key(|error| (error.kind == ErrorKind::UnknownOutcome, !error.kind.is_transient()))
        {
            Some(error) if results.iter().all(Result::is_err) => Err(error.clone()),
            _ => Ok(ids.into_iter().zip(results).collect()),
        }
    })
}

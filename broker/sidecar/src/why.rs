//! What HTTP and gRPC both make of the question why a message has not been handled.

use millrace_api::{Error, Result, proto::v1::WhyRequest};
use millrace_client::{Question, Sought};

use crate::read;

pub fn question(
    WhyRequest { id, key, partition, offset, tenant, cursor, .. }: WhyRequest,
) -> Result<Question> {
    let mut question = Question::from(match (id, key, read::place(partition, offset)?) {
        (Some(id), None, None) => Sought::Id(id),
        (None, Some(key), None) => Sought::Key(key),
        (None, None, Some((partition, offset))) => Sought::At(partition, offset),
        _ => return Err(Error::invalid("give one of `id`, `key`, and `partition` with `offset`")),
    });
    (question.tenant, question.cursor) = (tenant, read::cursor(&cursor)?);
    Ok(question)
}

//! Reading a request's path, query and JSON body. Whatever is not understood is refused by name.

use std::{fmt, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{Uri, request::Parts},
};
use millrace_api::{Error, Name, Result, Right, duration};
use millrace_client::{Subscription, Topic};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};

use super::{Problem, body::Payload, lists};
use crate::session::{Permitted, Session, Sessions};

const CAUSE_BYTES: usize = 300;
const FILTERS: [&str; 6] = ["tenant", "key", "id", "ids", "reason", "reasonContains"];

/// The resource that the path names.
pub struct Target {
    session: Session,
    namespace: String,
    name: String,
}

impl Target {
    pub async fn topic(&self, right: Right) -> Result<Permitted<Topic>> {
        self.session.topic(&self.namespace, &self.name, right).await
    }

    pub async fn subscription(&self, right: Right) -> Result<Permitted<Subscription>> {
        self.session.subscription(&self.namespace, &self.name, right).await
    }
}

impl FromRequestParts<Sessions> for Target {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, sessions: &Sessions) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Segments {
            namespace: Option<String>,
            name: String,
        }
        let segments = Path::from_request_parts(parts, sessions).await;
        let Path(Segments { namespace, name }) =
            segments.map_err(|_| Error::invalid("the path is not valid UTF-8"))?;
        Name::new(namespace.as_deref().unwrap_or("default"), &name)?;
        Ok(Self {
            session: sessions.open(&parts.extensions)?,
            namespace: namespace.unwrap_or_default(),
            name,
        })
    }
}

pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Query::try_from_uri(uri).map(|Query(query)| query).map_err(|rejection| {
        let text = rejection.body_text();
        invalid("the query", text.split_once(": ").map_or(&text, |(_, cause)| cause))
    })
}

/// A JSON body, whatever its content type says. An empty body is `{}`.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Sessions> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, sessions: &Sessions) -> Result<Self, Problem> {
        // A filter that was passed over would have a cancel or a purge reach more than was meant.
        let mut names =
            request.uri().query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next());
        if let Some(name) = names.find(|name| FILTERS.contains(name)) {
            let error = Error::invalid(format!(
                "this route takes no `{name}` in its query: say in the JSON body what it is for"
            ));
            return Err(Problem::from(error).after_reading(request).await);
        }
        let payload = Payload::from_request(request, sessions).await?;
        let text = payload.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&payload.body).trim_ascii();
        if text.first().is_some_and(|first| *first != b'{') {
            return Err(Error::invalid("the body must be a JSON object").into());
        }
        lists::check(text)?;
        let mut parser = serde_json::Deserializer::from_slice(if text.is_empty() { b"{}" } else { text });
        let value = serde_path_to_error::deserialize(&mut parser)
            .map_err(|error| invalid("the body", &error.to_string()))?;
        parser.end().map_err(|error| invalid("the body", &error.to_string()))?;
        Ok(Self(value))
    }
}

/// For a filter that may be left out. It refuses `null`, so that a script's unset variable cannot widen a purge or a
/// cancel to everything.
pub fn not_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer).map(Some)
}

/// A duration such as `5s`. Of bare numbers only 0 is taken, since no unit can be assumed.
#[derive(Clone, Copy, Default)]
pub struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SpanVisitor)
    }
}

/// Refuses a list or an object at its first byte, so that none is built in memory.
struct SpanVisitor;

impl de::Visitor<'_> for SpanVisitor {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a duration such as 5s")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        if text == "0" { Ok(Span::default()) } else { duration::parse(text).map(Span).map_err(E::custom) }
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Span, E> {
        self.visit_str(&number.to_string())
    }
}

fn invalid(part: &str, cause: &str) -> Error {
    Error::invalid(&cause[..cause.floor_char_boundary(CAUSE_BYTES)]).about(part)
}

//! Errors as RFC 9457 problem documents.

use std::time::Duration;

use axum::{
    extract::Request,
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
};
use millrace_api::{Error, ErrorKind, proto::v1::Violation};
use serde::{Serialize, Serializer};

use crate::discard::discard_unasked;

#[derive(Debug, Serialize)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    #[serde(serialize_with = "as_number")]
    status: StatusCode,
    detail: String,
    #[serde(rename = "currentVersion", skip_serializing_if = "Option::is_none")]
    current_version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errors: Option<Vec<Violation>>,
    #[serde(skip)]
    retry_after: Duration,
}

impl Problem {
    pub fn new(status: StatusCode, detail: String) -> Self {
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status,
            detail,
            current_version: None,
            errors: None,
            retry_after: Duration::ZERO,
        }
    }

    /// For a request that is refused unread, whose sender must still get the answer.
    pub async fn after_reading(self, request: Request) -> Self {
        let (parts, body) = request.into_parts();
        discard_unasked(&parts.headers, body).await;
        self
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status =
            StatusCode::from_u16(error.kind.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let errors = (error.kind == ErrorKind::SchemaViolation).then_some(error.errors);
        let retry_after = error.retry_after.unwrap_or_default();
        Self {
            current_version: error.current_version,
            errors,
            retry_after,
            ..Self::new(status, error.message)
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response =
            (self.status, [(CONTENT_TYPE, "application/problem+json")], axum::Json(&self)).into_response();
        if matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response
                .headers_mut()
                .insert(RETRY_AFTER, (self.retry_after.as_secs_f64().ceil() as u64).max(1).into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(
                axum::http::header::WWW_AUTHENTICATE,
                HeaderValue::from_static("Bearer realm=\"millrace\""),
            );
        }
        response
    }
}

fn as_number<S: Serializer>(status: &StatusCode, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u16(status.as_u16())
}

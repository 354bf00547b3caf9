//! What every request passes before its route: it is counted, and turned away if it comes from a web page,
//! if there is no room for it, or if its caller is not known.

mod browser;
mod capacity;
mod frames;

use std::{sync::Arc, time::Instant};

use axum::{
    extract::{Request, State},
    http::{
        Version,
        header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
pub use capacity::{Capacity, Room};
use millrace_api::{Caller, Error, ErrorKind, Result};

use crate::{LocalBroker, Metrics, hooks, listen::Origin, metrics, problem::Problem, seats::Seat};

pub struct Front {
    pub broker: Option<Arc<dyn LocalBroker>>,
    pub capacity: Capacity,
    pub metrics: Metrics,
    /// Whether a request must name a host that no other site can be made to look like.
    pub checks_host: bool,
}

pub async fn screen(State(front): State<Arc<Front>>, request: Request, next: Next) -> Response {
    let (start, route) = (Instant::now(), metrics::route(&request));
    let response = front.pass(request, next).await;
    let failure = ErrorKind::in_headers(response.headers()).map(ErrorKind::http_status);
    front.metrics.count_request(route, failure.unwrap_or(response.status().as_u16()), start.elapsed());
    response
}

/// An error, in the protocol that the request speaks.
pub async fn refuse(request: Request, error: Error) -> Response {
    if is_grpc(&request) {
        tonic::Status::from(error).into_http()
    } else {
        Problem::from(error).after_reading(request).await.into_response()
    }
}

/// Over HTTP/1.1 the answer also ends the connection. The client would otherwise use it again, and be cut off
/// in the middle of a request.
async fn refuse_connection(request: Request, error: Error) -> Response {
    let close = (request.version() < Version::HTTP_2).then_some([(CONNECTION, "close")]);
    (close, refuse(request, error).await).into_response()
}

pub fn is_grpc(request: &Request) -> bool {
    request.headers().get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

impl Front {
    async fn pass(&self, mut request: Request, next: Next) -> Response {
        if let Err(error) = browser::check(request.headers(), request.uri(), self.checks_host) {
            return refuse(request, error).await;
        }
        let path = request.uri().path();
        // A kubelet and Prometheus have no token, and must be answered however busy the process is.
        if [hooks::HEALTH, "/readyz", "/metrics", "/grpc.health.v1.Health/Check"].contains(&path) {
            return next.run(frames::bound_small(request)).await;
        }
        let (origin, seat) = request.extensions().get::<(Origin, Arc<Seat>)>().cloned().unzip();
        let caller = match self.identify(&request, origin.unwrap_or(Origin::Plain)) {
            Ok(caller) => caller,
            Err(error) => return refuse(request, error).await,
        };
        if let Some(Err(error)) = seat.map(|seat| seat.claim(&caller)) {
            return refuse_connection(request, error).await;
        }
        let place = match self.capacity.admit(&request, &caller) {
            Ok(place) => place,
            Err(error) => return refuse(request, error).await,
        };
        request.extensions_mut().insert(caller);
        request.extensions_mut().insert(place.room.clone());
        // A call that takes one message keeps its room until it is answered.
        let (request, _kept) = if request.uri().path().starts_with("/v1/") {
            (request, None)
        } else {
            frames::bound(request, &place.room)
        };
        place.hold_for(next.run(request).await)
    }

    fn identify(&self, request: &Request, origin: Origin) -> Result<Caller> {
        if origin == Origin::Exposed {
            return Err(Error::invalid("this broker speaks TLS: use an https:// URL"));
        }
        // A sidecar lends its own token to whoever can reach it.
        let Some(broker) = &self.broker else { return Ok(Caller::Administrator) };
        let token = request.headers().get(AUTHORIZATION).map(|value| {
            let (scheme, token) = value.to_str().unwrap_or_default().split_once(' ').unwrap_or_default();
            if scheme.eq_ignore_ascii_case("bearer") { token.trim() } else { "" }
        });
        broker.identify(token, origin == Origin::Broker)
    }
}

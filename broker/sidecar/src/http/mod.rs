//! The HTTP routes under `/v1`.

mod body;
mod delayed;
mod extract;
mod failures;
mod listing;
mod lists;
mod subscriptions;
mod tenants;
mod topics;

use axum::{
    Router,
    routing::{MethodRouter, get, post},
};

use crate::problem::Problem;
use crate::session::Sessions;

pub fn router(sessions: Sessions) -> Router {
    let routes =
        table().into_iter().fold(Router::new(), |router, (_, path, handler)| router.route(path, handler));
    Router::new().nest("/v1", routes.clone()).nest("/v1/namespaces/{namespace}", routes).with_state(sessions)
}

/// Each route's method, and its path below `/v1`.
pub fn routes() -> impl Iterator<Item = (&'static str, &'static str)> {
    table().into_iter().map(|(method, path, _)| (method, path))
}

fn table() -> Vec<(&'static str, &'static str, MethodRouter<Sessions>)> {
    vec![
        ("GET", "/topics", get(listing::topics)),
        ("GET", "/subscriptions", get(listing::subscriptions)),
        ("GET", "/groups", get(listing::groups)),
        ("GET", "/topics/{name}", get(topics::describe)),
        ("GET", "/topics/{name}/messages", get(topics::read)),
        ("POST", "/topics/{name}/messages", post(topics::publish)),
        ("POST", "/topics/{name}/forget", post(topics::forget)),
        ("GET", "/topics/{name}/delayed", get(delayed::list)),
        ("POST", "/topics/{name}/delayed/cancel", post(delayed::cancel)),
        ("GET", "/topics/{name}/schemas", get(topics::schemas)),
        ("GET", "/subscriptions/{name}", get(subscriptions::describe)),
        ("POST", "/subscriptions/{name}/receive", post(subscriptions::receive)),
        ("POST", "/subscriptions/{name}/ack", post(subscriptions::ack)),
        ("POST", "/subscriptions/{name}/nack", post(subscriptions::nack)),
        ("POST", "/subscriptions/{name}/release", post(subscriptions::release)),
        ("POST", "/subscriptions/{name}/reject", post(subscriptions::reject)),
        ("POST", "/subscriptions/{name}/extend", post(subscriptions::extend)),
        ("POST", "/subscriptions/{name}/seek", post(subscriptions::seek)),
        ("POST", "/subscriptions/{name}/seek/preview", post(subscriptions::preview_seek)),
        ("GET", "/subscriptions/{name}/why", get(subscriptions::why)),
        ("GET", "/subscriptions/{name}/tenants", get(tenants::list)),
        ("POST", "/subscriptions/{name}/tenants/pause", post(tenants::pause)),
        ("POST", "/subscriptions/{name}/tenants/resume", post(tenants::resume)),
        ("POST", "/subscriptions/{name}/tenants/skip", post(tenants::skip)),
        ("GET", "/subscriptions/{name}/dead-letters", get(failures::dead_letters)),
        ("GET", "/subscriptions/{name}/dead-letters/summary", get(failures::summarize_dead_letters)),
        ("POST", "/subscriptions/{name}/dead-letters/redrive", post(failures::redrive)),
        ("POST", "/subscriptions/{name}/dead-letters/purge", post(failures::purge)),
        ("GET", "/subscriptions/{name}/failing", get(failures::failing)),
        ("GET", "/subscriptions/{name}/failing/summary", get(failures::summarize_failing)),
        ("POST", "/subscriptions/{name}/failing/dead-letter", post(failures::dead_letter)),
    ]
}

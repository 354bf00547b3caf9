//! `millrace.v1`, with reflection and health.

mod lists;
mod subscriptions;
mod topics;

use std::{convert::Infallible, sync::Arc};

use axum::{Router, extract::Request, middleware, response::IntoResponse};
use millrace_api::{
    limits,
    proto::{
        PUBLIC_DESCRIPTORS,
        v1::{subscriptions_server, topics_server},
    },
};
use tokio::sync::Semaphore;
use tonic::server::NamedService;
use tonic_health::ServingStatus;

use crate::{
    Readiness,
    session::{Session, Sessions},
};

pub fn router(sessions: Sessions) -> Router {
    let service = Service { sessions, pipelined: Arc::new(Semaphore::new(limits::FRAME_BYTES)) };
    let topics =
        topics_server::TopicsServer::new(service.clone()).max_decoding_message_size(limits::FRAME_BYTES);
    mount(topics)
        .merge(mount(subscriptions_server::SubscriptionsServer::new(service)))
        .route_layer(middleware::map_request(lists::bound))
}

/// Reflection, in both of its versions, and health.
pub fn discovery(readiness: Readiness) -> Router {
    let (reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(async move {
        let names = ["", topics_server::SERVICE_NAME, subscriptions_server::SERVICE_NAME];
        for name in names {
            reporter.set_service_status(name, ServingStatus::NotServing).await;
        }
        readiness.ready().await;
        for name in names {
            reporter.set_service_status(name, ServingStatus::Serving).await;
        }
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(PUBLIC_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let valid = "the descriptors were compiled with this program";
    mount(health)
        .merge(mount(reflection().build_v1().expect(valid)))
        .merge(mount(reflection().build_v1alpha().expect(valid)))
}

#[derive(Clone)]
struct Service {
    sessions: Sessions,
    /// For the bytes that streams have queued, and not had confirmed.
    pipelined: Arc<Semaphore>,
}

impl Service {
    fn open<T>(&self, request: tonic::Request<T>) -> millrace_api::Result<(Session, T)> {
        Ok((self.sessions.open(request.extensions())?, request.into_inner()))
    }
}

fn mount<S>(service: S) -> Router
where
    S: tower::Service<Request, Error = Infallible, Response: IntoResponse, Future: Send> + NamedService,
    S: Clone + Send + Sync + 'static,
{
    Router::new().route_service(&format!("/{}/{{call}}", S::NAME), service)
}

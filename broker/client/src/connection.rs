//! A way to reach one node.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use hyper_util::rt::TokioIo;
use millrace_api::{
    Caller, Error, Result, limits,
    proto::{
        FORWARDED_HEADER, NODE_HEADER, admin::admin_client::AdminClient, broker::broker_client::BrokerClient,
        kafka::kafka_client::KafkaClient,
    },
};
use tonic::{
    body::Body,
    service::Routes,
    transport::{Channel, Endpoint},
};
use tower::{Service, ServiceExt, service_fn};

use crate::dialer::{Dialer, parse_url};

/// Together, how long a node that has fallen silent holds up the calls that wait on it.
const PING_EVERY: Duration = Duration::from_secs(1);
const PING_ANSWERED_WITHIN: Duration = Duration::from_secs(4);
/// The default windows of 64 KiB would cost a round trip for every chunk of a batch.
const WINDOW_BYTES: u32 = 4 << 20;

/// A caller for whom a broker acts, and the `Authorization` with which the other brokers know that caller.
pub type Principal = Arc<(Caller, HeaderValue)>;

#[derive(Clone)]
pub struct Connection {
    transport: Transport,
    /// The node that calls are for, where the other end may be another.
    node: Option<HeaderValue>,
    acts_for: Option<Principal>,
    /// Whether a broker is calling.
    forwards: bool,
}

#[derive(Clone)]
enum Transport {
    Network(Channel, Dialer),
    /// The broker in this process.
    Local(Routes),
}

impl Connection {
    /// Connects at the first call, and again whenever the connection has broken.
    pub fn lazy(url: &str, dialer: &Dialer) -> Result<Self> {
        let (dialer, authority) = (dialer.clone(), parse_url(url)?.into_parts().authority);
        // The dialer sees to TLS, of which tonic must not hear.
        let plain =
            format!("http://{}", authority.map(|authority| authority.to_string()).unwrap_or_default());
        let endpoint = Endpoint::from_shared(plain)
            .map_err(|error| Error::invalid(error.to_string()))?
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_ANSWERED_WITHIN)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(4 * WINDOW_BYTES);
        let tcp = dialer.clone();
        let channel = match dialer.simulated {
            None => endpoint
                .connect_with_connector_lazy(service_fn(move |to| tcp.clone().dial(to).map_ok(TokioIo::new))),
            Some(dial) => {
                endpoint.connect_with_connector_lazy(service_fn(move |to| dial(to).map_ok(TokioIo::new)))
            }
        };
        Ok(Self {
            transport: Transport::Network(channel, dialer),
            node: None,
            acts_for: None,
            forwards: false,
        })
    }

    pub fn local(routes: Routes) -> Self {
        Self { transport: Transport::Local(routes.prepare()), node: None, acts_for: None, forwards: false }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.transport, Transport::Local(_))
    }

    /// The same connection, for calls that its other end is to pass on to `node`.
    pub fn towards(&self, node: &str) -> Self {
        Self { node: HeaderValue::from_str(node).ok(), ..self.clone() }
    }

    /// The same connection, for calls with the rights of `principal`.
    pub fn acting_for(&self, principal: Principal) -> Self {
        Self { acts_for: Some(principal), ..self.clone() }
    }

    /// The same connection, for calls by whoever calls `seed`.
    pub fn calling_as(&self, seed: &Self) -> Self {
        Self { forwards: seed.is_local(), acts_for: seed.acts_for.clone(), ..self.clone() }
    }

    pub fn kafka(self) -> KafkaClient<Self> {
        KafkaClient::new(self).max_decoding_message_size(limits::FRAME_BYTES)
    }

    pub fn broker(self) -> BrokerClient<Self> {
        BrokerClient::new(self).max_decoding_message_size(limits::FRAME_BYTES)
    }

    pub fn admin(self) -> AdminClient<Self> {
        AdminClient::new(self).max_decoding_message_size(limits::FRAME_BYTES)
    }
}

impl Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = tonic::transport::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        match self.node.clone() {
            Some(node) => request.headers_mut().insert(NODE_HEADER, node),
            None => request.headers_mut().remove(NODE_HEADER),
        };
        match self.forwards {
            true => request.headers_mut().insert(FORWARDED_HEADER, HeaderValue::from_static("true")),
            false => request.headers_mut().remove(FORWARDED_HEADER),
        };
        if let Some((caller, token)) = self.acts_for.as_deref() {
            request.extensions_mut().insert(caller.clone());
            request.headers_mut().insert(AUTHORIZATION, token.clone());
        }
        match self.transport.clone() {
            Transport::Network(channel, dialer) => {
                dialer
                    .token()
                    .filter(|_| self.acts_for.is_none())
                    .and_then(|token| request.headers_mut().insert(AUTHORIZATION, token));
                channel.oneshot(request).boxed()
            }
            Transport::Local(routes) => {
                // A call that is passed on has its caller already. Any other is the broker's own.
                request.extensions_mut().get_or_insert(Caller::Administrator);
                routes.oneshot(request).map_err(|never| match never {}).boxed()
            }
        }
    }
}

//! The gRPC services. They check what callers send and turn it into calls on replicas.

mod admin;
mod broker;
mod caller;
mod demand;
mod lookup;
mod nodes;
mod publish;
mod remarks;
mod room;
mod seek;
mod tiers;

use std::sync::Arc;

use millrace_api::{
    limits,
    proto::{admin::admin_server::AdminServer, broker::broker_server::BrokerServer},
};
use tonic::service::Routes;

use crate::node::Node;

pub fn routes(node: Arc<Node>) -> Routes {
    let broker = BrokerServer::new(broker::BrokerService::new(node.clone()))
        .max_decoding_message_size(limits::FRAME_BYTES);
    Routes::new(broker).add_service(
        AdminServer::new(admin::AdminService(node)).max_decoding_message_size(limits::FRAME_BYTES),
    )
}

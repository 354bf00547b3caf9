//! The gRPC services. They check what callers send and turn it into calls on replicas.

mod admin;
mod broker;
mod caller;
mod demand;
mod fit;
mod lookup;
mod nodes;
mod publish;
mod refusals;
mod remarks;
mod room;
mod schemas;
mod seek;
mod tenants;
mod tiers;
mod troubles;

pub use admin::AdminService;
pub use broker::BrokerService;
use millrace_api::{
    limits,
    proto::{admin::admin_server::AdminServer, broker::broker_server::BrokerServer},
};
use tonic::service::Routes;
pub use troubles::Troubles;

pub fn routes(broker: BrokerService, admin: AdminService) -> Routes {
    Routes::new(BrokerServer::new(broker).max_decoding_message_size(limits::FRAME_BYTES))
        .add_service(AdminServer::new(admin).max_decoding_message_size(limits::FRAME_BYTES))
}

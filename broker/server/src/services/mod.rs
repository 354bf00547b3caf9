//! The gRPC services. They check what callers send and turn it into calls on replicas.

mod admin;
mod backups;
mod broker;
mod caller;
mod demand;
mod fit;
mod kafka;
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

use std::sync::Arc;

pub use admin::AdminService;
pub use backups::BackupService;
pub use broker::BrokerService;
pub use kafka::KafkaService;
use millrace_api::{
    limits,
    proto::{
        admin::admin_server::AdminServer,
        broker::{backups_server::BackupsServer, broker_server::BrokerServer},
        kafka::kafka_server::KafkaServer,
    },
};
pub use publish::Publisher;
use tonic::service::Routes;
pub use troubles::Troubles;

pub fn routes(
    broker: BrokerService,
    admin: Arc<AdminService>,
    backups: BackupService,
    kafka: KafkaService,
) -> Routes {
    Routes::new(BrokerServer::new(broker).max_decoding_message_size(limits::FRAME_BYTES))
        .add_service(AdminServer::from_arc(admin).max_decoding_message_size(limits::FRAME_BYTES))
        .add_service(BackupsServer::new(backups).max_decoding_message_size(limits::FRAME_BYTES))
        .add_service(KafkaServer::new(kafka).max_decoding_message_size(limits::FRAME_BYTES))
}

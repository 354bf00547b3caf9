//! Brokers that have TLS and ask for tokens, and the guards of those that do not.

mod bounds;
mod exposure;
mod revocation;
mod roles;
mod rotation;
mod routes;

use millrace_tests::{Api, Broker, Output, Trust, millrace, run};

struct Secured {
    broker: Broker,
    trust: Trust,
}

impl Secured {
    /// The manifests go into the namespace `shop`, unless they name another.
    async fn start(manifests: &str) -> Self {
        Self::start_with(manifests, "").await
    }

    async fn start_with(manifests: &str, more_arguments: &str) -> Self {
        let trust = Trust::default();
        let arguments = trust.broker() + " --namespace=shop --admin-namespace=system " + more_arguments;
        Self {
            broker: Broker::start_with(manifests, &Vec::from_iter(arguments.split_whitespace())).await,
            trust,
        }
    }

    async fn administer(&self, arguments: &str, input: &str) -> Output {
        administer(&self.trust, &self.broker, arguments, input).await
    }
}

fn secure_url(broker: &Api) -> String {
    format!("https://{}", broker.address)
}

async fn administer(trust: &Trust, broker: &Api, arguments: &str, input: &str) -> Output {
    let line = format!("{arguments} {} --server={}", trust.administrator(), secure_url(broker));
    run(millrace().args(line.split(' ')), input).await
}

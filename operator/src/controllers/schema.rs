//! The Schema's controller.

use millrace_api::{Format, Need};
use millrace_crds::{DeletionPolicy, Observed, Schema, SchemaSpec, SchemaStatus};

use super::{
    catalog::{self, Prerequisite},
    reconcile::Kind,
};
use crate::{context::Context, desired::Owner, state::State};

impl Kind for Schema {
    type Status = SchemaStatus;

    async fn check_supported(context: &Context, owner: &Owner, spec: &SchemaSpec) -> Result<(), State> {
        let cluster = context.ask(&owner.namespace, async |brokers| brokers.reach().await).await;
        cluster
            .and_then(|cluster| Format::reported(cluster.format).permit(Need::format_2("a Schema")))
            .map_err(|error| catalog::explain(error, &its_topic(owner, spec)))
    }

    async fn converge(
        context: &Context,
        owner: &Owner,
        spec: &SchemaSpec,
        _: &mut SchemaStatus,
    ) -> Result<State, State> {
        let needs = its_topic(owner, spec);
        let mut warnings = catalog::declare(context, owner, spec, &needs).await?;
        for version in spec.versions.iter().filter(|version| version.json_schema.has_boolean_key()) {
            warnings.push(format!(
                "{} has a key true or false. If you wrote y, n, yes, no, on or off, YAML needs it in quotes",
                version.name
            ));
        }
        let names: Vec<_> = spec.versions.iter().map(|version| version.name.as_str()).collect();
        let message = format!("the versions in force are {}", names.join(", "));
        Ok(State::ready(message).with_warnings(warnings))
    }

    async fn withdraw(
        context: &Context,
        owner: &Owner,
        spec: Option<&SchemaSpec>,
        overdue: bool,
    ) -> Result<(), State> {
        // A Schema has no data, so the brokers delete it under either policy.
        catalog::withdraw(context, owner, spec.map(|spec| (spec, DeletionPolicy::Retain)), overdue).await
    }

    fn observed(status: &mut SchemaStatus) -> &mut Observed {
        &mut status.observed
    }
}

fn its_topic(owner: &Owner, spec: &SchemaSpec) -> Prerequisite {
    ("WaitingForTopic", format!("the Topic {}/{}", owner.namespace, spec.topic_ref.name))
}

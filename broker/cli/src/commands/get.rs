//! `millrace get`.

use anyhow::ensure;
use millrace_api::proto::admin::{Kind, resource::Config};
use millrace_client::Listing;
use millrace_crds::export::Manifest;

use super::{delete::KindName, status};
use crate::{
    global::{Global, Output},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    kind: KindName,
    name: Option<String>,
    /// In every namespace that you may see
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

pub async fn run(Args { kind, name, all_namespaces }: Args, global: &Global) -> anyhow::Result<()> {
    let (kind, client, mut listing) = (Kind::from(kind), global.client()?, Listing::default());
    listing.all_namespaces = all_namespaces;
    let mut listed = client.declared(&listing).await?;
    listed.retain(|listed| {
        listed.resource.as_ref().is_some_and(|resource| {
            resource.config.as_ref().map(Config::kind) == Some(kind)
                && name.as_ref().is_none_or(|name| *name == resource.name)
        })
    });
    if let Some(name) = &name {
        ensure!(!listed.is_empty(), "there is no {} named {name:?}", kind.noun());
    }
    if global.asked_output != Output::Yaml {
        return status::show_kind(&client, kind, listed, all_namespaces, global.output).await;
    }
    for (index, listed) in listed.into_iter().enumerate() {
        let Some(resource) = listed.resource else { continue };
        let whole = client.in_namespace(&resource.namespace).resource(kind, &resource.name).await?;
        let separator = if index > 0 { "---\n" } else { "" };
        let note = if listed.retained {
            "# Deleted, with its data retained. Applying this resumes it.\n"
        } else {
            ""
        };
        output::line(format!("{separator}{note}{}", Manifest::of(whole)?.yaml()?.trim_end()))?;
    }
    Ok(())
}

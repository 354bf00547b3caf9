//! What HTTP and gRPC both make of a request about tenants.

use millrace_api::{Error, Result, proto::v1::ForgetResponse};
use millrace_client::{TenantOptions, Topic};

use crate::read;

pub fn list_options(limit: Option<u32>, cursor: &str, tenant: Option<String>) -> Result<TenantOptions> {
    let mut options = TenantOptions::default();
    (options.limit, options.cursor, options.tenant) =
        (limit.unwrap_or(options.limit), read::cursor(cursor)?, tenant);
    Ok(options)
}

pub async fn forget(
    topic: &Topic,
    tenant: Option<&str>,
    subject: Option<&str>,
    all: bool,
) -> Result<ForgetResponse> {
    let subjects = match (tenant, subject, all) {
        (_, Some(subject), false) => topic.forget(tenant.unwrap_or_default(), subject).await?.into(),
        (Some(tenant), None, true) => topic.forget_tenant(tenant).await?,
        (None, None, true) => return Err(Error::invalid("allSubjects needs a `tenant`")),
        _ => return Err(Error::invalid("give either `subject`, or `allSubjects` as true")),
    };
    Ok(ForgetResponse { had_key: subjects > 0, subjects })
}

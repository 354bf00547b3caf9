//! Unwrapping gRPC requests. Each helper that yields a request's content also checks the caller's right to it.

use std::sync::Arc;

use millrace_api::{
    Account, Caller, ErrorKind, Name, Result, Right, Role, SubscriptionId, TopicId,
    proto::{NAMESPACE_HEADER, broker::LookupRequest},
};
use millrace_core::catalog::Object;
use tonic::Request;

use crate::access::Access;

/// The request's caller, which the server in front of these services has attached as an extension.
pub fn of<T>(request: &Request<T>) -> Result<&Caller> {
    request.extensions().get().ok_or_else(|| ErrorKind::Unauthenticated.because("the caller is not known"))
}

pub fn administrator<T>(request: Request<T>) -> Result<Request<T>> {
    match of(&request)?.limited() {
        None => Ok(request),
        Some(account) => Err(ErrorKind::Forbidden.because(format!(
            "{account} may not administer brokers: that takes their certificate or the role {}",
            Role::Admin.name()
        ))),
    }
}

/// Fails unless the caller administers the brokers, or `is_purging` in a `namespace` where it is on call. Returns the
/// account of one who is on call.
pub fn purger<T>(request: &Request<T>, namespace: &str, is_purging: bool) -> Result<Option<Arc<Account>>> {
    let Some(account) = of(request)?.limited() else { return Ok(None) };
    own_namespace(request, namespace)?;
    match account.role() {
        _ if !is_purging => Err(account.lacks(Role::Admin, "delete a resource")),
        Some(Role::OnCall) => Ok(Some(account.clone())),
        _ => Err(account.lacks(Role::OnCall, "purge")),
    }
}

/// The namespace that a request means: `named` unless empty, else the namespace header, else the caller's own.
pub fn namespace<'a, T>(request: &'a Request<T>, named: &'a str) -> Result<&'a str> {
    let stated = || request.metadata().get(NAMESPACE_HEADER).and_then(|value| value.to_str().ok());
    Ok(Some(named).filter(|named| !named.is_empty()).or_else(stated).unwrap_or(of(request)?.namespace()))
}

/// Like [`namespace`], but fails if an account names a namespace other than its own.
pub fn own_namespace<'a, T>(request: &'a Request<T>, named: &'a str) -> Result<&'a str> {
    let namespace = namespace(request, named)?;
    of(request)?.check_own_namespace(namespace).map(|()| namespace)
}

pub async fn name(access: &Access, request: &Request<LookupRequest>, right: Right) -> Result<Name> {
    let name = Name::new(namespace(request, &request.get_ref().namespace)?, &request.get_ref().name)?;
    access.authorize(of(request)?, right, Object::Named(&name)).await.map(|()| name)
}

/// Returns the request's content if its caller has `right` on the topic or subscription whose id `id` extracts.
/// Checking that one id is enough, since a partition knows only its own topic's subscriptions.
pub async fn open<T>(access: &Access, request: Request<T>, right: Right, id: fn(&T) -> u64) -> Result<T> {
    let object = object(right, id(request.get_ref()));
    let caller = of(&request)?.clone();
    access.authorize(&caller, right, object).await.map(|()| request.into_inner())
}

/// Like [`open`], but runs `work` on the content, and cancels it as soon as the caller loses the right.
pub async fn wait<T, U>(
    access: &Access,
    request: Request<T>,
    right: Right,
    id: fn(&T) -> u64,
    work: impl AsyncFnOnce(T) -> Result<U>,
) -> Result<U> {
    let (caller, object) = (of(&request)?.clone(), object(right, id(request.get_ref())));
    access.authorize(&caller, right, object).await?;
    tokio::select! {
        biased;
        refusal = access.revoked(&caller, right, object) => Err(refusal),
        outcome = work(request.into_inner()) => outcome,
    }
}

fn object(right: Right, id: u64) -> Object<'static> {
    if right.is_on_topic() { Object::Topic(TopicId(id)) } else { Object::Subscription(SubscriptionId(id)) }
}

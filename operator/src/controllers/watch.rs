//! Watching a kind. Resources are watched untyped, so that one that does not decode stops no other.

use futures::Stream;
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject},
    runtime::{
        WatchStreamExt,
        reflector::{Store, store::Writer},
        watcher,
    },
};

/// The API server ends a watch after this long. The client ends one that has been silent for a little longer.
const WATCH_SECONDS: u32 = 20;

pub fn config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS)
}

/// In `namespace`, or else in all.
pub fn api<K: Resource<DynamicType = ()>>(
    kube: &kube::Client,
    namespace: Option<&str>,
) -> Api<DynamicObject> {
    let kind = ApiResource::erase::<K>(&());
    namespace.map_or_else(
        || Api::all_with(kube.clone(), &kind),
        |namespace| Api::namespaced_with(kube.clone(), namespace, &kind),
    )
}

/// The store follows for as long as the stream of changed objects is polled.
pub fn reflect<K>(
    api: Api<K>,
    kind: K::DynamicType,
) -> (Store<K>, impl Stream<Item = Result<K, watcher::Error>> + Send)
where
    K: Resource<DynamicType: Eq + std::hash::Hash + Clone + Send + Sync>
        + Clone
        + serde::de::DeserializeOwned
        + std::fmt::Debug
        + Send
        + Sync
        + 'static,
{
    let writer = Writer::new(kind);
    let slim = |object: &mut K| {
        let meta = object.meta_mut();
        (meta.managed_fields, meta.annotations) = (None, None);
    };
    (
        writer.as_reader(),
        watcher(api, config()).default_backoff().modify(slim).reflect(writer).applied_objects(),
    )
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, time::Duration};

    use axum::{
        body::{Body, Bytes},
        http::{Request, Response},
    };
    use futures::{StreamExt, stream};
    use millrace_crds::Topic;
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_edit_gets_through_a_watch_that_has_gone_silent() {
        let mut watches = 0;
        let server = tower::service_fn(move |request: Request<kube::client::Body>| {
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
            watches += u32::from(is_watch);
            let edit =
                json!({"type": "ADDED", "object": {"metadata": {"name": "edited", "resourceVersion": "2"}}});
            let body = match watches {
                0 => Body::from(json!({"metadata": {"resourceVersion": "1"}, "items": []}).to_string()),
                1 => Body::from_stream(stream::pending::<Result<Bytes, Infallible>>()),
                _ => Body::from(format!("{edit}\n")),
            };
            async { Ok::<_, Infallible>(Response::new(body)) }
        });
        let (_, changes) = reflect(
            api::<Topic>(&kube::Client::new(server, "default"), None),
            ApiResource::erase::<Topic>(&()),
        );
        let changed = tokio::time::timeout(Duration::from_secs(30), std::pin::pin!(changes).next()).await;
        assert_eq!(changed.unwrap().unwrap().unwrap().metadata.name.unwrap(), "edited");
    }
}

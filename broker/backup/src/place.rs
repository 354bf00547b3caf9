//! A folder in an object store or on a disk.

use std::{collections::BTreeMap, fs::DirBuilder, ops::Range, os::unix::fs::DirBuilderExt, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use millrace_api::{Time, excerpt};
use object_store::{
    ObjectStore, ObjectStoreExt, PutPayload, local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use url::Url;

use crate::{Cipher, Error, Result, staging};

/// The variables that `object_store` is given begin with one of these.
const SETTINGS: [&str; 3] = ["AWS_", "GOOGLE_", "AZURE_"];
/// The value of a variable whose name has one of these never appears in an error.
const SECRETS: [&str; 5] = ["KEY", "SECRET", "TOKEN", "PASSWORD", "SAS"];
/// Shorter values would match ordinary words.
const SHORTEST_SECRET: usize = 4;
const CAUSE_BYTES: usize = 1024;

/// A cheap handle.
#[derive(Clone)]
pub struct Place {
    store: Arc<dyn ObjectStore>,
    url: Arc<str>,
    secrets: Arc<[String]>,
    /// The folder of a `file://` place.
    local_root: Option<Arc<std::path::Path>>,
    pub(crate) cipher: Cipher,
}

#[derive(Clone, Debug)]
pub(crate) struct Object {
    /// From the place's root.
    pub path: String,
    pub bytes: u64,
    /// By the store's clock.
    pub written_at: Time,
}

impl Place {
    /// `environment` has the store's settings and credentials. Of two variables with one name, the later counts.
    pub fn open(
        url: &str,
        environment: impl IntoIterator<Item = (String, String)>,
        cipher: Cipher,
    ) -> Result<Self> {
        let url = parse(url.trim())?;
        let settings =
            environment.into_iter().filter(|(name, _)| SETTINGS.iter().any(|start| name.starts_with(start)));
        // A Secret that was made from a file often ends in a line break, which no header may have.
        let settings = BTreeMap::from_iter(settings.map(|(name, value)| (name, value.trim().to_owned())));
        let secrets = settings.iter().filter(|(name, value)| {
            SECRETS.iter().any(|word| name.contains(word))
                && !name.ends_with("_FILE")
                && value.len() >= SHORTEST_SECRET
        });
        let secrets: Arc<[_]> = secrets.map(|(_, value)| value.clone()).collect();
        let name = url.as_str().trim_end_matches('/');
        let (store, root) = object_store::parse_url_opts(&url, settings)
            .map_err(|error| Error::Store { object: name.into(), cause: redact(&error, &secrets) })?;
        let is_local = url.scheme() == "file";
        let local_root = url.to_file_path().ok().filter(|_| is_local).map(Arc::from);
        // A manifest must not reach the disk before the objects that it names.
        let store = if is_local { Box::new(LocalFileSystem::new().with_fsync(true)) } else { store };
        Ok(Self {
            store: Arc::new(PrefixStore::new(store, root)),
            url: name.into(),
            secrets,
            local_root,
            cipher,
        })
    }

    /// A place that ends with the process, for tests.
    pub fn in_memory(name: &str) -> Self {
        let store = Arc::new(object_store::memory::InMemory::new());
        Self {
            store,
            url: format!("memory:///{name}").into(),
            secrets: [].into(),
            local_root: None,
            cipher: Cipher::default(),
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether it is `other`, or a folder below that.
    pub(crate) fn lies_in(&self, other: &Self) -> bool {
        self.url.strip_prefix(&*other.url).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Creates the folder of a `file://` place so that only its owner can read it. One that exists is left as it is.
    pub(crate) fn create_private_folder(&self) -> Result<()> {
        let created = self
            .local_root
            .iter()
            .try_for_each(|root| DirBuilder::new().recursive(true).mode(0o700).create(root));
        created.map_err(|error| Error::Store { object: self.url().into(), cause: error.to_string() })
    }

    pub(crate) fn url_of(&self, path: &str) -> String {
        format!("{}/{path}", self.url).trim_end_matches('/').into()
    }

    pub(crate) async fn put(&self, path: &str, payload: impl Into<PutPayload>) -> Result<()> {
        self.store.put(&path.into(), payload.into()).await.map(drop).map_err(|error| {
            match self.failure(path, error) {
                Error::Missing { object } => {
                    Error::Store { object, cause: "the bucket does not exist".into() }
                }
                error => error,
            }
        })
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Bytes> {
        let get = async { self.store.get(&path.into()).await?.bytes().await };
        get.await.map_err(|error| self.failure(path, error))
    }

    /// Ranges that lie close together are read with one request.
    pub(crate) async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match self.store.get_ranges(&path.into(), ranges).await {
            Ok(parts)
                if parts.iter().map(|part| part.len() as u64).eq(ranges.iter().map(|r| r.end - r.start)) =>
            {
                Ok(parts)
            }
            Ok(_) => Err(self.damaged(path, "it is cut short")),
            // Each store has its own error for a range beyond the end.
            Err(error) => match self.store.head(&path.into()).await {
                Ok(object) if ranges.iter().any(|range| range.end > object.size) => {
                    Err(self.damaged(path, "it is cut short"))
                }
                _ => Err(self.failure(path, error)),
            },
        }
    }

    /// Writes one sealed document, and returns its size.
    pub(crate) async fn write(&self, path: &str, plain: &[u8]) -> Result<u64> {
        let document = self.cipher.seal_document(path, plain)?;
        self.put(path, document.clone()).await.map(|()| document.len() as u64)
    }

    pub(crate) async fn read(&self, path: &str) -> Result<Bytes> {
        self.cipher.open_document(path, &self.get(path).await?).map_err(|flaw| flaw.of(self.url_of(path)))
    }

    pub(crate) async fn read_message<M: prost::Message + Default>(&self, path: &str) -> Result<M> {
        M::decode(self.read(path).await?).map_err(|error| self.damaged(path, error))
    }

    /// All that lies below `folder`, in the order of the paths.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let objects = self.store.list(Some(&folder.into())).map_ok(|object| Object {
            path: object.location.into(),
            bytes: object.size,
            written_at: Time(object.last_modified.timestamp_millis().try_into().unwrap_or_default()),
        });
        let mut objects: Vec<_> = objects.try_collect().await.map_err(|error| self.failure(folder, error))?;
        objects.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        Ok(objects)
    }

    /// The names of the folders at the place's root.
    pub(crate) async fn folders(&self) -> Result<Vec<String>> {
        let listed = self.store.list_with_delimiter(None).await.map_err(|error| self.failure("", error))?;
        Ok(listed.common_prefixes.into_iter().map(String::from).collect())
    }

    /// An object that is gone already is no failure.
    pub(crate) async fn delete(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let paths = Vec::from_iter(paths.into_iter().map(|path| Ok(Path::from(path.as_ref()))));
        let mut outcomes = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failure("", error)),
            }
        }
        Ok(())
    }

    /// Deletes what killed commands had half written below `folder`, and returns its size in bytes. Only a `file://`
    /// place has such files.
    pub(crate) async fn delete_abandoned(&self, folder: &str) -> Result<u64> {
        let Some(root) = &self.local_root else { return Ok(0) };
        let path = root.join(String::from(Path::from(folder)));
        let deleted = tokio::task::spawn_blocking(move || staging::delete_abandoned(&path)).await;
        deleted
            .unwrap_or_else(|error| Err(std::io::Error::other(error)))
            .map_err(|error| Error::Store { object: self.url_of(folder), cause: error.to_string() })
    }

    pub(crate) fn damaged(&self, path: &str, cause: impl ToString) -> Error {
        Error::Damaged { object: self.url_of(path), cause: cause.to_string() }
    }

    fn failure(&self, path: &str, error: object_store::Error) -> Error {
        let object = self.url_of(path);
        match error {
            object_store::Error::NotFound { .. } => Error::Missing { object },
            error => Error::Store { object, cause: redact(&error, &self.secrets) },
        }
    }
}

impl Object {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

fn parse(text: &str) -> Result<Url> {
    let cure = match Url::parse(text) {
        Ok(url) if url.password().is_some() || !url.username().is_empty() || url.query().is_some() => {
            // Not quoted, since it may have credentials.
            return Err(Error::Refused(
                "a backup's URL has no user and no query: put credentials in the environment".into(),
            ));
        }
        Ok(url) if url.fragment().is_some() => "write its # as %23",
        Ok(url) if url.scheme() == "file" && (url.has_host() || !text.starts_with("file://")) => {
            "write three slashes and the whole path, as in file:///var/backups"
        }
        Ok(url)
            if url.scheme() == "file" || (["s3", "gs", "az"].contains(&url.scheme()) && url.has_host()) =>
        {
            return Ok(url);
        }
        _ => "write file:///PATH, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH",
    };
    Err(Error::Refused(format!("{:?} is not a backup's URL: {cure}", excerpt(text))))
}

/// The error with its deepest cause, and without credentials. A server's answer may quote the request that it refuses.
fn redact(error: &object_store::Error, secrets: &[String]) -> String {
    let mut text = error.to_string();
    let deepest = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
    if let Some(cause) = deepest.map(ToString::to_string).filter(|cause| !text.contains(cause)) {
        text = format!("{text}: {cause}");
    }
    // S3 quotes the request after its message. A session token from a workload's identity is in no variable.
    if let Some((message, _)) = text.split_once("</Message>") {
        text = format!("{message}</Message>");
    }
    // Azure's shared access signatures travel in the query of the URL that the error names.
    let without_query = |word: &'_ str| {
        word.split_once('?').filter(|_| word.contains("://")).map_or(word, |(url, _)| url).to_owned()
    };
    let text = Vec::from_iter(text.split_whitespace().map(without_query)).join(" ");
    let text = secrets.iter().fold(text, |text, secret| text.replace(secret, "[hidden]"));
    text[..text.floor_char_boundary(CAUSE_BYTES)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_url_is_refused_with_its_cure_and_without_its_credentials() {
        for (url, cure) in [
            ("/var/backups", "file:///PATH"),
            ("file://backups/daily", "three slashes"),
            ("file:backups", "three slashes"),
            ("https://example.com/backups", "s3://BUCKET"),
            ("s3:///backups", "s3://BUCKET"),
            ("s3://id:hunter2@backups/a", "environment"),
            ("az://backups/a?sig=hunter2", "environment"),
        ] {
            let refusal = parse(url).unwrap_err().to_string();
            assert!(refusal.contains(cure) && !refusal.contains("hunter2"), "{refusal}");
        }
    }

    #[test]
    fn a_stores_error_shows_no_credentials() {
        let source = "GET https://a.example/b?sig=hunter2 failed for AKIA1234: <Message>No</Message><Token>hunter3</Token>".into();
        let text = redact(&object_store::Error::Generic { store: "S3", source }, &["AKIA1234".into()]);
        assert_eq!(
            text,
            "Generic S3 error: GET https://a.example/b failed for [hidden]: <Message>No</Message>"
        );
    }
}

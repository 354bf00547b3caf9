//! The entries of a Secret that holds a certificate.

use anyhow::Context as _;
use k8s_openapi::api::core::v1::Secret;

pub const AUTHORITIES: &str = "ca.crt";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

pub fn text(secret: &Secret, key: &str) -> anyhow::Result<String> {
    let bytes = secret.data.as_ref().and_then(|data| data.get(key));
    bytes
        .and_then(|bytes| String::from_utf8(bytes.0.clone()).ok())
        .with_context(|| format!("it has no {key}"))
}

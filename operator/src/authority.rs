//! The installation's certificate authority. Its Secret has no owner, so it outlives an uninstall.

use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::json;

use crate::{context::Context, names, secret::text};

const CERTIFICATE: &str = "ca.crt";
const KEY: &str = "ca.key";
/// A certificate is valid from this long before it is issued, since other nodes' clocks may be behind.
const BACKDATED_BY: Duration = Duration::from_secs(3600);

pub struct Authority {
    /// In PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Reads the authority from its Secret, and first creates that if it is missing. If two operators create it at
    /// once, both use the one that was stored.
    pub async fn load(context: &Context) -> anyhow::Result<Self> {
        let secrets = context.api::<Secret>(&context.settings.namespace);
        if secrets.get_opt(names::AUTHORITY).await?.is_none() {
            let Self { certificate, issuer } = Self::generate()?;
            let metadata =
                json!({"name": names::AUTHORITY, "labels": {names::MANAGED_BY_LABEL: names::OPERATOR}});
            let data = json!({CERTIFICATE: certificate, KEY: issuer.key().serialize_pem()});
            let secret = serde_json::from_value(json!({"metadata": metadata, "stringData": data}))?;
            match secrets.create(&PostParams::default(), &secret).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                created => drop(created?),
            }
        }
        let secret = secrets.get(names::AUTHORITY).await?;
        let text = |key| {
            text(&secret, key)
                .with_context(|| format!("delete the Secret {}, and a new one is made", names::AUTHORITY))
        };
        Ok(Self {
            certificate: text(CERTIFICATE)?,
            issuer: Issuer::new(parameters(), KeyPair::from_pem(&text(KEY)?)?),
        })
    }

    pub fn generate() -> anyhow::Result<Self> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self {
            certificate: parameters().self_signed(&key)?.pem(),
            issuer: Issuer::new(parameters(), key),
        })
    }

    /// A certificate for both ends of a connection, and its key. One whose key is never stored ends with
    /// its process, and needs no `lifetime`.
    pub fn issue(
        &self,
        names: Vec<String>,
        lifetime: Option<Duration>,
    ) -> anyhow::Result<(rcgen::Certificate, KeyPair)> {
        let (mut parameters, key) =
            (CertificateParams::new(names)?, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?);
        parameters.distinguished_name.push(DnType::CommonName, "Millrace");
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        parameters.use_authority_key_identifier_extension = true;
        if let Some(lifetime) = lifetime {
            let now = SystemTime::now();
            (parameters.not_before, parameters.not_after) =
                ((now - BACKDATED_BY).into(), (now + lifetime).into());
        }
        Ok((parameters.signed_by(&key, &self.issuer)?, key))
    }
}

/// The common name must never change, since the certificates that are in use name it as their issuer.
fn parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "Millrace CA");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    parameters
}

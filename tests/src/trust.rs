//! A certificate authority and an issuer of tokens, with their files in a folder.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use millrace_client::{Client, ConnectOptions};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::free_address;

const ISSUER: &str = "https://issuer.example";
const NAME: &str = "brokers.example";

pub struct Trust {
    dir: TempDir,
    authority: CertifiedIssuer<'static, KeyPair>,
    signer: EncodingKey,
}

impl Default for Trust {
    fn default() -> Self {
        let mut trust = Self { dir: TempDir::new().unwrap(), authority: authority(), signer: signer() };
        trust.write("ca.crt", &trust.authority.pem());
        trust.renew_certificate(30);
        trust.replace_signing_key();
        trust
    }
}

impl Trust {
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Those that a command needs to show the brokers' certificate.
    pub fn administrator(&self) -> String {
        let [ca, certificate, key] =
            ["ca.crt", "tls.crt", "tls.key"].map(|name| self.file(name).display().to_string());
        format!("--ca-file={ca} --cert-file={certificate} --key-file={key}")
    }

    /// Those of `serve`.
    pub fn broker(&self) -> String {
        format!(
            "{} --token-issuer={ISSUER} --token-keys={}",
            self.administrator(),
            self.file("keys.json").display()
        )
    }

    /// Gives the brokers' files a new certificate, and gives the second at which that ends.
    pub fn renew_certificate(&self, days: u64) -> u64 {
        self.issue(NAME, "tls", days)
    }

    /// Writes `STEM.crt` and `STEM.key`.
    pub fn issue(&self, name: &str, stem: &str, days: u64) -> u64 {
        let names = [name.to_owned(), free_address().ip().to_string()];
        let mut parameters = CertificateParams::new(names).unwrap();
        let (key, end) = (KeyPair::generate().unwrap(), now() + days * 86_400);
        parameters.not_after = (SystemTime::UNIX_EPOCH + Duration::from_secs(end)).into();
        self.write(&format!("{stem}.crt"), &parameters.signed_by(&key, &self.authority).unwrap().pem());
        self.write(&format!("{stem}.key"), &key.serialize_pem());
        end
    }

    /// Has a new authority sign from now on. The old one stays trusted.
    pub fn add_authority(&mut self) {
        let old = std::mem::replace(&mut self.authority, authority());
        self.write("ca.crt", &(old.pem() + &self.authority.pem()));
    }

    pub fn drop_old_authorities(&self) {
        self.write("ca.crt", &self.authority.pem());
    }

    /// No earlier token counts after this.
    pub fn replace_signing_key(&mut self) {
        self.signer = signer();
        let key = Jwk::from_encoding_key(&self.signer, Algorithm::ES256).unwrap();
        self.write("keys.json", &json!({"keys": [key]}).to_string());
    }

    /// For `namespace:name`, for an hour.
    pub fn token(&self, account: &str) -> String {
        self.token_with(account, json!({}))
    }

    pub fn token_with(&self, account: &str, other_claims: Value) -> String {
        let (subject, issued) = (format!("system:serviceaccount:{account}"), now());
        let mut claims =
            json!({"iss": ISSUER, "aud": ["millrace"], "sub": subject, "iat": issued, "exp": issued + 3600});
        claims.as_object_mut().unwrap().extend(other_claims.as_object().unwrap().clone());
        jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &self.signer).unwrap()
    }

    /// Writes a token for `account`, over any that it had, and gives the file.
    pub fn token_file(&self, account: &str) -> PathBuf {
        self.write(account, &(self.token(account) + "\n"));
        self.file(account)
    }

    /// One that trusts the authority and shows no certificate.
    pub fn client(&self, url: &str, account: &str) -> Client {
        let mut options = ConnectOptions::default();
        (options.ca_file, options.token_file) = (Some(self.file("ca.crt")), Some(self.token_file(account)));
        Client::connect_with(url, &options).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.file("new"), text).unwrap();
        fs::rename(self.file("new"), self.file(name)).unwrap();
    }
}

/// In seconds, as a token counts.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, format!("CA {}", fastrand::u32(..)));
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

fn signer() -> EncodingKey {
    EncodingKey::from_ec_der(&KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der())
}

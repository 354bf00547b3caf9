//! The keys that sign ServiceAccount tokens. No error quotes a token.

use std::{collections::HashMap, sync::Arc};

use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, errors::ErrorKind as Fault, jwk::Jwk};
use millrace_api::{Account, Error, ErrorKind, Name, Result, Time};
use parking_lot::RwLock;
use serde::Deserialize;

pub const AUDIENCE: &str = "millrace";

const KEYS: usize = 64;
const TOKEN_BYTES: usize = 8192;
const TOKENS_REMEMBERED: usize = 4096;
/// No token can be revoked, and whoever asks for a role's token chooses how long it lasts.
const ROLE_TOKEN_SECONDS: f64 = 3600.0;

pub struct Keys {
    keys: Vec<Key>,
    /// A signature is checked once, and not on every call.
    verified: RwLock<HashMap<Box<str>, Arc<Account>>>,
}

struct Key {
    id: Option<String>,
    fingerprint: u64,
    key: DecodingKey,
    validation: Validation,
}

#[derive(Deserialize)]
struct Set {
    keys: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    exp: f64,
    #[serde(default)]
    iat: f64,
}

impl Keys {
    /// Reads a JSON Web Key Set, and passes over what is no public signing key. Without an `issuer`, the
    /// keys must sign for no other.
    pub fn parse(set: &[u8], issuer: Option<&str>) -> Result<Self> {
        let set: Set = serde_json::from_slice(set).map_err(|error| {
            // The parser's own message may quote the file, which could be a private key given by mistake.
            let (line, column) = (error.line(), error.column());
            Error::invalid(format!(
                "line {line}, column {column}: this is not a JSON Web Key Set, such as {{\"keys\": [...]}}"
            ))
        })?;
        let keys: Vec<_> = set.keys.iter().filter_map(|jwk| Key::new(jwk, issuer)).collect();
        if !(1..=KEYS).contains(&keys.len()) {
            return Err(Error::invalid(format!(
                "the set must have from 1 to {KEYS} RSA, EC or Ed25519 keys for signatures, each with its kty: {} of its {} are",
                keys.len(),
                set.keys.len()
            )));
        }
        Ok(Self { keys, verified: RwLock::default() })
    }

    pub fn verify(&self, token: &str, now: Time) -> Result<Arc<Account>> {
        let known = self.verified.read().get(token).cloned();
        let account = known.map_or_else(|| self.verify_anew(token), Ok)?;
        self.vouch_for(&account, now).map(|()| account)
    }

    /// Fails if the account's token has ceased to count since it was verified.
    pub fn vouch_for(&self, account: &Account, now: Time) -> Result<()> {
        if now >= account.expires {
            Err(refusal("has expired"))
        } else if self.keys.iter().all(|key| key.fingerprint != account.signer) {
            Err(unsigned())
        } else {
            Ok(())
        }
    }

    fn verify_anew(&self, token: &str) -> Result<Arc<Account>> {
        let header = (token.len() <= TOKEN_BYTES).then(|| jsonwebtoken::decode_header(token).ok());
        let header = header.flatten().ok_or_else(|| refusal("is not a JSON Web Token"))?;
        for key in
            self.keys.iter().filter(|key| key.id.is_none() || header.kid.is_none() || key.id == header.kid)
        {
            let claims: Claims = match jsonwebtoken::decode(token, &key.key, &key.validation) {
                Ok(decoded) => decoded.claims,
                Err(error) => match explain(error.kind()) {
                    Some(cause) => return Err(refusal(cause)),
                    None => continue,
                },
            };
            let name =
                claims.sub.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
            let name = name.and_then(|(namespace, name)| Name::new(namespace, name).ok());
            let account = Arc::new(Account {
                name: name.ok_or_else(|| {
                    refusal("has no subject of the form system:serviceaccount:NAMESPACE:NAME")
                })?,
                expires: Time((claims.exp * 1000.0) as u64),
                signer: key.fingerprint,
            });
            if account.role().is_some() && claims.exp - claims.iat > ROLE_TOKEN_SECONDS {
                return Err(refusal("is a role's, and must end within an hour of being issued"));
            }
            let mut verified = self.verified.write();
            if verified.len() >= TOKENS_REMEMBERED {
                verified.clear();
            }
            verified.insert(token.into(), account.clone());
            return Ok(account);
        }
        Err(unsigned())
    }
}

impl Key {
    fn new(json: &serde_json::Value, issuer: Option<&str>) -> Option<Self> {
        let jwk = Jwk::deserialize(json).ok().filter(|_| json["use"] != "enc")?;
        // Whoever could verify with a shared secret could sign with it too.
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let mut validation = Validation::new_for_family(key.family());
        validation.set_audience(&[AUDIENCE]);
        validation.set_required_spec_claims(&["aud", "exp", "sub"]);
        if let Some(issuer) = issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        // The library's leeway suits a token's beginning only. Its end is checked on every use.
        (validation.validate_nbf, validation.validate_exp) = (true, false);
        let fingerprint = xxhash_rust::xxh3::xxh3_64(json.to_string().as_bytes());
        Some(Self { id: jwk.common.key_id, fingerprint, key, validation })
    }
}

/// Why a token is refused, or `None` if another key may have signed it.
fn explain(fault: &Fault) -> Option<&'static str> {
    match fault {
        Fault::InvalidAudience => Some("is not for the audience millrace"),
        Fault::InvalidIssuer => Some("is from another issuer"),
        Fault::ImmatureSignature => Some("is not valid yet"),
        Fault::MissingRequiredClaim(_) | Fault::Json(_) => {
            Some("lacks an issuer, a subject, an audience or an expiry")
        }
        _ => None,
    }
}

fn unsigned() -> Error {
    refusal("is not signed by a key that the brokers trust")
}

fn refusal(cause: &str) -> Error {
    ErrorKind::Unauthenticated.because(format!("the token {cause}"))
}

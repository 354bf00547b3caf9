//! Crypto-shredding. A partition's leader encrypts data before it proposes it, and decrypts it for each
//! caller, so plain text is in no file. Forgetting a subject drops its key.
//!
//! ```text
//!  seal, open ─▶ Keyring (a cache on every node) ─▶ partition/key_store.rs (the leader of the keys' partition)
//!                                                   node/scrub.rs (every replica of it: out of the files)
//! ```

mod keyring;

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    error::Unspecified,
};
use bytes::Bytes;
pub use keyring::Keyring;
use keyring::Need;
use millrace_api::{
    Attributes, Batch, BatchBuilder, Digest, Error, ErrorKind, Format, Result, Stamps, TopicId,
    proto::admin::TopicConfig,
};
use millrace_core::{
    partition::{Config, DataKey},
    publish::Origin,
};

/// Encrypts a checked batch. Each dead letter keeps the key that it had, or stays erased.
pub async fn seal(
    keyring: &Keyring,
    topic: TopicId,
    Config { topic: config, format, .. }: &Config,
    batch: &Batch,
    origin: Origin,
) -> Result<Batch> {
    let rows: Vec<_> = Batch::rows(&batch.attributes)
        .map(|row| (Stamps::split(row.attributes), &batch.data[row.data]))
        .collect();
    let need = |index: usize| {
        let ((stamps, own), data) = rows[index];
        match stamps.key {
            // A compacted topic's deletion gets no key, so that it still reaches consumers after its subject is forgotten.
            None if config.compaction && data.is_empty() => Need::Nothing,
            _ if origin == Origin::Producer => {
                Need::Current(config.subject(own), (*format >= Format::V2).then(|| config.owner(own).tenant))
            }
            Some(id) => Need::Certain(config.subject(own), id),
            None => Need::Nothing,
        }
    };
    let keys = keyring.keys(topic, &Vec::from_iter((0..rows.len()).map(need))).await?;
    let (mut nonces, mut sealed, mut buffer) =
        (vec![0; NONCE_LEN * rows.len()], BatchBuilder::default(), Vec::new());
    aws_lc_rs::rand::fill(&mut nonces).map_err(failed)?;
    for ((((stamps, own), data), key), nonce) in rows.into_iter().zip(keys).zip(nonces.as_chunks().0) {
        buffer.clear();

        match key {
            Some(key) if !data.is_empty() => {
                buffer.extend_from_slice(data);
                let (cipher, aad) = (cipher(&key)?, Aad::from(own.encoded()));
                cipher
                    .seal_in_place_append_tag(Nonce::assume_unique_for_key(*nonce), aad, &mut buffer)
                    .map_err(failed)?;
                buffer.extend_from_slice(nonce);
            }
            None if stamps.key.is_none() => buffer.extend_from_slice(data),
            _ => {}
        }
        let stamps = Stamps { key: key.map(|key| key.id).or(stamps.key), erased: false, ..stamps };
        sealed.push_parts(&stamps.join(own), &buffer);
    }
    Ok(sealed.build())
}

/// Decrypts stored messages, each given as its attributes and its data. One whose key is gone loses its
/// data, and is stamped as erased.
pub async fn open(
    keyring: &Keyring,
    topic: TopicId,
    config: &TopicConfig,
    mut messages: Vec<[&mut Bytes; 2]>,
) -> Result<()> {
    let need = |[attributes, _]: &[&mut Bytes; 2]| match Stamps::split(Attributes::new(attributes)) {
        (Stamps { key: Some(id), .. }, own) => Need::Certain(config.subject(own), id),
        _ => Need::Nothing,
    };
    let keys = keyring.keys(topic, &messages.iter().map(need).collect::<Vec<_>>()).await?;
    for ([attributes, data], key) in messages.iter_mut().zip(keys) {
        let (stamps, own) = Stamps::split(Attributes::new(attributes));
        match (key, data.split_last_chunk()) {
            (Some(key), Some((sealed, nonce))) => {
                let (mut buffer, nonce) = (sealed.to_vec(), Nonce::assume_unique_for_key(*nonce));
                let length = cipher(&key)?
                    .open_in_place(nonce, Aad::from(own.encoded()), &mut buffer)
                    .map_err(failed)?
                    .len();
                buffer.truncate(length);
                **data = buffer.into();
            }
            (None, _) if stamps.key.is_some() => {
                (**attributes, **data) = (Stamps { erased: true, ..stamps }.join(own).into(), Bytes::new());
            }
            _ => {}
        }
    }
    Ok(())
}

/// The part of a worker's failure reason that may be stored: only an HTTP status, since the rest could quote the data.
pub fn reason(given: &str) -> String {
    let status = given.strip_prefix("HTTP ").and_then(|rest| rest.get(..3)?.parse::<u16>().ok());
    status.map_or("the reason is not stored, since the topic has erasure".into(), |status| {
        format!("HTTP {status}")
    })
}

pub fn generate_key(tenant: Option<Digest>) -> Result<DataKey> {
    let mut secret = [0; 32];
    aws_lc_rs::rand::fill(&mut secret).map_err(failed)?;
    Ok(DataKey { id: fastrand::u32(..), secret, tenant })
}

fn cipher(key: &DataKey) -> Result<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, &key.secret).map(LessSafeKey::new).map_err(failed)
}

fn failed(_: Unspecified) -> Error {
    ErrorKind::Internal.because("a message's data cannot be encrypted or decrypted")
}

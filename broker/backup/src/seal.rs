//! Compressing, and guarding with a checksum or with encryption, all that a backup stores.
//!
//! | Part | Bytes |
//! |---|---|
//! | A block | A Zstandard frame, then its XXH3-64, seeded with the XXH3-64 of the block's label |
//! | An encrypted block | That frame under AES-256-GCM with the label as associated data, then the nonce |
//! | A document | `millrace`, the version, the key's fingerprint or zeros, an XXH3-64 of those, then one block |
//!
//! The label names what a block is, so that one cannot pass for another.

use std::{num::NonZeroU32, sync::Arc};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest, pbkdf2,
};
use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"millrace";
/// The version of the backups' format.
const VERSION: u8 = 1;
const UNENCRYPTED: [u8; 8] = [0; 8];
/// The fastest level that still codes entropy.
const COMPRESSION_LEVEL: i32 = 1;
const LARGEST_BLOCK: u64 = 1 << 30;
const SHORTEST_KEY: usize = 16;
const KEY_SALT: &[u8] = b"millrace backup";
const KEY_ROUNDS: NonZeroU32 = NonZeroU32::new(200_000).expect("it is not zero");

/// A cheap handle. The default does not encrypt.
#[derive(Clone, Default)]
pub struct Cipher(Option<Arc<(LessSafeKey, [u8; 8])>>);

/// Why some bytes cannot be opened.
#[derive(Debug, PartialEq)]
pub(crate) enum Flaw {
    Damaged(String),
    Unreadable(String),
}

impl Cipher {
    /// From the content of a key file. An editor's encoding and the spaces around a text make no difference.
    pub fn from_key_file(content: &[u8]) -> Result<Self> {
        let (text, _, is_binary) = encoding_rs::UTF_8.decode(content);
        let secret = if is_binary { content } else { text.trim().as_bytes() };
        if secret.len() < SHORTEST_KEY {
            return Err(Error::Refused(format!(
                "an encryption key needs at least {SHORTEST_KEY} bytes: make one with `openssl rand -base64 32`"
            )));
        }
        let mut key = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, KEY_ROUNDS, KEY_SALT, secret, &mut key);
        let hash = digest::digest(&digest::SHA256, &key);
        let fingerprint = std::array::from_fn(|index| hash.as_ref()[index]);
        let key = UnboundKey::new(&AES_256_GCM, &key).map_err(failed)?;
        Ok(Self(Some(Arc::new((LessSafeKey::new(key), fingerprint)))))
    }

    pub(crate) fn seal(&self, label: &[u8], plain: &[u8]) -> Result<Bytes> {
        let mut block = zstd::bulk::compress(plain, COMPRESSION_LEVEL).map_err(failed)?;
        match self.0.as_deref() {
            None => block.extend(xxh3_64_with_seed(&block, xxh3_64(label)).to_be_bytes()),
            Some((key, _)) => {
                let mut nonce = [0; NONCE_LEN];
                aws_lc_rs::rand::fill(&mut nonce).map_err(failed)?;
                key.seal_in_place_append_tag(
                    Nonce::assume_unique_for_key(nonce),
                    Aad::from(label),
                    &mut block,
                )
                .map_err(failed)?;
                block.extend(nonce);
            }
        }
        // Compressing has reserved the size of `plain`, and many blocks stay in memory until their pack is full.
        block.shrink_to_fit();
        Ok(block.into())
    }

    pub(crate) fn open(&self, label: &[u8], block: &[u8]) -> Result<Bytes, Flaw> {
        let mut buffer = Vec::new();
        let frame = match self.0.as_deref() {
            None => block.split_last_chunk().and_then(|(frame, checksum)| {
                (xxh3_64_with_seed(frame, xxh3_64(label)).to_be_bytes() == *checksum).then_some(frame)
            }),
            Some((key, _)) => block.split_last_chunk().and_then(|(sealed, nonce)| {
                buffer.extend_from_slice(sealed);
                Some(
                    &*key
                        .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(label), &mut buffer)
                        .ok()?,
                )
            }),
        };
        let frame = frame.ok_or_else(|| Flaw::Damaged("a checksum does not match".into()))?;
        let size = zstd::zstd_safe::get_frame_content_size(frame)
            .ok()
            .flatten()
            .filter(|size| *size <= LARGEST_BLOCK);
        let size = size.ok_or_else(|| Flaw::Damaged("a block has no valid size".into()))?;
        zstd::bulk::decompress(frame, size as usize)
            .map(Bytes::from)
            .map_err(|error| Flaw::Damaged(error.to_string()))
    }

    pub(crate) fn seal_document(&self, label: &str, plain: &[u8]) -> Result<Bytes> {
        let header = [&MAGIC[..], &[VERSION], &self.fingerprint()].concat();
        Ok([&header[..], &xxh3_64(&header).to_be_bytes(), &self.seal(label.as_bytes(), plain)?]
            .concat()
            .into())
    }

    pub(crate) fn open_document(&self, label: &str, document: &[u8]) -> Result<Bytes, Flaw> {
        let parts = document.split_first_chunk::<17>().and_then(|(header, rest)| {
            let (checksum, block) = rest.split_first_chunk()?;
            (header.starts_with(MAGIC) && xxh3_64(header).to_be_bytes() == *checksum)
                .then_some((header, block))
        });
        let (header, block) = parts.ok_or_else(|| Flaw::Damaged("its header is not valid".into()))?;
        let (version, fingerprint) = (header[MAGIC.len()], &header[MAGIC.len() + 1..]);
        Err(Flaw::Unreadable(match self.0 {
            _ if version > VERSION => {
                format!("has the backup format {version}: use a newer release of Millrace")
            }
            _ if *fingerprint == self.fingerprint() => return self.open(label.as_bytes(), block),
            None => "is encrypted: give its key with --encryption-key-file".into(),
            Some(_) if *fingerprint == UNENCRYPTED => {
                "is not encrypted: leave out --encryption-key-file".into()
            }
            Some(_) => "is encrypted with another key than that of --encryption-key-file".into(),
        }))
    }

    fn fingerprint(&self) -> [u8; 8] {
        self.0.as_deref().map_or(UNENCRYPTED, |(_, fingerprint)| *fingerprint)
    }
}

impl Flaw {
    pub fn of(self, object: String) -> Error {
        match self {
            Self::Damaged(cause) => Error::Damaged { object, cause },
            Self::Unreadable(cause) => Error::Unreadable { object, cause },
        }
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    millrace_api::ErrorKind::Internal.because(format!("cannot compress or encrypt: {error}")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "correct horse battery staple";

    fn cipher(content: impl AsRef<[u8]>) -> Cipher {
        Cipher::from_key_file(content.as_ref()).unwrap()
    }

    #[test]
    fn every_changed_or_lost_byte_is_damage() {
        for cipher in [Cipher::default(), cipher(KEY)] {
            let document = cipher.seal_document("label", b"two kettles").unwrap();
            assert_eq!(cipher.open_document("label", &document).unwrap(), "two kettles");
            let is_damage =
                |label, bytes: &[u8]| matches!(cipher.open_document(label, bytes), Err(Flaw::Damaged(_)));
            assert!(is_damage("other", &document));
            for index in 0..document.len() {
                let mut changed = document.to_vec();
                changed[index] ^= 1;
                assert!(is_damage("label", &changed) && is_damage("label", &document[..index]), "{index}");
            }
        }
    }

    #[test]
    fn a_wrong_key_is_told_from_damage() {
        let (plain, locked, other) = (Cipher::default(), cipher(KEY), cipher([0xfd; 32]));
        for (writer, reader, cure) in [
            (&locked, &plain, "give its key"),
            (&plain, &locked, "leave out"),
            (&locked, &other, "another key"),
        ] {
            let flaw = reader.open_document("", &writer.seal_document("", b"").unwrap()).unwrap_err();
            assert!(matches!(&flaw, Flaw::Unreadable(cause) if cause.contains(cure)), "{flaw:?}");
        }
    }

    #[test]
    fn a_key_file_gives_the_same_key_however_an_editor_saved_it() {
        let utf16 = Vec::from_iter(format!("\u{feff}{KEY}\r\n").encode_utf16().flat_map(u16::to_le_bytes));
        for content in [format!("{KEY}\n").into(), format!("\u{feff}{KEY} \r\n").into(), utf16] {
            assert_eq!(cipher(content).fingerprint(), cipher(KEY).fingerprint());
        }
        assert!(Cipher::from_key_file(b"short\n").is_err());
    }
}

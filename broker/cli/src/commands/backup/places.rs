//! Opening the places of backups and of erasure keys, with this process's environment.

use std::{fs::File, io::Read, path::PathBuf};

use anyhow::{Context, ensure};
use millrace_backup::{Cipher, KeyPlace, Place, Result};

/// For the place of erasure keys, a variable with this in front takes precedence.
const KEYS_PREFIX: &str = "MILLRACE_KEYS_";
const LONGEST_KEY_FILE: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Encryption {
    /// Encrypt or decrypt with the secret in this file, of at least 16 bytes
    #[arg(long, value_name = "FILE")]
    encryption_key_file: Option<PathBuf>,
}

pub struct Places(Cipher);

impl Encryption {
    pub fn places(&self) -> anyhow::Result<Places> {
        let Some(path) = &self.encryption_key_file else { return Ok(Places(Cipher::default())) };
        let read = || {
            let mut content = Vec::new();
            File::open(path)?.take(LONGEST_KEY_FILE + 1).read_to_end(&mut content)?;
            ensure!(content.len() as u64 <= LONGEST_KEY_FILE, "it has more than 64 KiB, and so is no key");
            Ok(Places(Cipher::from_key_file(&content)?))
        };
        read().with_context(|| format!("--encryption-key-file {}", path.display()))
    }
}

impl Places {
    pub fn backups(&self, url: &str) -> Result<Place> {
        Place::open(url, environment(), self.0.clone())
    }

    pub fn keys(&self, url: &str) -> Result<Place> {
        let own = environment()
            .filter_map(|(name, value)| Some((name.strip_prefix(KEYS_PREFIX)?.to_owned(), value)));
        Place::open(url, environment().chain(own), self.0.clone())
    }

    pub fn key_place(&self, url: Option<&str>, without: bool) -> Result<KeyPlace> {
        match url {
            Some(url) => self.keys(url).map(KeyPlace::At),
            None => Ok(if without { KeyPlace::Without } else { KeyPlace::Unnamed }),
        }
    }
}

fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

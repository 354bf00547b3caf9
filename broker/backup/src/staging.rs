//! The files that a killed command leaves in a `file://` place.
//!
//! `object_store` writes an object as `NAME#NUMBER` and then renames it. It neither lists nor deletes such a file.

use std::{
    fs::{self, DirEntry},
    io,
    path::Path,
    time::Duration,
};

/// A staging file that has changed within this time may belong to a command that is still running.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// Deletes the abandoned staging files below `folder`, and returns their size in bytes. Blocks.
pub fn delete_abandoned(folder: &Path) -> io::Result<u64> {
    let deleted = fs::read_dir(folder).and_then(|entries| entries.map(|entry| visit(&entry?)).sum());
    unless_gone(deleted)
}

fn visit(entry: &DirEntry) -> io::Result<u64> {
    let deleted = entry.file_type().and_then(|kind| {
        if kind.is_dir() { delete_abandoned(&entry.path()) } else { delete_if_abandoned(entry) }
    });
    unless_gone(deleted)
}

fn delete_if_abandoned(file: &DirEntry) -> io::Result<u64> {
    if !file.file_name().to_str().is_some_and(is_staging_name) {
        return Ok(0);
    }
    let metadata = file.metadata()?;
    if metadata.modified()?.elapsed().unwrap_or_default() < ABANDONED_AFTER {
        return Ok(0);
    }
    fs::remove_file(file.path()).map(|()| metadata.len())
}

fn is_staging_name(name: &str) -> bool {
    name.split_once('#').is_some_and(|(_, number)| number.parse::<u32>().is_ok())
}

/// Another command may rename or delete a file at any moment.
fn unless_gone(deleted: io::Result<u64>) -> io::Result<u64> {
    match deleted {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        deleted => deleted,
    }
}

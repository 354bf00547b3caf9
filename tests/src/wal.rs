//! Damaging the write-ahead log of a broker that is down.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

pub fn newest(data_dir: &Path) -> PathBuf {
    let files = fs::read_dir(data_dir).unwrap().map(|file| file.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|kind| kind == "log")).max().unwrap()
}

pub fn cut(data_dir: &Path, bytes: u64) {
    let file = File::options().write(true).open(newest(data_dir)).unwrap();
    file.set_len(file.metadata().unwrap().len() - bytes).unwrap();
}

/// Appends a record of which only the header has reached the disk.
pub fn tear(data_dir: &Path) {
    const BLOCK_BYTES: u64 = 32 << 10;
    let mut file = File::options().append(true).open(newest(data_dir)).unwrap();
    let left = BLOCK_BYTES - file.metadata().unwrap().len() % BLOCK_BYTES;
    let padding = if left < 64 { vec![0; left as usize] } else { Vec::new() };
    // A checksum, a length of 40, and the type of a whole record.
    file.write_all(&[&padding[..], &[1, 2, 3, 4, 40, 0, 1], &[0; 40]].concat()).unwrap();
}

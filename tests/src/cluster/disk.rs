//! A node's data directory and wall clock: the controls of the library in `tests/disk`.

use std::{
    collections::HashMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tokio::process::Command;

use crate::binaries;

/// Marks a data directory that was not there before its node started.
const MADE_BY_NODE: &str = "made-by-node";

pub struct Disk(TempDir);

/// How syncs can misbehave.
#[derive(Clone, Copy, Debug)]
pub enum Syncs {
    Stall,
    Fail,
    Skip,
}

impl Disk {
    pub(super) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn data_dir(&self) -> PathBuf {
        self.0.path().join("data")
    }

    pub(super) fn attach(&self, command: &mut Command) {
        if !self.data_dir().exists() {
            fs::write(self.0.path().join(MADE_BY_NODE), "").unwrap();
        }
        command
            .env("LD_PRELOAD", binaries().join("libmillrace_test_disk.so"))
            .env("MILLRACE_TEST_DISK", self.0.path());
    }

    pub fn set(&self, syncs: Syncs, on: bool) {
        let path = self.0.path().join(format!("{syncs:?}").to_lowercase());
        if on { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
    }

    /// Puts the wall clock this many seconds ahead of the true time.
    pub fn set_clock(&self, seconds: i64) {
        let draft = self.0.path().join("clock.new");
        fs::write(&draft, seconds.to_string()).unwrap();
        fs::rename(draft, self.0.path().join("clock")).unwrap();
    }

    /// Half of the time, puts each directory's entries back as they were last synced. Cuts each file back to what
    /// was synced, and half of the time a random part of the rest. The node must be down.
    pub fn lose_power(&self, random: &mut fastrand::Rng) {
        let journal = fs::read_to_string(self.0.path().join("journal")).unwrap_or_default();
        let (mut synced, mut listed) = (HashMap::<u64, u64>::new(), HashMap::new());
        for line in journal.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["synced", inode, length] => {
                    _ = synced.insert(inode.parse().unwrap(), length.parse().unwrap())
                }
                ["listed", dir, copy] => _ = listed.insert(Path::new(dir), Path::new(copy)),
                _ => {}
            }
        }
        let is_listed = listed.get(self.0.path()).is_some_and(|copy| copy.join("data").exists());
        if self.0.path().join(MADE_BY_NODE).exists() && !is_listed && random.bool() {
            let _ = fs::remove_dir_all(self.data_dir());
        }
        let mut kept = String::new();
        for dir in [self.data_dir(), self.data_dir().join("keys")].iter().filter(|dir| dir.exists()) {
            if random.bool() {
                restore(dir, listed.get(dir.as_path()).copied());
            }
            for file in fs::read_dir(dir).unwrap().flatten().filter(|file| file.path().is_file()) {
                let (inode, length) = file.metadata().map(|file| (file.ino(), file.len())).unwrap();
                let safe = length.min(synced.get(&inode).copied().unwrap_or(0));
                // This one is written in place, so its length does not tell what a skipped sync has missed.
                let is_lost = file.file_name() == "SYNCED" && self.0.path().join("skip").exists();
                let left = if random.bool() { safe } else { random.u64(safe..=length) } * u64::from(!is_lost);
                File::options().write(true).open(file.path()).unwrap().set_len(left).unwrap();
                kept += &format!("synced {inode} {left}\n");
            }
        }
        fs::write(self.0.path().join("journal"), journal + &kept).unwrap();
    }
}

/// Undoes every creation, rename and deletion in `dir` since its entries were linked into `copy`.
fn restore(dir: &Path, copy: Option<&Path>) {
    for entry in fs::read_dir(dir).unwrap().flatten() {
        if entry.path().is_file() {
            fs::remove_file(entry.path()).unwrap();
        } else if !copy.is_some_and(|copy| copy.join(entry.file_name()).exists()) {
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }
    for entry in copy.iter().flat_map(fs::read_dir).flatten().flatten().filter(|entry| entry.path().is_file())
    {
        fs::hard_link(entry.path(), dir.join(entry.file_name())).unwrap();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run;

    #[tokio::test]
    async fn a_power_failure_can_undo_whatever_was_done_to_a_directory_since_its_last_sync() {
        let script = "echo 1 > kept; echo 2 > renamed; echo 3 > deleted; sync kept renamed deleted .; \
            mv renamed other; rm deleted; echo 4 > new; sync new";
        let mut outcomes = std::collections::BTreeSet::new();
        for seed in 0..8 {
            let (disk, mut shell) = (Disk::new(), Command::new("sh"));
            fs::create_dir(disk.data_dir()).unwrap();
            disk.attach(shell.args(["-c", script]).current_dir(disk.data_dir()));
            run(&mut shell, "").await.ok();
            disk.lose_power(&mut fastrand::Rng::with_seed(seed));
            let file = |name| fs::read_to_string(disk.data_dir().join(name)).unwrap_or("-".into());
            outcomes
                .insert(["kept", "renamed", "deleted", "other", "new"].map(file).concat().replace('\n', ""));
        }
        assert_eq!(Vec::from_iter(outcomes), ["1--24", "123--"]);
    }
}

//! Preloaded into a broker, this records what has been synced, so that a test can throw the rest away as a
//! power failure would. It can also make syncs and the wall clock misbehave.
//!
//! `MILLRACE_TEST_DISK` names a folder. The file `journal` there gets a line for each sync:
//!
//! | Line | Says |
//! |---|---|
//! | `synced INODE LENGTH` | The file is on disk up to that length. RocksDB only ever appends to its files |
//! | `listed DIRECTORY COPY` | The directory's entries are on disk as in `COPY`, a folder of hard links |
//!
//! For as long as one of these files exists in the folder:
//!
//! | File | Effect |
//! |---|---|
//! | `stall` | A sync waits |
//! | `fail` | A sync fails with `EIO` |
//! | `skip` | A sync succeeds and does nothing |
//! | `clock` | The wall clock is ahead by the number of seconds in it |
#![cfg(target_os = "linux")]

mod clock;

use std::{
    ffi::{c_int, c_long},
    fs::{self, File},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
    time::Duration,
};

static FOLDER: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("MILLRACE_TEST_DISK").expect("it is set").into());
static JOURNAL: LazyLock<File> = LazyLock::new(|| {
    File::options().create(true).append(true).open(FOLDER.join("journal")).expect("it opens")
});

#[unsafe(no_mangle)]
pub extern "C" fn fsync(fd: c_int) -> c_int {
    sync(libc::SYS_fsync, fd)
}

#[unsafe(no_mangle)]
pub extern "C" fn fdatasync(fd: c_int) -> c_int {
    sync(libc::SYS_fdatasync, fd)
}

fn sync(call: c_long, fd: c_int) -> c_int {
    while FOLDER.join("stall").exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    if FOLDER.join("fail").exists() {
        // SAFETY: errno is this thread's own.
        unsafe { *libc::__errno_location() = libc::EIO };
        return -1;
    }
    if FOLDER.join("skip").exists() {
        return 0;
    }
    // Looked at first: what is added during the sync may not be covered by it.
    let link = format!("/proc/self/fd/{fd}");
    let before = fs::metadata(&link).ok();
    if before.as_ref().is_some_and(fs::Metadata::is_dir) {
        list(&fs::read_link(link).expect("it is open"));
    }
    // SAFETY: the call takes no pointer.
    let result = unsafe { libc::syscall(call, fd) } as c_int;
    if let Some(file) = before.filter(|file| file.is_file() && result == 0) {
        record(&format!("synced {} {}", file.ino(), file.len()));
    }
    result
}

/// Links the directory's files into a new folder, which keeps them if they are renamed or deleted.
fn list(dir: &Path) {
    static LISTINGS: Mutex<u64> = Mutex::new(0);
    let mut number = LISTINGS.lock().expect("no thread has panicked");
    *number += 1;
    let copies = FOLDER.join("listings").join(dir.file_name().expect("it is not the root"));
    let copy = copies.join(format!("{}-{number}", std::process::id()));
    fs::create_dir_all(&copy).expect("the folder can be made");
    for entry in fs::read_dir(dir).expect("it can be read").flatten() {
        // The file may be gone by now, or on a file system of its own.
        let _ = match entry.path().is_dir() {
            true => fs::create_dir(copy.join(entry.file_name())),
            false => fs::hard_link(entry.path(), copy.join(entry.file_name())),
        };
    }
    record(&format!("listed {} {}", dir.display(), copy.display()));
    for earlier in
        fs::read_dir(copies).expect("it was just made").flatten().filter(|other| other.path() != copy)
    {
        fs::remove_dir_all(earlier.path()).expect("it can be removed");
    }
}

fn record(line: &str) {
    (&*JOURNAL).write_all(format!("{line}\n").as_bytes()).expect("the journal can be written");
}

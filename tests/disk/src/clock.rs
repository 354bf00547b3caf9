//! A wall clock that a test can set. The monotonic clocks stay true.

use std::{
    ffi::c_int,
    fs,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use crate::FOLDER;

/// The file is read once in each such stretch of the true time.
const STRETCH_NANOS: i64 = 20_000_000;

/// # Safety
/// `time` may be written to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    // SAFETY: by the caller's promise.
    let result = unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as c_int;
    if result == 0 && clock == libc::CLOCK_REALTIME {
        // SAFETY: the kernel has just filled it in.
        let time = unsafe { &mut *time };
        time.tv_sec += offset((time.tv_sec * 1_000_000_000 + time.tv_nsec) / STRETCH_NANOS);
    }
    result
}

fn offset(stretch: i64) -> i64 {
    static READ_IN: AtomicI64 = AtomicI64::new(0);
    static SECONDS: AtomicI64 = AtomicI64::new(0);
    if READ_IN.load(Relaxed) != stretch {
        let text = fs::read_to_string(FOLDER.join("clock")).unwrap_or_default();
        SECONDS.store(text.parse().unwrap_or(0), Relaxed);
        READ_IN.store(stretch, Relaxed);
    }
    SECONDS.load(Relaxed)
}

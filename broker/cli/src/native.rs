//! What this program needs below Rust, because RocksDB lives in it.

#![expect(unsafe_code, reason = "none of this has a safe form")]

use std::{ffi::c_uint, ptr::null_mut};

use tikv_jemalloc_sys::mallctl;

/// It takes the place of `malloc` too. The store's cache is filled and emptied from many threads, and under
/// glibc's allocator the process then grows to twice what it uses.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Few arenas, which give back within a second what they no longer use. Blocks of 4 MiB or more have one of their own.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(export_name = "malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 =
    &b"narenas:2,dirty_decay_ms:1000,background_thread:true,max_background_threads:1,oversize_threshold:4194304\0"[0];

/// Has the arena of large blocks give each back when it is freed. A large publish is copied several times, and
/// a second's worth of those copies would take a small broker past its `--memory`.
pub fn give_large_blocks_back_at_once() {
    // Large by the default threshold too, which holds on other systems than Linux.
    let block = std::hint::black_box(Vec::<u8>::with_capacity(8 << 20));
    let (mut address, mut arena, mut delay_ms) = (block.as_ptr(), 0 as c_uint, 0_isize);
    // SAFETY: the names end with a zero byte, and each pointer is to a value of the type that jemalloc's manual gives.
    let status = unsafe {
        let (name, size) = (c"arenas.lookup".as_ptr(), &mut size_of_val(&arena));
        let found =
            mallctl(name, (&raw mut arena).cast(), size, (&raw mut address).cast(), size_of_val(&address));
        let name = format!("arena.{arena}.dirty_decay_ms\0");
        found
            | mallctl(
                name.as_ptr().cast(),
                null_mut(),
                null_mut(),
                (&raw mut delay_ms).cast(),
                size_of_val(&delay_ms),
            )
    };
    debug_assert!(status == 0 && arena > 0, "jemalloc answered {status} for arena {arena}");
}

/// Ends the process without running RocksDB's static destructors, which abort if one of its
/// compactions is still at work.
pub fn exit(status: i32) -> ! {
    let _ = std::io::Write::flush(&mut std::io::stdout());
    // SAFETY: it takes a number, and does not return.
    unsafe { libc::_exit(status) }
}

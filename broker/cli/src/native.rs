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
    let (old, new) = ((&raw mut arena).cast(), (&raw mut address).cast());
    // SAFETY: the name ends with a zero byte, and the pointers are to the types that jemalloc's manual gives.
    unsafe { mallctl(c"arenas.lookup".as_ptr(), old, &mut size_of::<c_uint>(), new, size_of::<*const u8>()) };
    // The first arena is for blocks of every size. MALLOC_CONF can leave large ones there.
    if arena > 0 {
        let (name, new) = (format!("arena.{arena}.dirty_decay_ms\0"), (&raw mut delay_ms).cast());
        // SAFETY: as above.
        let status =
            unsafe { mallctl(name.as_ptr().cast(), null_mut(), null_mut(), new, size_of::<isize>()) };
        debug_assert_eq!(status, 0);
    }
}

/// Ends the process without running RocksDB's static destructors, which abort if one of its
/// compactions is still at work.
pub fn exit(status: i32) -> ! {
    let _ = std::io::Write::flush(&mut std::io::stdout());
    // SAFETY: it takes a number, and does not return.
    unsafe { libc::_exit(status) }
}

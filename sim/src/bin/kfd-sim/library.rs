//! A copy of the preloaded library inside the launcher, since `cargo install` takes only programs.

use std::arch::global_asm;
use std::slice;

// `include_bytes!` would fail under `cargo check`, which builds no library and runs no assembler.
global_asm!(
    ".pushsection .rodata",
    ".globl kfd_sim_library_start, kfd_sim_library_end",
    "kfd_sim_library_start:",
    concat!(".incbin ", env!("QUOTED_LIBRARY_PATH")),
    "kfd_sim_library_end:",
    ".popsection",
    options(raw),
);

unsafe extern "C" {
    static kfd_sim_library_start: u8;
    static kfd_sim_library_end: u8;
}

pub(crate) fn bytes() -> &'static [u8] {
    let (start, end) = (
        &raw const kfd_sim_library_start,
        &raw const kfd_sim_library_end,
    );
    // SAFETY: the two labels enclose the file's bytes, which are never written.
    unsafe { slice::from_raw_parts(start, end.addr() - start.addr()) }
}

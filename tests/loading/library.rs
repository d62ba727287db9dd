//! A large library, of which one GPU needs little.

use crate::rig::{load, simulated};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

/// The most memory that the process has had, in bytes. Mapped pages count once they are touched.
fn peak_memory() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = peak.unwrap().trim_end_matches("kB").trim();
    kibibytes.parse::<u64>().unwrap() << 10
}

/// 1.6 GB, nearly all of it holes: bundles that each have a small object for gfx942, and a large one
/// for another GPU.
fn sparse_library() -> File {
    const BUNDLES: u64 = 25;
    const BUNDLE_SIZE: u64 = 64 << 20;
    let ours = include_bytes!("../../codeobj/tests/fixtures/v6.hsaco");
    let other = include_bytes!("../../codeobj/tests/fixtures/v5.hsaco");
    let (ours_at, other_at) = (4096, 65536);
    // The number of entries, and then each one's offset, size and length of name.
    let entries = [
        [ours_at, ours.len() as u64, 0],
        [other_at, BUNDLE_SIZE - other_at, 0],
    ];
    let table = [&[2][..], entries.as_flattened()].concat();
    let header = [b"__CLANG_OFFLOAD_BUNDLE__", bytemuck::cast_slice(&table)].concat();

    let file = tempfile::tempfile().unwrap();
    file.set_len(BUNDLES * BUNDLE_SIZE).unwrap();
    for start in (0..BUNDLES).map(|index| index * BUNDLE_SIZE) {
        for (bytes, at) in [(&header[..], 0), (ours, ours_at), (other, other_at)] {
            file.write_all_at(bytes, start + at).unwrap();
        }
    }
    file
}

#[test]
fn loading_a_mapped_library_touches_little_but_this_gpus_objects() {
    simulated(|_| {
        // SAFETY: the file has no name, so nothing else can change it.
        let library = unsafe { memmap2::Mmap::map(&sparse_library()) }.unwrap();
        let before = peak_memory();
        let (_agent, module) = load(&library);
        module.kernel("mixed").unwrap();
        module.global("values@24").unwrap();
        let taken = peak_memory() - before;
        assert!(taken < library.len() as u64 / 10, "{taken} bytes");
    });
}

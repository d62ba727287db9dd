//! Truncated, corrupt and oversized files cause no panic and stay within the memory limit.

mod common;
#[path = "common/promises.rs"]
mod promises;

use std::sync::LazyLock;

use aql_codeobj::{Error, Reader};
use common::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// What the crate's documentation allows on top of the limit.
const DECODER_STATE: u64 = 8 << 20;

static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let files = [V4, V5, V6, INCOMPLETE, PLAIN, ZSTD_V2, ZSTD_V3, LIBRARY];
    files
        .map(<[u8]>::to_vec)
        .into_iter()
        .chain(repackaged())
        .collect()
});

/// Checks the promises, the one about memory included, and returns whether `file` was accepted.
fn check(file: &[u8]) -> bool {
    let mut accepted = false;
    let peak = allocation_counter::measure(|| accepted = promises::check(file)).bytes_max;
    assert!(
        peak <= promises::MEMORY_LIMIT + DECODER_STATE,
        "{peak} bytes"
    );
    accepted
}

/// Numbers that are likely to upset a size, an offset or a count.
fn number() -> impl Strategy<Value = u64> {
    let near_power =
        (0..64u32, -1..=1i64).prop_map(|(bit, d)| (1u64 << bit).wrapping_add_signed(d));
    prop_oneof![any::<u64>(), Just(u64::MAX), 0..256u64, near_power]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_truncated_file_is_refused(file: Index, length: Index) {
        let file = file.get(&FILES);
        prop_assert!(!check(&file[..length.index(file.len())]));
    }

    #[test]
    fn a_corrupt_file_keeps_the_promises(
        file: Index,
        edits in prop::collection::vec((any::<Index>(), select(&[1, 2, 4, 8]), number()), 1..6),
    ) {
        let mut file = file.get(&FILES).clone();
        for (place, width, value) in edits {
            let at = place.index(file.len() / width) * width;
            file[at..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
        check(&file);
    }
}

#[test]
fn the_untouched_files_are_accepted() {
    assert!(FILES.iter().all(|file| check(file)));
}

#[test]
fn every_word_of_a_code_object_may_be_extreme() {
    for at in (0..V5.len() - 7).step_by(8) {
        for value in [0, 1 << 30, u64::MAX - 7] {
            check(&patched(V5, at, &value.to_le_bytes()));
        }
    }
}

/// A zstd frame of 1 GiB of zeros, whose window is `1 << window_log` bytes.
fn zstd_zeros(window_log: u8) -> Vec<u8> {
    let header = [0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3];
    let (run_of_128k, last_block) = ([2, 0, 0x10, 0], [1, 0, 0]);
    [&header[..], &run_of_128k.repeat(8192), &last_block].concat()
}

#[test]
fn a_small_file_that_asks_for_much_memory_is_too_large() {
    let many = bundle(&[V5], 100);
    for file in [
        compressed(3, 1, 1 << 30, &zstd_zeros(17)),
        compressed(3, 1, u64::MAX, &zstd_zeros(17)),
        compressed(3, 1, 100, &zstd_zeros(30)),
        bundle(&[V5], 10_000),
        compressed(2, 0, many.len() as u64, &zlib(&many)).repeat(100),
    ] {
        assert!(!check(&file));
        let reader = Reader::new(&file).memory_limit(promises::MEMORY_LIMIT);
        assert!(matches!(reader.objects(), Err(Error::TooLarge { .. })));
    }
}

#[test]
fn a_false_decompressed_size_is_caught() {
    let size = PLAIN.len() as u64;
    for file in [
        compressed(3, 1, 100, &zstd_zeros(22)),
        compressed(3, 1, size + 1, &ZSTD_V3[32..]),
        compressed(3, 0, size - 1, &zlib(PLAIN)),
    ] {
        assert!(!check(&file));
        assert!(
            refusal(&file)
                .to_string()
                .contains("that its header states")
        );
    }
}

#[test]
fn deeply_nested_metadata_is_refused() {
    let note = section(V5, ".note") + 20;
    let nested = [&b"\x81\xa1x"[..], &[0x91; 1000]].concat();
    let error = refusal(&patched(V5, note, &nested));
    assert!(error.to_string().contains("depth limit"), "{error}");
}

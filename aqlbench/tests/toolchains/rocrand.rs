//! A kernel out of a shipped library, found by its C++ name.

use std::env;
use std::path::Path;

use crate::rig::*;

/// Philox4x32-10, after Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let [a, b] = [
            0xD251_1F53 * u64::from(counter[0]),
            0xCD9E_8D57 * u64::from(counter[2]),
        ];
        counter = [
            (b >> 32) as u32 ^ counter[1] ^ key[0],
            b as u32,
            (a >> 32) as u32 ^ counter[3] ^ key[1],
            a as u32,
        ];
        key = [
            key[0].wrapping_add(0x9E37_79B9),
            key[1].wrapping_add(0xBB67_AE85),
        ];
    }
    counter
}

#[test]
#[ignore = "needs librocrand1"]
fn philox_gives_its_sequence() {
    let (code, distribution) = match env::var_os("AQL_TEST_ROCRAND") {
        Some(library) => (
            Code::read(library.as_ref(), &target()),
            "unsignedint,unsignedint",
        ),
        // The only GPU that both Debian 12's build and the simulator run.
        None => (
            Code::read(
                Path::new("/usr/lib/x86_64-linux-gnu/librocrand.so.1"),
                "gfx90a",
            ),
            "unsignedint",
        ),
    };
    let kernel = format!(
        "generate_kernel<unsignedint,uniform_distribution<{distribution}>>\
         (rocrand_host::detail::philox4x32_10_device_engine,unsignedint*,unsignedlong,\
         uniform_distribution<{distribution}>)"
    );
    // The engine: its counter, the result for that, its key, and how much of the result is used.
    let (key, first) = ([42, 7], philox([0; 4], [42, 7]));
    let engine = [&[0; 4][..], &first, &key, &[0; 2]].concat();
    let engine: Vec<_> = engine.iter().map(u32::to_string).collect();
    let line = format!(
        "{kernel} --grid 256 --workgroup 256 --arg u32:{} out:out:8000 u64:2000 u8:0",
        engine.join(",")
    );
    let expected: Vec<_> = (0..500).flat_map(|i| philox([i, 0, 0, 0], key)).collect();
    assert_eq!(code.run(&line, &[]).file::<u32>("out"), expected);
}

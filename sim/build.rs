//! Tells the launcher where Cargo puts the preloaded library, so that it can carry a copy.

use std::path::Path;

fn main() {
    // This is PROFILE/build/PACKAGE/out, and libraries go to PROFILE/deps.
    let out = std::env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    let library = Path::new(&out).join("../../../deps/libkfd_sim_preload.so");
    // In quotes and with escapes, as the assembler takes it.
    println!("cargo::rustc-env=QUOTED_LIBRARY_PATH={library:?}");
    println!("cargo::rerun-if-changed=build.rs");
}

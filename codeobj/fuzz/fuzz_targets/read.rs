//! Feeds arbitrary bytes to the reader. From `codeobj/`:
//!
//! ```text
//! mkdir -p fuzz/corpus/read
//! cargo fuzz run --sanitizer none read fuzz/corpus/read tests/fixtures -- -max_total_time=120
//! ```

#![no_main]

#[path = "../../tests/common/promises.rs"]
mod promises;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    promises::check(file);
});

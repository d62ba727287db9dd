//! Compiler output that `fixtures/build.sh` rebuilds, and ways to repackage and edit it.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::Write;

use aql_codeobj::{CodeObject, Error, Reader, Target};
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};

pub(crate) const V4: &[u8] = include_bytes!("../fixtures/v4.hsaco");
pub(crate) const V5: &[u8] = include_bytes!("../fixtures/v5.hsaco");
pub(crate) const V6: &[u8] = include_bytes!("../fixtures/v6.hsaco");
pub(crate) const INCOMPLETE: &[u8] = include_bytes!("../fixtures/incomplete.hsaco");
/// These three hold `V4`, `V5` and `V6`.
pub(crate) const PLAIN: &[u8] = include_bytes!("../fixtures/plain.bundle");
pub(crate) const ZSTD_V2: &[u8] = include_bytes!("../fixtures/zstd-v2.bundle");
pub(crate) const ZSTD_V3: &[u8] = include_bytes!("../fixtures/zstd-v3.bundle");
pub(crate) const LIBRARY: &[u8] = include_bytes!("../fixtures/library.elf");

pub(crate) const BASE: u64 = 0x7f12_8000_0000;
pub(crate) const E_FLAGS: usize = 48;

pub(crate) fn target(id: &str) -> Target {
    id.parse().unwrap()
}

pub(crate) fn only(file: &[u8]) -> CodeObject {
    let [object] = Reader::new(file).objects().unwrap().try_into().unwrap();
    object
}

pub(crate) fn refusal(file: &[u8]) -> Error {
    Reader::new(file).objects().unwrap_err()
}

pub(crate) fn patched(file: &[u8], offset: usize, bytes: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    file[offset..][..bytes.len()].copy_from_slice(bytes);
    file
}

/// The file offset of a section.
pub(crate) fn section(file: &[u8], name: &str) -> usize {
    let sections = FileHeader64::<LE>::parse(file).unwrap().sections(LE, file);
    let found = sections.unwrap().section_by_name(LE, name.as_bytes());
    found.unwrap().1.sh_offset(LE) as usize
}

/// A plain bundle with `copies` entries for each file, all pointing at one copy of it.
pub(crate) fn bundle(files: &[&[u8]], copies: usize) -> Vec<u8> {
    let mut fields = vec![files.len() * copies];
    let mut offset = 32 + 24 * fields[0];
    for file in files {
        fields.extend([offset, file.len(), 0].repeat(copies));
        offset += file.len();
    }
    let table = fields.iter().flat_map(|&n| (n as u64).to_le_bytes());
    let table: Vec<_> = table.collect();
    [b"__CLANG_OFFLOAD_BUNDLE__", &table[..], &files.concat()].concat()
}

/// Puts the header of a compressed bundle on `payload`. Method 0 is zlib and 1 is zstd.
pub(crate) fn compressed(version: u8, method: u8, size: u64, payload: &[u8]) -> Vec<u8> {
    let (size, length) = (size.to_le_bytes(), payload.len() as u64);
    let sizes = match version {
        1 => size[..4].to_vec(),
        2 => [&(length + 24).to_le_bytes()[..4], &size[..4]].concat(),
        _ => [(length + 32).to_le_bytes(), size].concat(),
    };
    [
        b"CCOB",
        &[version, 0, method, 0],
        &sizes[..],
        &[0; 8],
        payload,
    ]
    .concat()
}

pub(crate) fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// `PLAIN` in the compressed forms that Debian's bundler reads but does not write.
pub(crate) fn repackaged() -> [Vec<u8>; 4] {
    let (zlib, zstd) = (&zlib(PLAIN)[..], &ZSTD_V3[32..]);
    [(1, 0, zlib), (2, 0, zlib), (3, 0, zlib), (1, 1, zstd)]
        .map(|(version, method, payload)| compressed(version, method, PLAIN.len() as u64, payload))
}

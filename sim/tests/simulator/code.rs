//! The client's kernels.

use serde_json::json;

use crate::client::*;
use crate::{making, unless};

/// The address of a kernel's descriptor in its image; in its file it would be 64 bytes earlier.
const DESCRIPTOR: u64 = 0x840;
const ENTRY: u64 = 0x900;
const NOTE: u64 = 0x200;

/// `*target = *source + amount` for gfx90a and gfx942, whose arguments are the two pointers.
pub(crate) fn adding(amount: u32) -> Vec<u32> {
    #[rustfmt::skip]
    let code = vec![
        0xc00a_0100, 0,           // s_load_dwordx4 s[4:7], s[0:1], 0
        0x7e00_0280,              // v_mov_b32 v0, 0
        0xbf8c_c07f,              // s_waitcnt lgkmcnt(0)
        0xdc50_8000, 0x0104_0000, // global_load_dword v1, v0, s[4:5]
        0xbf8c_0f70,              // s_waitcnt vmcnt(0)
        0x6802_0280 + amount,     // v_add_u32 v1, amount, v1
        0xdc70_8000, 0x0006_0100, // global_store_dword v0, v1, s[6:7]
        0xbf81_0000,              // s_endpgm
    ];
    code
}

pub(crate) fn empty(client: &Client) -> Vec<u32> {
    vec![if client.generation() < 11 {
        0xbf81_0000
    } else {
        0xbfb0_0000
    }]
}

/// Loads code into a new page, and gives its `kernel_object`.
pub(crate) fn load(client: &Client, code: &[u32]) -> u64 {
    let image = client.page(HOST & !unless("code not executable", EXECUTABLE, 0));
    let descriptor = image + DESCRIPTOR - unless("loaded by file offset", 64, 0);
    // 32 bytes of arguments, a few registers, and the arguments' address in s[0:1].
    put(
        descriptor,
        &[
            0,
            32,
            image + ENTRY - descriptor,
            0,
            0,
            0,
            pair(0x41, 2 << 1),
            8,
        ],
    );
    put_words(image + ENTRY, code);
    if making("loaded by file offset") {
        describe(image + DESCRIPTOR);
    }
    unless("entry as kernel_object", image + ENTRY, descriptor)
}

pub(crate) fn replace(kernel: u64, code: &[u32]) {
    put_words(kernel - DESCRIPTOR + ENTRY, code);
}

/// Puts an ELF header, a symbol and metadata in front of a kernel. After its two pointers come
/// its workgroup count and size as hidden arguments.
pub(crate) fn describe(kernel: u64) {
    let hidden =
        |offset, size, kind| json!({ ".offset": offset, ".size": size, ".value_kind": kind });
    let mut note = rmp_serde::to_vec(&json!({ "amdhsa.kernels": [{
        ".symbol": "k.kd",
        ".kernarg_segment_align": 8,
        ".max_flat_workgroup_size": 256,
        ".args": [hidden(16, 4, "hidden_block_count_x"), hidden(20, 2, "hidden_group_size_x")],
    }]}))
    .unwrap();
    let len = note.len() as u64;
    note.resize(note.len().next_multiple_of(4), 0);
    let note: Vec<u32> = note.chunks(4).map(bytemuck::pod_read_unaligned).collect();

    let image = kernel - DESCRIPTOR;
    put(image, &[0x0102_464c_457f, 0, 3 | 224 << 16, 0, 64, 0, 0, 3]);
    for (index, [kind, address, size]) in
        (0..).zip([[1, 0, 4096], [2, 0x100, 32], [4, NOTE, 20 + len]])
    {
        put(
            image + 64 + 56 * index,
            &[kind, address, address, address, size, size, 8],
        );
    }
    put(image + 0x100, &[6, 0x140, 5, 0x158]); // DT_SYMTAB and DT_STRTAB
    put(
        image + 0x140,
        &[0, DESCRIPTOR, 64, u64::from_le_bytes(*b"k.kd\0\0\0\0")],
    );
    put_words(
        image + NOTE,
        &[
            7,
            len as u32,
            32,
            u32::from_le_bytes(*b"AMDG"),
            u32::from_le_bytes(*b"PU\0\0"),
        ],
    );
    put_words(image + NOTE + 20, &note);
}

/// A new argument block.
pub(crate) fn arguments(client: &Client, values: &[u64]) -> u64 {
    let block = client.page(HOST);
    put(block, values);
    block
}

//! The few ioctls on a render node that libdrm makes to describe a GPU.

use kfd_sim_protocol::Node;

use super::Argument;
use crate::host::{self, GPU_KHZ};
use crate::log::{Errno, Result};

const VERSION: u8 = 0x00;
const GET_CLIENT: u8 = 0x05;
const AMDGPU_INFO: u8 = 0x45;

pub(super) fn ioctl(node: &Node, number: u8, argument: Argument) -> Result {
    match number {
        VERSION => argument.with(version),
        GET_CLIENT => argument.with(|[_index, authenticated]: &mut [u32; 2]| {
            *authenticated = 1;
            Ok(())
        }),
        AMDGPU_INFO => argument.with(|&mut [pointer, request]: &mut [u64; 2]| {
            let (size, query) = (request as u32 as usize, (request >> 32) as u32);
            let mut answer = bytemuck::cast_slice(&info(node, query)?).to_vec();
            answer.resize(size, 0);
            host::user(pointer, size as u64)?.write_from(0, &answer);
            Ok(())
        }),
        _ => Err(Errno(libc::ENOSYS)),
    }
}

/// `drm_version`: three numbers, then a length and a buffer for each of three strings.
fn version(words: &mut [u64; 8]) -> Result {
    (words[0], words[1]) = (3 | 59 << 32, 0);
    for (field, text) in words[2..]
        .chunks_mut(2)
        .zip(["amdgpu", "20150101", "AMD GPU"])
    {
        let len = if field[1] == 0 {
            0
        } else {
            text.len().min(field[0] as usize)
        };
        if len > 0 {
            host::user(field[1], len as u64)?.write_from(0, &text.as_bytes()[..len]);
        }
        field[0] = text.len() as u64;
    }
    Ok(())
}

/// The leading words of the answer to an `AMDGPU_INFO_*` query; the rest is zero.
fn info(node: &Node, query: u32) -> Result<Vec<u32>> {
    let quads = |quads: &[u64]| bytemuck::cast_slice(quads).to_vec();
    Ok(match query {
        0x00 => vec![1],                     // ACCEL_WORKING
        0x05 => quads(&[host::gpu_ticks()]), // TIMESTAMP
        0x15 => vec![],                      // READ_MMR_REG
        0x16 => {
            // DEV_INFO
            let family = match (node.major(), node.target) {
                (9, _) => 141,
                (10, _) => 143,
                (11, ..110_500) => 145,
                (11, _) => 150,
                _ => 152,
            };
            let mut words = vec![0; 43];
            words[..8].copy_from_slice(&[
                node.device_id,
                0,
                0,
                0,
                family,
                node.shader_engines,
                1,
                GPU_KHZ as u32,
            ]);
            words[12] = node.compute_units;
            words[34] = node.apu.into(); // AMDGPU_IDS_FLAGS_FUSION
            words[36..40].copy_from_slice(&quads(&[0x20_0000, 1 << 47]));
            words[40..].copy_from_slice(&[4096, 0x20_0000, 4096]);
            words
        }
        _ => unmodelled!("AMDGPU_INFO query {query:#x}"),
    })
}

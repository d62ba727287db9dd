//! Kernel descriptors, as LLVM's AMDGPU usage guide lays them out.

use super::stop::{Stop, demand};
use super::vm::{Access, Vm};

#[derive(Clone, Copy, Default)]
pub(super) struct Kernel {
    pub(super) group_size: u32,
    pub(super) private_size: u32,
    pub(super) kernarg_size: u32,
    /// The address of its first instruction.
    pub(super) entry: u64,
    pub(super) wave32: bool,
}

impl Kernel {
    pub(super) fn read(vm: &Vm, address: u64) -> Result<Self, Stop> {
        let words: [u32; 16] = vm.span(address, 64, Access::Read)?.read(0);
        let offset = u64::from(words[5]) << 32 | u64::from(words[4]);
        let entry = address.wrapping_add(offset);
        let reserved = words[3] == 0 && words[6..11] == [0; 5] && words[15] == 0;
        let plausible = address.is_multiple_of(64) && reserved && offset != 0 && entry % 256 == 0;
        demand!(
            plausible,
            Violation,
            KernelObject,
            CODE,
            "kernel_object {address:#x} is not a kernel descriptor: {words:x?}"
        );
        let wave32 = words[14] & 1 << 10 != 0;
        Ok(Self {
            group_size: words[0],
            private_size: words[1],
            kernarg_size: words[2],
            entry,
            wave32,
        })
    }
}

//! Copies and fills as dispatch packets.

use crate::Error;
use crate::layout::{CREW_THREADS, STAYS_HOME, kernel_object};
use crate::linker::Unit;
use crate::ptx::Module;
use crate::resident::Gpu;
use aql_packets::{DeviceAddress, KernelDispatch};

pub(crate) const PTX: &str = include_str!("../device/transfer.ptx");

/// Packets for the built-in copy and fill kernels. They run on their queue's own block, which other
/// queues never use, so they overlap kernels as a copy engine would.
///
/// The arguments of both are three `u64`s: the destination; the source, or a pattern of four bytes;
/// and the number of bytes. Any alignment will do. Source and destination must not overlap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfers {
    /// Copies, once it has arguments.
    pub copy: KernelDispatch,
    /// Fills, once it has arguments: the byte at address `a` becomes byte `a % 4` of the pattern.
    pub fill: KernelDispatch,
}

impl Transfers {
    pub(crate) fn install(gpu: &Gpu) -> Result<Self, Error> {
        let code = Module::parse(PTX)?.translate(0, &[])?;
        let [copy, fill] = [0, 1].map(|index| {
            let object = kernel_object(index, &code.kernels[index].0);
            KernelDispatch {
                workgroup: [CREW_THREADS as u16, 1, 1],
                grid: [CREW_THREADS, 1, 1],
                kernel_object: DeviceAddress::new(object.get() | STAYS_HOME),
                ..KernelDispatch::default()
            }
        });
        gpu.state().linker.preload(Unit { code, registers: 0 });
        Ok(Self { copy, fill })
    }
}

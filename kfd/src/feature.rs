//! What a GPU and its kernel can do beyond running kernels.

use crate::sys::HSA_CAP_SVMAPI_SUPPORTED;
use crate::topology::{SYSTEM_TOPOLOGY, sysfs};
use crate::{Error, ErrorKind, Gpu, Node, Result};

/// Something that not every GPU or kernel has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// [`MemoryKind::Visible`](crate::MemoryKind::Visible).
    VisibleMemory,
    /// The driver tries to honour [`MemoryKind::Contiguous`](crate::MemoryKind::Contiguous).
    ContiguousMemory,
    /// [`Gpu::import_dma_buf`] takes buffers from other devices and DMA heaps.
    DmaBufImport,
    /// [`Memory::export_dma_buf`](crate::Memory::export_dma_buf).
    DmaBufExport,
    /// [`Gpu::import_movable`] and [`Memory::prefetch`](crate::Memory::prefetch).
    Prefetch,
    /// [`Gpu::copy_queue`].
    CopyQueues,
    /// [`CopyJob::after`](crate::CopyJob::after).
    CopyDependencies,
    /// A kernel's trap, abort or illegal instruction is a [`Fault`](crate::Fault). Only gfx1100 to
    /// gfx1103 can lack this, under an old driver or firmware.
    Traps,
    /// A kernel's atomic operations work on host memory.
    HostAtomics,
}

impl Gpu {
    /// Why this GPU cannot do `feature`; `None` if it can.
    pub fn lacks(&self, feature: Feature) -> Option<&'static str> {
        let (node, (_, minor)) = (self.node(), self.kfd().version());
        let target = node.target().version();
        match feature {
            Feature::VisibleMemory if !node.has_large_bar() => {
                Some("the PCIe BAR does not cover VRAM; enable Resizable BAR in the firmware")
            }
            Feature::ContiguousMemory | Feature::Prefetch if node.is_integrated() => {
                Some("an integrated GPU works in system memory")
            }
            Feature::ContiguousMemory if minor < 16 => {
                Some("contiguous VRAM needs driver interface 1.16 (Linux 6.11)")
            }
            Feature::DmaBufImport if minor < 14 || (minor == 14 && linux_version() < (6, 8)) => {
                Some("importing another device's dma-buf needs Linux 6.8")
            }
            Feature::DmaBufExport if minor < 12 => {
                Some("exporting a dma-buf needs driver interface 1.12 (Linux 6.4)")
            }
            Feature::Prefetch if !node.has(HSA_CAP_SVMAPI_SUPPORTED) => {
                Some("the kernel has no shared virtual memory for this GPU (CONFIG_HSA_AMD_SVM)")
            }
            // The limits of the copy engines are those that ROCr's `BlitSdma` works around.
            Feature::CopyQueues | Feature::CopyDependencies
                if node.property("num_sdma_engines") == Some(0) || target == (10, 1, 3) =>
            {
                Some("this GPU has no copy engine for user queues")
            }
            Feature::CopyDependencies if matches!(target, (9, 0, stepping) if stepping != 10) => {
                Some("the copy engines of gfx900 to gfx90c, but for gfx90a, can end a wait early")
            }
            // These can ignore `s_trap 2`, so LLVM (`PrivEnabledTrap2NopBug`) follows it with an
            // interrupt and a halt. No handler runs then, and only the driver can tell.
            Feature::Traps
                if matches!(target, (11, 0, _)) && !self.kfd().reports_queue_errors() =>
            {
                Some(
                    "on gfx1100 to gfx1103 an abort or a failed assert ends in a timeout unless the driver \
                 reports queue errors, which needs Linux 6.5 and recent firmware on every GPU",
                )
            }
            Feature::HostAtomics if !has_host_atomics(node) => Some(
                "the link to the host has no PCIe atomics; a slot that is wired to the CPU has them, \
                 and a virtual machine must pass them through",
            ),
            _ => None,
        }
    }

    pub(crate) fn require(&self, feature: Feature, operation: &'static str) -> Result<()> {
        let unsupported = |reason| Err(Error::new(ErrorKind::Unsupported, operation, reason));
        self.lacks(feature).map_or(Ok(()), unsupported)
    }
}

/// A GPU's first link is that to its CPU.
fn has_host_atomics(node: &Node) -> bool {
    /// `CRAT_IOLINK_FLAGS_NO_ATOMICS_32_BIT` and `_64_BIT`.
    const NO_ATOMICS: u32 = 0b1100;
    let link = format!("{SYSTEM_TOPOLOGY}/nodes/{}/io_links/0", node.index());
    let link = sysfs::Properties::read(link.as_ref()).unwrap_or_default();
    link.word("flags") & NO_ATOMICS == 0
}

fn linux_version() -> (u32, u32) {
    let release = sysfs::read("/proc/sys/kernel/osrelease".as_ref()).unwrap_or_default();
    let mut numbers = release
        .split(['.', '-'])
        .map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

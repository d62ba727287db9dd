//! Ordinary memory whose pages the driver may move to a GPU and back: shared virtual memory.
//!
//! The driver keeps attributes for ranges of addresses, not a buffer, and forgets them only when
//! the pages are unmapped.

use super::Backing;
use super::import::{explain_import, pages_of};
use crate::sys::*;
use crate::{Error, Feature, Gpu, Memory, MemoryKind, Result};
use aql_packets::DeviceAddress;
use std::ops::Range;
use std::ptr::NonNull;

impl Gpu {
    /// Like [`import`](Self::import), but the pages can be [moved](Memory::prefetch) into device
    /// memory. They come back when the CPU touches them. The GPU address is the CPU's.
    ///
    /// Ioctl: `SVM`.
    ///
    /// # Safety
    ///
    /// As for `import`.
    pub unsafe fn import_movable(&'static self, bytes: NonNull<[u8]>) -> Result<Memory> {
        self.space.check("import")?;
        self.require(Feature::Prefetch, "import")?;
        self.adopt_virtual(bytes, KFD_IOCTL_SVM_ATTR_ACCESS)
    }

    pub(super) fn adopt_virtual(
        &'static self,
        bytes: NonNull<[u8]>,
        access: u32,
    ) -> Result<Memory> {
        self.set_attribute(pages_of(bytes, "import")?, access, self.node().gpu_id())?;
        Ok(Memory {
            gpu: self,
            backing: Backing::Virtual,
            kind: MemoryKind::Host,
            address: DeviceAddress::from_ptr(bytes.cast::<u8>().as_ptr()),
            size: bytes.len(),
            host: Some(bytes.cast()),
        })
    }

    fn set_attribute(&self, pages: Range<usize>, kind: u32, value: u32) -> Result<()> {
        #[repr(C)]
        struct WithAttribute(Svm, SvmAttribute);

        let header = Svm {
            start_addr: pages.start as u64,
            size: pages.len() as u64,
            op: KFD_IOCTL_SVM_OP_SET_ATTR,
            nattr: 1,
        };
        let mut request = WithAttribute(header, SvmAttribute { kind, value });
        let (request, tail) = ((&raw mut request).cast::<Svm>(), size_of::<SvmAttribute>());
        // SAFETY: the attribute follows the header. Moving pages does not change what they hold.
        unsafe { self.space.driver().call_with_tail(request, tail) }.map_err(explain_import)
    }
}

impl Memory {
    /// Asks the driver to move the pages of these bytes of a [movable import](Gpu::import_movable)
    /// into device memory. The call blocks for the move, but does not say whether it happened.
    ///
    /// Ioctl: `SVM`.
    pub fn prefetch(&self, bytes: Range<usize>) -> Result<()> {
        if !matches!(self.backing, Backing::Virtual) {
            return Err(Error::invalid("prefetch", "only a movable import can move"));
        } else if bytes.end > self.size {
            return Err(Error::invalid(
                "prefetch",
                "the range is outside the memory",
            ));
        }
        self.set(
            bytes,
            KFD_IOCTL_SVM_ATTR_PREFETCH_LOC,
            self.gpu.node().gpu_id(),
        )
    }

    /// Gives back the device memory that the pages may be taking.
    pub(super) fn move_to_host(&self) -> Result<()> {
        self.set(
            0..self.size,
            KFD_IOCTL_SVM_ATTR_PREFETCH_LOC,
            KFD_IOCTL_SVM_LOCATION_SYSMEM,
        )
    }

    pub(super) fn grant(&self, peer: &Gpu) -> Result<()> {
        self.set(
            0..self.size,
            KFD_IOCTL_SVM_ATTR_ACCESS,
            peer.node().gpu_id(),
        )
    }

    fn set(&self, bytes: Range<usize>, kind: u32, value: u32) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let start = self.address.get() as usize;
        let pages = (start + bytes.start) / PAGE * PAGE..(start + bytes.end).next_multiple_of(PAGE);
        self.gpu.set_attribute(pages, kind, value)
    }
}

//! A GPU's page tables.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::driver::Handle;
use crate::driver::abi::flag;
use crate::host::{PAGE, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Execute,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PageFault {
    pub(super) address: u64,
    pub(super) access: Access,
    /// The page is mapped, without the permission.
    pub(super) present: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    pub(crate) bytes: Span,
    /// Allocation flags.
    pub(crate) flags: u32,
    /// An SVM range has none.
    pub(crate) handle: Option<Handle>,
    pub(crate) present: bool,
}

/// Mappings by GPU address. Spans from here stay valid while the process's lock is held.
#[derive(Default)]
pub(crate) struct Vm {
    pub(crate) buffers: BTreeMap<u64, Mapping>,
    pub(crate) svm: BTreeMap<u64, Mapping>,
}

impl Vm {
    /// The mapping that holds `address`, and where it starts.
    pub(crate) fn find(&self, address: u64) -> Option<(u64, &Mapping)> {
        [&self.buffers, &self.svm].into_iter().find_map(|mappings| {
            let (&start, mapping) = mappings.range(..=address).next_back()?;
            (address - start < mapping.bytes.len()).then_some((start, mapping))
        })
    }

    pub(crate) fn overlaps_buffer(&self, range: &Range<u64>) -> bool {
        let last = self.buffers.range(..range.end).next_back();
        last.is_some_and(|(start, mapping)| start + mapping.bytes.len() > range.start)
    }

    /// `kfd_queue_buffer_get`, which counts in whole pages and takes less than one as any size.
    pub(crate) fn is_whole_buffer(&self, address: u64, size: u64) -> bool {
        let mapping = self.buffers.get(&(address / PAGE * PAGE));
        mapping.is_some_and(|mapping| size < PAGE || mapping.bytes.len() / PAGE == size / PAGE)
    }

    /// The bytes from `address` to the end of its mapping, and the mapping's flags.
    pub(super) fn rest(&self, address: u64, access: Access) -> Result<(Span, u32), PageFault> {
        let found = self.find(address).filter(|(_, mapping)| mapping.present);
        let (start, mapping) = found.ok_or(PageFault {
            address,
            access,
            present: false,
        })?;
        let needed = match access {
            Access::Read => 0,
            Access::Write => flag::WRITABLE,
            Access::Execute => flag::EXECUTABLE,
        };
        if mapping.flags & needed != needed {
            return Err(PageFault {
                address,
                access,
                present: true,
            });
        }
        let offset = address - start;
        Ok((
            mapping.bytes.part(offset, mapping.bytes.len() - offset),
            mapping.flags,
        ))
    }

    /// `len` bytes, all in one mapping.
    pub(crate) fn span(&self, address: u64, len: u64, access: Access) -> Result<Span, PageFault> {
        let (rest, _) = self.rest(address, access)?;
        if rest.len() < len {
            return Err(PageFault {
                address: address + rest.len(),
                access,
                present: false,
            });
        }
        Ok(rest.part(0, len))
    }
}

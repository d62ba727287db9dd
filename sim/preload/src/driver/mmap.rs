//! The CPU's mappings: of device nodes, and of whatever the GPUs were lent.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;

use kfd_sim_protocol::Place;

use super::abi::{DOORBELL_BYTES, flag, offset};
use crate::files::{File, Kind};
use crate::host::{PAGE, Pages, overlap};
use crate::log::{Errno, Result};
use crate::process::Process;

/// The arguments of `mmap`.
pub(crate) struct Mmap {
    pub(crate) address: u64,
    pub(crate) len: u64,
    pub(crate) protection: c_int,
    pub(crate) flags: c_int,
    pub(crate) offset: u64,
}

/// Where the program has mapped device nodes and dma-bufs.
#[derive(Default)]
pub(crate) struct CpuMappings(Vec<Range<u64>>);

impl CpuMappings {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn overlaps(&self, range: &Range<u64>) -> bool {
        self.0.iter().any(|mapping| overlap(mapping, range))
    }

    fn remove(&mut self, gone: &Range<u64>) {
        let hit: Vec<_> = self
            .0
            .extract_if(.., |mapping| overlap(mapping, gone))
            .collect();
        let ends = hit
            .into_iter()
            .flat_map(|hit| [hit.start..gone.start, gone.end..hit.end]);
        self.0.extend(ends.filter(|end| !end.is_empty()));
    }
}

impl Process {
    /// Runs a real `mmap` or `munmap` that gives the start of the `len` bytes it replaced, and
    /// does what the driver's MMU notifiers do. The lock keeps the GPUs off them meanwhile.
    pub(crate) fn remap(&mut self, len: u64, call: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let start = call()?;
        let gone = start..start + len.next_multiple_of(PAGE);
        self.cpu_mappings.remove(&gone);
        for (id, queue) in &self.queues {
            expect!(
                !overlap(&queue.save_area, &gone),
                Lifetime,
                "the save area of live queue {id} is unmapped"
            );
        }
        let mut lent = self.svm.overlaps(&gone);
        if lent {
            self.svm.remove(&gone);
            self.map_svm();
        }
        for (&handle, buffer) in &mut self.buffers {
            if buffer.place == Place::Userptr
                && !buffer.lost
                && overlap(&buffer.bytes.range(), &gone)
            {
                violation!(
                    Userptr,
                    "{start:#x} is unmapped before its buffer is freed, which stalls every queue"
                );
                (buffer.lost, lent) = (true, true);
                let mappings = self
                    .devices
                    .iter_mut()
                    .filter_map(|device| device.vm.buffers.get_mut(&buffer.address));
                mappings
                    .filter(|mapping| mapping.handle == Some(handle))
                    .for_each(|mapping| mapping.present = false);
            }
        }
        if lent {
            self.devices
                .iter_mut()
                .for_each(|device| device.caches.discard(&gone));
        }
        Ok(start)
    }

    pub(crate) fn mmap(&mut self, file: File, request: &Mmap) -> Result<u64> {
        let Mmap {
            address,
            protection,
            flags,
            offset,
            ..
        } = *request;
        require!(
            request.len != 0 && offset % PAGE == 0,
            EINVAL,
            Mmap,
            "no bytes, or an unaligned offset {offset:#x}"
        );
        let len = request.len.next_multiple_of(PAGE);
        let (pages, skip) = match file.kind {
            Kind::Kfd => (self.kfd_pages(file, offset, len)?, 0),
            Kind::Render(_) => (self.render_pages(file, request)?, 0),
            Kind::DmaBuf => (self.dma_buf(file)?.pages.clone(), offset),
            Kind::Heap | Kind::Denied => return Err(Errno(libc::ENODEV)),
        };
        require!(
            skip + len <= pages.span().len(),
            EINVAL,
            Mmap,
            "{len} bytes are more than the buffer has"
        );
        let shared = flags & libc::MAP_SHARED != 0 || protection == libc::PROT_NONE;
        require!(
            shared,
            EINVAL,
            Mmap,
            "device memory must be mapped MAP_SHARED"
        );

        let placement = flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE);
        let reserve = placement | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let (source, size) = (pages.span().start() + skip, len as usize);
        // SAFETY: this replaces only what the program asked to have replaced. `mremap` from a
        // length of 0 makes a second view of shared pages.
        let start = self.remap(len, || unsafe {
            let start = libc::mmap(address as _, size, libc::PROT_NONE, reserve, -1, 0);
            let moved = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            if start == libc::MAP_FAILED
                || libc::mremap(source as _, 0, size, moved, start) != start
            {
                return Err(Errno::last());
            }
            if protection != libc::PROT_READ | libc::PROT_WRITE {
                libc::mprotect(start, size, protection);
            }
            if file.kind == Kind::Kfd {
                libc::madvise(start, size, libc::MADV_DONTFORK); // VM_DONTCOPY
            }
            Ok(start as u64)
        })?;
        self.cpu_mappings.0.push(start..start + len);
        Ok(start)
    }

    /// `kfd_mmap`.
    fn kfd_pages(&mut self, file: File, offset: u64, len: u64) -> Result<Arc<Pages>> {
        require!(
            !file.inherited(),
            EINVAL,
            Lifetime,
            "mmap of a /dev/kfd opened before fork"
        );
        if offset & offset::TYPE == offset::EVENTS {
            return self.events.map_page(len);
        }
        let gpu_id = (offset >> offset::GPU_ID_SHIFT) as u16;
        let Some(gpu) = self
            .devices
            .iter()
            .position(|device| device.node.gpu_id == u32::from(gpu_id))
        else {
            return Err(refusal!(
                ENODEV,
                Mmap,
                "offset {offset:#x} of /dev/kfd names no GPU; buffers map through the render node"
            ));
        };
        match offset & offset::TYPE {
            offset::DOORBELL => {
                require!(
                    len == DOORBELL_BYTES,
                    EINVAL,
                    Mmap,
                    "doorbells map as exactly {DOORBELL_BYTES} bytes, not {len}"
                );
                self.doorbell_page(gpu)
            }
            offset::MMIO => Pages::new(PAGE).map(Arc::new),
            _ => unmodelled!("mmap of the driver's reserved memory"),
        }
    }

    /// `drm_gem_mmap` and `amdgpu_gem_object_mmap`.
    fn render_pages(&self, file: File, request: &Mmap) -> Result<Arc<Pages>> {
        let offset = request.offset;
        let Some((_, buffer)) = self
            .buffers
            .iter()
            .find(|(handle, _)| handle.mmap_offset() == offset)
        else {
            return Err(refusal!(
                EINVAL,
                Mmap,
                "no buffer starts at offset {offset:#x} of the render node"
            ));
        };
        let device = &self.devices[buffer.gpu];
        require!(
            device.render_file == Some(file.id),
            EACCES,
            Mmap,
            "buffers map only through the file given to ACQUIRE_VM"
        );
        let hidden = buffer.flags & flag::VRAM != 0
            && !device.node.large_bar
            && request.protection != libc::PROT_NONE;
        expect!(
            !hidden,
            SmallBar,
            "the CPU maps VRAM that a small BAR does not show"
        );
        buffer
            .pages
            .clone()
            .ok_or_else(|| refusal!(EPERM, Mmap, "a userptr cannot be mapped again"))
    }
}

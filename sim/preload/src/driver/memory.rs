//! Buffers and their GPU mappings, after `amdgpu_amdkfd_gpuvm.c`.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kfd_sim_protocol::{Place, Trace};

use super::abi::{self, DOORBELL_BYTES, flag, offset};
use super::old_driver;
use super::setup::GPUVM;
use crate::gpu::Mapping;
use crate::host::{self, PAGE, Pages, Protection, Span};
use crate::log::{self, Result};
use crate::process::Process;

/// How much host memory the driver will allocate or import for one process.
const HOST_LIMIT: u64 = 64 << 30;
/// `VRAM_AVAILABLITY_ALIGN`.
const VRAM_GRAIN: u64 = 2 << 20;

/// A `gpu_id` above a number. Unlike the driver's, numbers are not reused, so stale handles show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handle(pub(super) u64);

impl Handle {
    /// Where the buffer is in its render node.
    pub(super) fn mmap_offset(self) -> u64 {
        (self.0 & 0xffff_ffff) * PAGE + (1 << 32)
    }
}

pub(crate) struct Buffer {
    pub(super) gpu: usize,
    /// The GPU in whose VRAM or registers it lies, if any.
    pub(super) home: Option<usize>,
    pub(super) place: Place,
    pub(super) flags: u32,
    pub(super) address: u64,
    pub(super) bytes: Span,
    /// What keeps `bytes` mapped; for a userptr, that is up to the program.
    pub(super) pages: Option<Arc<Pages>>,
    /// A userptr whose pages the program has unmapped.
    pub(super) lost: bool,
}

impl Buffer {
    fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len())
    }
}

impl Process {
    pub(super) fn buffer(&self, handle: u64) -> Result<&Buffer> {
        let buffer = self.buffers.get(&Handle(handle));
        buffer.ok_or_else(|| refusal!(EINVAL, Arguments, "no buffer has handle {handle:#x}"))
    }

    pub(super) fn add_buffer(&mut self, buffer: Buffer) -> Handle {
        static NEXT: AtomicU32 = AtomicU32::new(2);
        let gpu_id = self.devices[buffer.gpu].node.gpu_id;
        let handle = Handle(u64::from(gpu_id) << 32 | u64::from(NEXT.fetch_add(1, Relaxed)));
        let (address, size, flags) = (buffer.address, buffer.bytes.len(), buffer.flags);
        log::trace(|| Trace::Alloc {
            gpu_id,
            address,
            size,
            flags,
        });
        let usage = self.totals.places.entry(buffer.place).or_default();
        usage.buffers += 1;
        usage.bytes += size;
        usage.live_bytes += size;
        usage.contiguous += u64::from(flags & flag::CONTIGUOUS != 0);
        self.buffers.insert(handle, buffer);
        handle
    }

    /// VRAM that is not spoken for, with each buffer rounded up to `grain`.
    fn free_vram(&self, gpu: usize, grain: u64) -> u64 {
        let ours = self
            .buffers
            .values()
            .filter(|buffer| buffer.gpu == gpu && buffer.place == Place::Vram);
        let used: u64 = ours
            .map(|buffer| buffer.bytes.len().next_multiple_of(grain))
            .sum();
        self.devices[gpu].node.vram.saturating_sub(used)
    }

    pub(super) fn available_memory(&mut self, args: &mut abi::GpuValue) -> Result {
        let gpu = self.device(args.gpu_id)?;
        let grain = if self.devices[gpu].node.apu {
            PAGE
        } else {
            VRAM_GRAIN
        };
        args.value = self.free_vram(gpu, grain) / grain * grain;
        Ok(())
    }

    pub(super) fn doorbell_page(&mut self, gpu: usize) -> Result<Arc<Pages>> {
        let page = &mut self.devices[gpu].doorbells;
        match page {
            Some(page) => Ok(page.clone()),
            None => Ok(page
                .insert(Arc::new(Pages::of_ones(DOORBELL_BYTES)?))
                .clone()),
        }
    }

    pub(super) fn alloc(&mut self, args: &mut abi::Alloc) -> Result {
        let abi::Alloc { address, flags, .. } = *args;
        let has = |flag: u32| flags & flag != 0;
        require!(args.size != 0, EINVAL, Arguments, "a buffer of no bytes");
        require!(
            args.size < 1 << 47,
            ENOMEM,
            Limit,
            "a buffer of {:#x} bytes",
            args.size
        );
        let size = args.size.next_multiple_of(PAGE);
        let in_svm = |start: u64| self.svm.overlaps(&(start..start.saturating_add(size)));
        let taken =
            in_svm(address) || has(flag::USERPTR) && !old_driver() && in_svm(args.mmap_offset);
        require!(
            !taken,
            EADDRINUSE,
            Svm,
            "a buffer at {address:#x} overlaps an SVM range"
        );
        let node = self.devices[self.device(args.gpu_id)?].node;
        let reachable = node.large_bar || !(has(flag::VRAM) && has(flag::PUBLIC));
        require!(reachable, EINVAL, SmallBar, "PUBLIC VRAM needs a large BAR");
        let gpu = self.bind(args.gpu_id, libc::ENODEV)?;
        if has(flag::AQL_QUEUE_MEM) {
            unmodelled!("AQL_QUEUE_MEM, which halves a buffer and maps it twice");
        }
        let host_bytes =
            [Place::Gtt, Place::Userptr].map(|place| self.totals.usage(place).live_bytes);
        let free = if has(flag::VRAM) {
            self.free_vram(gpu, PAGE)
        } else {
            HOST_LIMIT - host_bytes.iter().sum::<u64>()
        };
        require!(
            size <= free,
            ENOMEM,
            Limit,
            "{size} bytes asked for, {free} free"
        );

        let fresh = || Pages::new(size).map(|pages| Some(Arc::new(pages)));
        let (place, pages) = if has(flag::VRAM) {
            (Place::Vram, fresh()?)
        } else if has(flag::GTT) {
            (Place::Gtt, fresh()?)
        } else if has(flag::USERPTR) {
            (Place::Userptr, None)
        } else if has(flag::DOORBELL) {
            require!(
                args.size == DOORBELL_BYTES,
                EINVAL,
                Arguments,
                "a doorbell buffer has {DOORBELL_BYTES} bytes"
            );
            (Place::Registers, Some(self.doorbell_page(gpu)?))
        } else {
            require!(
                has(flag::MMIO_REMAP),
                EINVAL,
                Arguments,
                "flags {flags:#x} name no kind of memory"
            );
            require!(
                args.size == PAGE,
                EINVAL,
                Arguments,
                "an MMIO buffer has one page"
            );
            (Place::Registers, fresh()?)
        };
        let bytes = match &pages {
            Some(pages) => pages.span(),
            None => self.user_pages(args.mmap_offset, size)?,
        };
        let home = (place == Place::Registers || place == Place::Vram && !node.apu).then_some(gpu);
        let handle = self.add_buffer(Buffer {
            gpu,
            home,
            place,
            flags,
            address,
            bytes,
            pages,
            lost: false,
        });
        args.handle = handle.0;
        args.mmap_offset = match has(flag::MMIO_REMAP) {
            true => offset::MMIO | u64::from(args.gpu_id) << offset::GPU_ID_SHIFT,
            false => handle.mmap_offset(),
        };
        Ok(())
    }

    /// `init_user_pages` faults every page for writing, whatever the buffer's flags.
    fn user_pages(&self, start: u64, size: u64) -> Result<Span> {
        require!(
            start != 0,
            EINVAL,
            Userptr,
            "a userptr passes its CPU address in mmap_offset"
        );
        require!(
            !self.secondary,
            EINVAL,
            Userptr,
            "a secondary context has no userptrs"
        );
        expect!(
            start.is_multiple_of(PAGE),
            Userptr,
            "{start:#x} is not page-aligned, so the GPU would see other bytes"
        );
        let start = start / PAGE * PAGE;
        let range = start..start.saturating_add(size);
        let protection = host::protection(&range);
        let ordinary = protection >= Protection::Read && !self.cpu_mappings.overlaps(&range);
        require!(
            ordinary,
            EFAULT,
            Userptr,
            "{range:#x?} is not all ordinary, accessible memory"
        );
        require!(
            protection == Protection::Write,
            EPERM,
            Userptr,
            "{start:#x} is read-only"
        );
        // SAFETY: mapped now, and `remap` withdraws the buffer when the program unmaps it.
        Ok(unsafe { Span::new(start, size) })
    }

    pub(super) fn free(&mut self, &mut handle: &mut u64) -> Result {
        require!(
            self.events.page_handle != Some(Handle(handle)),
            EPERM,
            Events,
            "the event page cannot be freed"
        );
        let buffer = self.buffer(handle)?;
        let mapped = (0..self.devices.len()).any(|gpu| self.is_mapped(Handle(handle), gpu));
        require!(
            !mapped,
            EBUSY,
            Lifetime,
            "the buffer at {:#x} is freed while mapped",
            buffer.address
        );
        let (place, size) = (buffer.place, buffer.bytes.len());
        self.totals.places.entry(place).or_default().live_bytes -= size;
        self.buffers.remove(&Handle(handle));
        Ok(())
    }

    fn is_mapped(&self, handle: Handle, gpu: usize) -> bool {
        let mapping = self.devices[gpu]
            .vm
            .buffers
            .get(&self.buffers[&handle].address);
        mapping.is_some_and(|mapping| mapping.handle == Some(handle))
    }

    /// Applies `step` to the GPUs that MAP or UNMAP has still to do.
    fn for_each_gpu(
        &mut self,
        args: &mut abi::Map,
        step: fn(&mut Self, Handle, u32) -> Result,
    ) -> Result {
        require!(
            args.count != 0 && args.done <= args.count,
            EINVAL,
            Arguments,
            "bad n_devices or n_success"
        );
        let gpu_ids = host::user(args.gpu_ids, u64::from(args.count) * 4)?;
        self.device((args.handle >> 32) as u32)?;
        let handle = Handle(args.handle);
        require!(
            self.buffers.contains_key(&handle),
            ENOMEM,
            Arguments,
            "no buffer has handle {:#x}",
            handle.0
        );
        while args.done < args.count {
            step(self, handle, gpu_ids.read(u64::from(args.done) * 4))?;
            args.done += 1;
        }
        Ok(())
    }

    pub(super) fn map(&mut self, args: &mut abi::Map) -> Result {
        self.for_each_gpu(args, |process, handle, gpu_id| {
            let gpu = process.bind(gpu_id, libc::ENODEV)?;
            if process.is_mapped(handle, gpu) {
                return Ok(());
            }
            let buffer = &process.buffers[&handle];
            let (range, node) = (buffer.range(), process.devices[gpu].node);
            if let Some(home) = buffer.home.filter(|&home| home != gpu && !node.apu) {
                let home = process.devices[home].node;
                let reachable = home.large_bar || home.hive != 0 && home.hive == node.hive;
                require!(
                    reachable,
                    EINVAL,
                    SmallBar,
                    "a peer's memory needs a large BAR or a shared XGMI hive"
                );
            }
            let valid =
                range.start % PAGE == 0 && range.start >= GPUVM[0] && range.end - 1 <= GPUVM[1];
            require!(
                valid,
                EINVAL,
                Mapping,
                "{:#x} is unaligned or outside the GPU's address space",
                range.start
            );
            let vm = &mut process.devices[gpu].vm;
            require!(
                !vm.overlaps_buffer(&range),
                EINVAL,
                Mapping,
                "{:#x} overlaps another mapping",
                range.start
            );
            let mapping = Mapping {
                bytes: buffer.bytes,
                flags: buffer.flags,
                handle: Some(handle),
                present: !buffer.lost,
            };
            vm.buffers.insert(range.start, mapping);
            Ok(())
        })
    }

    pub(super) fn unmap(&mut self, args: &mut abi::Map) -> Result {
        self.for_each_gpu(args, |process, handle, gpu_id| {
            let gpu = process.device(gpu_id)?;
            let buffer = &process.buffers[&handle];
            let address = buffer.address;
            require!(
                process.is_mapped(handle, gpu),
                EINVAL,
                Mapping,
                "the buffer at {address:#x} is not mapped"
            );
            if process
                .queues
                .values()
                .any(|queue| queue.gpu == gpu && queue.uses(&buffer.range()))
            {
                require!(
                    old_driver(),
                    EBUSY,
                    Lifetime,
                    "the buffer at {address:#x} belongs to a live queue"
                );
                violation!(
                    Lifetime,
                    "the buffer at {address:#x} is unmapped under a live queue"
                );
            }
            let device = &mut process.devices[gpu];
            device.caches.evict(&buffer.bytes.range());
            device.vm.buffers.remove(&address);
            Ok(())
        })
    }
}

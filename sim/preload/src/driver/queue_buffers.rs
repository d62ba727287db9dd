//! The buffers of a new queue, after `kfd_queue_acquire_buffers`.
//!
//! Linux 6.1 checks almost none of this. There, what would corrupt memory fails the run instead.

use std::ops::Range;

use kfd_sim_protocol::{Rule, Severity};

use super::abi::{self, flag};
use super::old_driver;
use super::queue::COMPUTE_AQL;
use crate::gpu::Access;
use crate::host::{self, PAGE, Protection};
use crate::log::{self, Errno, Result};
use crate::process::Process;

/// Reports a rule that Linux 6.12 enforces and 6.1 does not.
fn broken(rule: Rule, detail: std::fmt::Arguments) -> Result {
    let severity = if old_driver() {
        Severity::Violation
    } else {
        Severity::Refused(libc::EINVAL)
    };
    log::finding(rule, severity, detail);
    if old_driver() {
        Ok(())
    } else {
        Err(Errno(libc::EINVAL))
    }
}

impl Process {
    /// Gives the range of the save area.
    pub(super) fn check_queue_buffers(
        &self,
        gpu: usize,
        args: &abi::CreateQueue,
    ) -> Result<Range<u64>> {
        let (vm, node) = (&self.devices[gpu].vm, self.devices[gpu].node);
        let buffer = |rule, name: &str, address: u64, size: u64, used: u64| {
            if old_driver() && vm.span(address, used, Access::Read).is_ok()
                || vm.is_whole_buffer(address, size)
            {
                return Ok(());
            }
            broken(
                rule,
                format_args!(
                    "the {name} at {address:#x} is not a mapped buffer of exactly {size:#x} bytes"
                ),
            )
        };
        let (ring, ring_size) = (args.ring_base_address, args.ring_size.into());
        buffer(
            Rule::QueueBuffers,
            "write pointer's page",
            args.write_pointer_address,
            PAGE,
            8,
        )?;
        buffer(
            Rule::QueueBuffers,
            "read pointer's page",
            args.read_pointer_address,
            PAGE,
            8,
        )?;
        buffer(Rule::QueueBuffers, "ring", ring, ring_size, ring_size)?;
        if ring % 256 != 0
            || !(args.write_pointer_address | args.read_pointer_address).is_multiple_of(8)
        {
            violation!(
                QueueBuffers,
                "hardware drops the low bits of a misaligned ring or pointer"
            );
            return Err(Errno(libc::EINVAL));
        }
        if node.major() >= 11 {
            self.pin_write_pointer(gpu, args.write_pointer_address)?;
        }
        for address in [ring, args.write_pointer_address, args.read_pointer_address] {
            let cached = vm
                .find(address)
                .is_some_and(|(_, mapping)| mapping.flags & (flag::FINE_GRAINED | flag::VRAM) == 0);
            expect!(
                !cached,
                MemoryFlags,
                "the ring or pointer at {address:#x} is in host memory that is not COHERENT"
            );
        }
        if args.queue_type != COMPUTE_AQL {
            return Ok(0..0);
        }

        let (eop, eop_size) = (args.eop_buffer_address, args.eop_buffer_size.min(1 << 47));
        if eop == 0 {
            expect!(
                (90_400..100_000).contains(&node.target),
                QueueBuffers,
                "only gfx94x and gfx950 run without an EOP buffer"
            );
        } else if eop_size < PAGE {
            broken(
                Rule::QueueBuffers,
                format_args!("the EOP buffer has {eop_size} bytes, not {PAGE}"),
            )?;
        } else {
            buffer(
                Rule::QueueBuffers,
                "EOP buffer",
                eop,
                eop_size.next_multiple_of(PAGE),
                eop_size,
            )?;
        }

        let sizes = node.save_area();
        let (stack, context) = (args.ctl_stack_size, args.ctx_save_restore_size);
        if stack != sizes.control_stack || context < sizes.context {
            broken(
                Rule::SaveArea,
                format_args!(
                    "ctl_stack_size {stack:#x} and ctx_save_restore_size {context:#x}; one die needs {sizes:x?}"
                ),
            )?;
        }
        let total = ((u64::from(context) + u64::from(sizes.debug)) * u64::from(node.xccs))
            .next_multiple_of(PAGE);
        let area =
            args.ctx_save_restore_address..args.ctx_save_restore_address.saturating_add(total);
        if !self.svm.always_mapped(&area, node.gpu_id) {
            buffer(Rule::SaveArea, "save area", area.start, total, total)?;
        }
        Ok(area)
    }

    /// `init_user_queue` pins the write pointer's buffer as GTT, for the MES scheduler.
    fn pin_write_pointer(&self, gpu: usize, address: u64) -> Result {
        let owner = self.devices[gpu]
            .vm
            .find(address)
            .and_then(|(_, mapping)| mapping.handle);
        let Some(buffer) = owner
            .map(|handle| &self.buffers[&handle])
            .filter(|buffer| buffer.bytes.len() == PAGE)
        else {
            return Err(refusal!(
                EINVAL,
                QueueBuffers,
                "the write pointer must lie in a buffer of one page"
            ));
        };
        if buffer.gpu != gpu {
            broken(
                Rule::QueueBuffers,
                format_args!("the write pointer's buffer belongs to another GPU"),
            )?;
        }
        require!(
            buffer.pages.is_some(),
            EPERM,
            QueueBuffers,
            "the write pointer is in a userptr, which cannot be pinned"
        );
        expect!(
            buffer.home.is_none(),
            QueueBuffers,
            "the write pointer is in VRAM, which pinning moves from under the queue"
        );
        Ok(())
    }

    /// Reads each die's `kfd_context_save_area_header`, through the CPU as the driver does.
    pub(super) fn check_save_area_headers(
        &self,
        gpu: usize,
        args: &abi::CreateQueue,
        area: &Range<u64>,
    ) -> Vec<[u32; 10]> {
        let (vm, node) = (&self.devices[gpu].vm, self.devices[gpu].node);
        let writable = vm.span(area.start, 8, Access::Write).is_ok();
        expect!(writable, MemoryFlags, "the GPU cannot write the save area");
        let visible = host::protection(area) >= Protection::Read;
        let Some(bytes) = visible
            .then(|| host::user(area.start, area.end - area.start).ok())
            .flatten()
        else {
            violation!(
                SaveArea,
                "the driver reads the save area through the CPU, which has no mapping at {:#x}",
                area.start
            );
            return Vec::new();
        };
        let context = args.ctx_save_restore_size;
        let check = |die: u32| {
            let header: [u32; 10] = bytes.read(u64::from(die) * u64::from(context));
            let debug = [
                (node.xccs - die).wrapping_mul(context),
                node.save_area().debug * node.xccs,
            ];
            expect!(
                header[4..6] == debug,
                SaveArea,
                "die {die}'s header puts the debug area at {:x?}, not {debug:x?}",
                &header[4..6]
            );
            header
        };
        (0..node.xccs).map(check).collect()
    }
}

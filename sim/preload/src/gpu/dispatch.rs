//! One kernel dispatch, from its packet to its completion signal.

use kfd_sim_isa::{Dispatch, Grid, Launch, Memory, Progress, Target};
use kfd_sim_protocol::{Processor, Rule, Severity};

use super::compute::Descriptor;
use super::kernel::Kernel;
use super::metadata::Metadata;
use super::packet::Packet;
use super::stop::{Stop, demand, halt};
use super::vm::{Access, PageFault};
use super::{Gpu, signal};
use crate::log;

/// How many instructions a kernel runs before another gets a turn.
const SLICE: u32 = 2000;

/// Where a dispatch packet came from.
pub(super) struct Origin<'a> {
    pub(super) index: u64,
    pub(super) slot: u64,
    /// The address of `amd_queue_t`.
    pub(super) queue: u64,
    pub(super) descriptor: &'a Descriptor,
    pub(super) doorbell: u32,
}

pub(super) struct Running {
    packet: Packet,
    kernel: Kernel,
    /// Tells its memory accesses from those of other dispatches.
    serial: u64,
    /// The tick at which it began, if its queue is profiling.
    started: Option<u64>,
    /// Its arguments as they were at launch.
    kernarg: Vec<u8>,
    /// Absent if there is nothing to interpret.
    code: Option<Dispatch>,
    grid: Grid,
    /// Its waves will never run again.
    halted: bool,
    /// Firmware has already found its signal's mailbox empty.
    silent: bool,
}

impl Default for Running {
    fn default() -> Self {
        Self {
            packet: Packet([0; 64]),
            kernel: Kernel::default(),
            serial: 0,
            started: None,
            kernarg: Vec::new(),
            code: None,
            grid: Grid::default(),
            halted: false,
            silent: false,
        }
    }
}

impl From<kfd_sim_isa::Stop<PageFault>> for Stop {
    fn from(stop: kfd_sim_isa::Stop<PageFault>) -> Self {
        match stop {
            kfd_sim_isa::Stop::Fault(fault) => fault.into(),
            kfd_sim_isa::Stop::UnknownOpcode { pc, word } => {
                halt!(
                    Violation,
                    Unmodelled,
                    ILLEGAL_INSTRUCTION,
                    "instruction {word:#010x} at {pc:#x}"
                )
            }
            kfd_sim_isa::Stop::Violation(detail) => {
                halt!(Violation, Kernel, ILLEGAL_INSTRUCTION, "{detail}")
            }
        }
    }
}

impl Running {
    pub(super) fn private_size(&self) -> u32 {
        self.packet.field(24)
    }

    pub(super) fn uses_scratch(&self) -> bool {
        self.private_size() != 0
    }

    pub(super) fn is_wave32(&self) -> bool {
        self.kernel.wave32
    }

    /// The work-items of a wave, and the waves of a workgroup.
    pub(super) fn wave_shape(&self) -> [u64; 2] {
        let lanes = if self.is_wave32() { 32 } else { 64 };
        let items: u64 = self
            .packet
            .field::<[u16; 3]>(4)
            .map(u64::from)
            .iter()
            .product();
        [lanes, items.div_ceil(lanes)]
    }

    pub(super) fn is_halted(&self) -> bool {
        self.halted
    }

    /// Takes on a packet, and checks it against its kernel's descriptor.
    pub(super) fn inspect(
        &mut self,
        gpu: &Gpu,
        packet: Packet,
        started: Option<u64>,
    ) -> Result<(), Stop> {
        let dimensions = usize::from(packet.0[2] & 3);
        let (group, grid) = (packet.field::<[u16; 3]>(4), packet.field::<[u32; 3]>(12));
        let (private_size, group_size) = (packet.field::<u32>(24), packet.field::<u32>(28));
        let sized = dimensions != 0 && !group.contains(&0) && !grid.contains(&0);
        demand!(
            sized,
            Fault,
            Packet,
            DIMENSIONS,
            "{dimensions} dimensions, grid {grid:?}, workgroup {group:?}"
        );
        let flat = (dimensions..3).all(|axis| group[axis] == 1 && grid[axis] == 1);
        expect!(
            flat,
            Packet,
            "unused dimensions must be 1: grid {grid:?}, workgroup {group:?}"
        );
        // gfx12 gives a wave both ids in one register, TTMP7.
        let fits = |axis: usize| grid[axis].div_ceil(group[axis].into()) <= u16::MAX.into();
        expect!(
            gpu.device.node.major() < 12 || (fits(1) && fits(2)),
            Packet,
            "workgroup ids along y and z have 16 bits: grid {grid:?}, workgroup {group:?}"
        );
        let items: u64 = group.map(u64::from).iter().product();
        demand!(
            items <= 1024,
            Fault,
            Packet,
            WORKGROUP_SIZE,
            "a workgroup of {items} work-items"
        );
        demand!(
            group_size <= gpu.device.node.lds,
            Fault,
            Packet,
            GROUP_SEGMENT,
            "{group_size} bytes of group memory"
        );
        demand!(
            packet.field::<u64>(32) != 0,
            Fault,
            KernelObject,
            CODE,
            "kernel_object is null"
        );

        let kernel = Kernel::read(&gpu.device.vm, packet.field(32))?;
        let (private, fixed) = (kernel.private_size, kernel.group_size);
        demand!(
            private_size >= private,
            Violation,
            Scratch,
            CODE,
            "the packet has {private_size} private bytes, and its kernel needs {private}"
        );
        demand!(
            group_size >= fixed,
            Violation,
            Packet,
            GROUP_SEGMENT,
            "the packet has {group_size} group bytes, and its kernel needs {fixed}"
        );
        (self.packet, self.kernel, self.started) = (packet, kernel, started);
        Ok(())
    }

    pub(super) fn launch(&mut self, gpu: &mut Gpu, origin: &Origin) -> Result<(), Stop> {
        gpu.totals.dispatches += 1;
        (self.serial, self.halted, self.code) = (gpu.totals.dispatches, false, None);
        self.silent =
            log::CONFIG.early_mailbox && !signal::has_mailbox(gpu, self.packet.completion())?;
        let device = &mut *gpu.device;
        device.caches.acquire(self.packet.acquire());
        let object = self.packet.field(32);
        let metadata = device.caches.metadata.entry(object);
        let metadata = metadata.or_insert_with(|| Metadata::find(&device.vm, object));
        // A descriptor may leave the size at 0.
        let listed = metadata.as_ref().map_or(0, |it| it.kernarg_size);
        let size = self.kernel.kernarg_size.max(listed).min(1 << 16);
        self.kernarg.resize(size as usize, 0);
        if !self.kernarg.is_empty() {
            let arguments = device.vm.span(
                self.packet.field(40),
                self.kernarg.len() as u64,
                Access::Read,
            )?;
            arguments.read_into(0, &mut self.kernarg);
        }
        if let Some(metadata) = metadata {
            metadata.check(
                &self.packet,
                &self.kernarg,
                self.kernel.group_size,
                origin.queue,
            );
        }

        let (node, trap_handler) = (device.node, device.trap_handler);
        let memory = &mut device.caches.view(&device.vm, self.serial);
        let end_program = if node.major() < 11 {
            0xbf81_0000
        } else {
            0xbfb0_0000
        };
        let first = memory.fetch(self.kernel.entry)?;
        if first == end_program || gpu.mood.processor != Processor::Execute {
            return Ok(());
        }
        let target = match node.target / 100 {
            900 => Target::Gfx90a,
            901..1000 => Target::Gfx942,
            1000..1100 => Target::Gfx10,
            1100..1200 => Target::Gfx11,
            _ => Target::Gfx12,
        };
        demand!(
            matches!(node.target, 90_010 | 90_402 | 90_500) || target.traps_at(first),
            Violation,
            Unmodelled,
            ILLEGAL_INSTRUCTION,
            "besides a trap, target {} runs only the empty kernel",
            node.target
        );
        let launch = Launch {
            target,
            packet: self.packet.0,
            packet_address: origin.slot,
            dispatch_id: origin.index,
            queue_address: origin.queue,
            queue: bytemuck::cast(*origin.descriptor),
            dies: node.xccs,
            resident_waves: node.compute_units * 32,
            doorbell_id: origin.doorbell,
            trap_handler,
        };
        self.code = Some(Dispatch::new(memory, &launch)?);
        self.grid.reset();
        Ok(())
    }

    /// Runs for a while, and says whether it has completed.
    pub(super) fn advance(&mut self, gpu: &mut Gpu) -> Result<bool, Stop> {
        if let Some(code) = &self.code {
            let memory = &mut gpu.device.caches.view(&gpu.device.vm, self.serial);
            match self.grid.run(code, memory, SLICE)? {
                Progress::Done => {}
                Progress::Running | Progress::Slept => return Ok(false),
                Progress::Interrupt(message) => {
                    return self.interrupt(gpu, message).map(|()| false);
                }
                Progress::Halted => {
                    if !std::mem::replace(&mut self.halted, true) {
                        log::finding(
                            Rule::Kernel,
                            Severity::Fault,
                            format_args!("a kernel halted, and will never complete"),
                        );
                    }
                    return Ok(false);
                }
            }
        }
        if !self.kernarg.is_empty() {
            let address = self.packet.field(40);
            let arguments = gpu
                .device
                .vm
                .span(address, self.kernarg.len() as u64, Access::Read)?;
            expect!(
                arguments.holds(&self.kernarg),
                KernargReuse,
                "the arguments at {address:#x} changed while their kernel ran"
            );
        }
        gpu.device.caches.release(self.packet.release());
        if self.silent {
            signal::complete_silently(gpu, self.packet.completion(), self.started)?;
        } else {
            signal::complete(gpu, self.packet.completion(), self.started)?;
        }
        Ok(true)
    }

    /// A wave's interrupt carries exceptions above a doorbell id, or else an event id.
    fn interrupt(&self, gpu: &mut Gpu, message: u32) -> Result<(), Stop> {
        let exceptions = message >> 10;
        if exceptions == 0 || gpu.events.is_written(message) {
            gpu.interrupt(message);
            return Ok(());
        }
        log::finding(
            Rule::Kernel,
            Severity::Fault,
            format_args!("a trap handler reported exceptions {exceptions:#x}"),
        );
        Err(Stop::Error(exceptions.into()))
    }
}

//! From a packet and its descriptors to a wave's first registers.
//!
//! The layout is that of "Initial Kernel Execution State" in LLVM's AMDGPUUsage.

use crate::wave::{FLAT_SCRATCH, LANES, POISON, Wave, bits, flag};
use crate::{Caching, Memory, Stop};

/// The instruction set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// MI200: the kernel sets up its own scratch addressing.
    Gfx90a,
    /// MI300: hardware sets up flat scratch.
    #[default]
    Gfx942,
    /// RDNA 1 and 2, of which only traps and their handlers run.
    Gfx10,
    /// RDNA 3 and 3.5, likewise.
    Gfx11,
    /// RDNA 4, likewise.
    Gfx12,
}

impl Target {
    pub(crate) fn generation(self) -> usize {
        match self {
            Self::Gfx90a | Self::Gfx942 => 9,
            Self::Gfx10 => 10,
            Self::Gfx11 => 11,
            Self::Gfx12 => 12,
        }
    }
}

/// A second-level trap handler, as given to SET_TRAP_HANDLER.
#[derive(Clone, Copy, Debug)]
pub struct TrapHandler {
    /// Its first instruction (`tba_addr`).
    pub code: u64,
    /// The value it finds in `ttmp[14:15]` (`tma_addr`).
    pub data: u64,
}

/// A dispatch packet and where it came from.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The instruction set.
    pub target: Target,
    /// The packet as fetched.
    pub packet: [u8; 64],
    /// The packet's slot in the ring.
    pub packet_address: u64,
    /// The packet's index in the queue.
    pub dispatch_id: u64,
    /// The address of the queue descriptor (`amd_queue_t`).
    pub queue_address: u64,
    /// The queue descriptor as firmware cached it; scratch comes from here.
    pub queue: [u8; 256],
    /// The compute dies, each of which has its own part of the scratch.
    pub dies: u32,
    /// The most waves that the GPU holds at once.
    pub resident_waves: u32,
    /// The queue's doorbell, counted in doorbells; a trap handler asks for it.
    pub doorbell_id: u32,
    /// Without one `s_trap` is stepped over, and other exceptions halt the wave.
    pub trap_handler: Option<TrapHandler>,
}

/// A dispatch whose descriptors have been read.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub(crate) target: Target,
    pub(crate) doorbell_id: u32,
    pub(crate) trap_handler: Option<TrapHandler>,
    pub(crate) lds_bytes: usize,
    /// The vector register that accumulation register 0 names.
    pub(crate) first_accumulator: u32,
    pub(crate) scratch: Scratch,
    resident_waves: u64,
    entry: u64,
    resources: [u32; 2],
    user_registers: [u32; 32],
    group_size: [u32; 3],
    grid: [u32; 3],
}

/// The queue's scratch buffer: one slot for each wave.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scratch {
    base: u64,
    slots: u64,
    pub(crate) slot_bytes: u64,
}

/// A little-endian field of a packet or descriptor.
fn field(bytes: &[u8], offset: usize, size: usize) -> u64 {
    crate::memory::little_endian(&bytes[offset..offset + size])
}

fn require<F>(rule: bool, otherwise: &str) -> Result<(), Stop<F>> {
    if rule {
        Ok(())
    } else {
        Err(Stop::Violation(otherwise.into()))
    }
}

impl Dispatch {
    /// Reads the kernel descriptor and any preloaded arguments.
    pub fn new<M: Memory>(memory: &mut M, launch: &Launch) -> Result<Self, Stop<M::Fault>> {
        let packet = |offset, size| field(&launch.packet, offset, size);
        let queue = |offset, size| field(&launch.queue, offset, size);
        let (object, kernarg) = (packet(32, 8), packet(40, 8));
        require(object % 64 == 0, "kernel_object is not 64-byte aligned")?;
        let mut descriptor = [0; 64];
        memory
            .load(object, &mut descriptor, Caching::Cached)
            .map_err(Stop::Fault)?;
        let kernel = |offset, size| field(&descriptor, offset, size);

        let mut entry = object.wrapping_add(kernel(16, 8));
        require(
            entry != object && entry % 256 == 0,
            "kernel_object is not a kernel descriptor",
        )?;
        require(
            packet(28, 4) >= kernel(0, 4),
            "less group memory than the kernel declares",
        )?;
        require(
            packet(28, 4) <= 160 << 10,
            "more group memory than a compute unit has",
        )?;
        require(
            packet(24, 4) >= kernel(4, 4),
            "less private memory than the kernel declares",
        )?;
        let (resources, properties) = (
            [48, 52].map(|at| kernel(at, 4) as u32),
            kernel(56, 2) as u32,
        );
        let is_gfx9 = launch.target.generation() == 9;
        require(
            !is_gfx9 || !flag(properties, 10),
            "a wave32 kernel cannot run on gfx9",
        )?;
        let group_size = [4, 6, 8].map(|at| packet(at, 2) as u32);
        let items: u64 = group_size.into_iter().map(u64::from).product();
        require(
            (1..=1024).contains(&items),
            "a workgroup has 1 to 1024 work-items",
        )?;

        let ring = queue(140, 4) as u32;
        let scratch = Scratch {
            base: queue(160, 8),
            slots: (bits(ring, 0, 12) * launch.dies).into(),
            slot_bytes: u64::from(bits(ring, 12, 13)) * 1024,
        };
        let enough = scratch.slot_bytes >= packet(24, 4) * 64 && scratch.slots * 64 >= items;
        require(
            packet(24, 4) == 0 || enough || !is_gfx9,
            "the queue has too little scratch for the kernel",
        )?;

        // In the order of their enabling bits in `kernel_code_properties`.
        let values: [&[u8]; 7] = [
            &launch.queue[144..160],
            &launch.packet_address.to_le_bytes(),
            &launch.queue_address.to_le_bytes(),
            &launch.packet[40..48],
            &launch.dispatch_id.to_le_bytes(),
            &launch.queue[160..168],
            &launch.packet[24..28],
        ];
        let (mut user, mut used) = ([0; 128], 0);
        for (_, value) in (0..).zip(values).filter(|&(bit, _)| flag(properties, bit)) {
            user[used..used + value.len()].copy_from_slice(value);
            used += value.len();
        }
        let preload = kernel(58, 2) as u32;
        let end = used + 4 * bits(preload, 0, 7) as usize;
        let declared = 4 * bits(resources[1], 1, 5) as usize;
        require(
            end <= declared,
            "the kernel enables more user registers than it declares",
        )?;
        if end > used {
            let from = kernarg.wrapping_add(4 * u64::from(preload >> 7));
            memory
                .load(from, &mut user[used..end], Caching::Cached)
                .map_err(Stop::Fault)?;
            // Skips the prologue that loads them on firmware that cannot.
            entry = entry.wrapping_add(256);
        }

        Ok(Self {
            target: launch.target,
            doorbell_id: launch.doorbell_id,
            trap_handler: launch.trap_handler,
            lds_bytes: packet(28, 4).next_multiple_of(4) as usize,
            first_accumulator: (bits(kernel(44, 4) as u32, 0, 6) + 1) * 4,
            scratch,
            resident_waves: match packet(24, 4) {
                0 => launch.resident_waves.into(),
                _ => scratch.slots.min(launch.resident_waves.into()),
            },
            entry,
            resources,
            user_registers: std::array::from_fn(|i| field(&user, 4 * i, 4) as u32),
            group_size,
            grid: [12, 16, 20].map(|at| packet(at, 4) as u32),
        })
    }

    /// How many workgroups the grid has, partial ones included.
    pub fn workgroups(&self) -> u64 {
        (0..3)
            .map(|axis| self.groups_along(axis))
            .fold(1, u64::saturating_mul)
    }

    /// How many workgroups have room to run side by side.
    pub(crate) fn resident_workgroups(&self) -> u64 {
        (self.resident_waves / self.group_waves()).max(1)
    }

    fn group_waves(&self) -> u64 {
        self.group_size
            .iter()
            .product::<u32>()
            .div_ceil(LANES as u32)
            .into()
    }

    fn groups_along(&self, axis: usize) -> u64 {
        self.grid[axis].div_ceil(self.group_size[axis]).into()
    }

    /// Sets up the waves of workgroup `index`, and says how many of `waves` those are.
    pub(crate) fn start(&self, mut index: u64, place: u64, waves: &mut Vec<Wave>) -> usize {
        let id = [0, 1, 2].map(|axis| {
            let count = self.groups_along(axis).max(1);
            let id = index % count;
            index /= count;
            id as u32
        });
        let [x, y, z] = [0, 1, 2].map(|axis| {
            self.group_size[axis].min(self.grid[axis] - id[axis] * self.group_size[axis])
        });
        let items = (x * y * z) as usize;
        let count = items.div_ceil(LANES);
        waves.resize_with(count.max(waves.len()), Wave::default);

        let [rsrc1, rsrc2] = self.resources;
        let id_mask = (1 << (10 * (bits(rsrc2, 11, 2).min(2) + 1))) - 1;
        for (number, wave) in waves[..count].iter_mut().enumerate() {
            let lanes = LANES.min(items - number * LANES);
            wave.reset(self.entry, lanes, (bits(rsrc1, 0, 6) as usize + 1) * 8);
            wave.mode = bits(rsrc1, 12, 8) | bits(rsrc1, 21, 1) << 8 | bits(rsrc1, 23, 1) << 9;
            // Counts down from the last slot, so that a buffer that is too short faults.
            let slots = self.scratch.slots.max(1);
            let slot = slots - 1 - (place * self.group_waves() + number as u64) % slots;
            let offset = slot * self.scratch.slot_bytes;
            wave.scratch = self.scratch.base.wrapping_add(offset);

            let mut next = bits(rsrc2, 1, 5) as usize;
            wave.scalars[..next].copy_from_slice(&self.user_registers[..next]);
            let info = u32::from(number == 0) << 31 | count as u32;
            let architected = self.target == Target::Gfx942;
            let system = [
                (7, id[0]),
                (8, id[1]),
                (9, id[2]),
                (10, info),
                (0, offset as u32),
            ];
            for &(bit, value) in &system[..5 - usize::from(architected)] {
                if flag(rsrc2, bit) {
                    wave.scalars[next] = value;
                    next += 1;
                }
            }
            if architected && flag(rsrc2, 0) {
                wave.set_pair(FLAT_SCRATCH, wave.scratch);
            }

            wave.vectors[0] = [POISON; LANES];
            for (item, packed) in ((number * LANES) as u32..).zip(&mut wave.vectors[0][..lanes]) {
                *packed = ((item % x) | (item / x % y) << 10 | (item / x / y) << 20) & id_mask;
            }
        }
        count
    }
}

//! AQL packets, after `hsa.h` and `hsa_ext_amd.h`, and those that run no kernel.

use bytemuck::Pod;

use super::stop::{Stop, demand, halt};
use super::vm::Access;
use super::{Gpu, signal};

pub(super) const VENDOR: u8 = 0;
pub(super) const INVALID: u8 = 1;
pub(super) const DISPATCH: u8 = 2;
const BARRIER_AND: u8 = 3;
const BARRIER_OR: u8 = 5;
// Vendor formats.
const PM4_IB: u8 = 1;
const BARRIER_VALUE: u8 = 2;
// PM4 opcodes.
const NOP: u32 = 0x10;
const ACQUIRE_MEM: u32 = 0x58;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    None,
    Agent,
    System,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Packet(pub(super) [u8; 64]);

impl Packet {
    pub(super) fn field<T: Pod>(&self, offset: usize) -> T {
        bytemuck::pod_read_unaligned(&self.0[offset..offset + size_of::<T>()])
    }

    pub(super) fn kind(&self) -> u8 {
        self.0[0]
    }

    pub(super) fn barrier_bit(&self) -> bool {
        self.0[1] & 1 != 0
    }

    fn scope(&self, shift: u8) -> Scope {
        match self.0[1] >> shift & 3 {
            0 => Scope::None,
            1 => Scope::Agent,
            _ => Scope::System,
        }
    }

    pub(super) fn acquire(&self) -> Scope {
        match self.scope(1) {
            Scope::System if crate::log::CONFIG.narrow_acquires => Scope::Agent,
            scope => scope,
        }
    }

    pub(super) fn release(&self) -> Scope {
        self.scope(3)
    }

    pub(super) fn completion(&self) -> u64 {
        self.field(56)
    }

    /// Checks what the specification reserves.
    pub(super) fn check_reserved(&self) {
        let flags = self.0[1];
        let header = flags >> 5 == 0 && flags >> 1 & 3 != 3 && flags >> 3 & 3 != 3;
        let zero = |from: usize, to: usize| self.0[from..to].iter().all(|&byte| byte == 0);
        let body = match self.kind() {
            DISPATCH => self.field::<u16>(2) >> 2 == 0 && zero(10, 12) && zero(48, 56),
            BARRIER_AND | BARRIER_OR => zero(2, 8) && zero(48, 56),
            _ => true,
        };
        expect!(
            header && body,
            Packet,
            "reserved bits are set in {:x?}",
            self.field::<[u32; 16]>(0)
        );
    }

    /// Runs a packet that is not a dispatch, and says whether it is done. `met` remembers which
    /// of a barrier's signals have been seen at 0.
    pub(super) fn run(&self, gpu: &mut Gpu, met: &mut [bool; 5]) -> Result<bool, Stop> {
        match (self.kind(), self.0[2]) {
            (kind @ (BARRIER_AND | BARRIER_OR), _) => {
                for (met, signal) in met.iter_mut().zip(self.field::<[u64; 5]>(8)) {
                    *met = *met
                        || if signal == 0 {
                            kind == BARRIER_AND
                        } else {
                            signal::load(gpu, signal)? == 0
                        };
                }
                Ok(if kind == BARRIER_AND {
                    !met.contains(&false)
                } else {
                    met.contains(&true)
                })
            }
            (VENDOR, BARRIER_VALUE) => self.barrier_value(gpu),
            (VENDOR, PM4_IB) => self.indirect_buffer(gpu).map(|()| true),
            (VENDOR, format) => Err(halt!(
                Fault,
                Packet,
                VENDOR,
                "a vendor packet of unknown format {format}"
            )),
            (kind, _) => Err(halt!(
                Fault,
                Packet,
                UNSUPPORTED,
                "a packet of unknown type {kind}"
            )),
        }
    }

    fn barrier_value(&self, gpu: &Gpu) -> Result<bool, Stop> {
        let known = (90_010..100_000).contains(&gpu.device.node.target);
        demand!(
            known,
            Violation,
            Unmodelled,
            VENDOR,
            "barrier-value is known to work only on gfx90a, gfx94x and gfx950"
        );
        let [signal, value, mask] = self.field::<[i64; 3]>(8);
        if signal == 0 {
            return Ok(true);
        }
        let seen = signal::load(gpu, signal as u64)? & mask;
        match self.field::<u32>(32) {
            0 => Ok(seen == value),
            1 => Ok(seen != value),
            2 => Ok(seen < value),
            3 => Ok(seen >= value),
            condition => Err(halt!(
                Fault,
                Packet,
                VENDOR,
                "unknown barrier-value condition {condition}"
            )),
        }
    }

    fn indirect_buffer(&self, gpu: &mut Gpu) -> Result<(), Stop> {
        let [jump, low, high, control, remaining] = self.field::<[u32; 5]>(4);
        let formed = jump == 0xc002_3f00
            && low % 4 == 0
            && high >> 16 == 0
            && control >> 20 == 8
            && remaining == 0xa;
        demand!(
            formed,
            Violation,
            Packet,
            VENDOR,
            "a malformed PM4 jump: {:x?}",
            [jump, low, high, control, remaining]
        );
        let mut words = vec![0u32; control as usize & 0xf_ffff];
        let address = u64::from(high) << 32 | u64::from(low);
        let buffer = gpu
            .device
            .vm
            .span(address, words.len() as u64 * 4, Access::Execute)?;
        buffer.read_into(0, bytemuck::cast_slice_mut(&mut words));
        let mut rest = &words[..];
        while let [header, tail @ ..] = rest {
            let split = tail
                .split_at_checked((header >> 16 & 0x3fff) as usize + 1)
                .filter(|_| header >> 30 == 3);
            let Some((body, next)) = split else {
                return Err(halt!(
                    Violation,
                    Packet,
                    VENDOR,
                    "{header:#x} does not start a whole PM4 packet"
                ));
            };
            match header >> 8 & 0xff {
                NOP => {}
                ACQUIRE_MEM => acquire_mem(gpu, body)?,
                opcode => {
                    return Err(halt!(
                        Violation,
                        Unmodelled,
                        VENDOR,
                        "PM4 opcode {opcode:#x}"
                    ));
                }
            }
            rest = next;
        }
        Ok(())
    }
}

fn acquire_mem(gpu: &mut Gpu, body: &[u32]) -> Result<(), Stop> {
    const SH_ICACHE_ACTION_ENA: u32 = 1 << 29;
    const TC_ACTION_ENA: u32 = 1 << 23;
    const GLI_INV: u32 = 3;
    const GL2_INV: u32 = 1 << 14;
    let (code, data) = match (gpu.device.node.major(), body) {
        (9, [control, _, _, _, _, _]) => (control & SH_ICACHE_ACTION_ENA, control & TC_ACTION_ENA),
        (10.., [_, _, _, _, _, _, control]) => (control & GLI_INV, control & GL2_INV),
        _ => {
            return Err(halt!(
                Violation,
                Packet,
                VENDOR,
                "ACQUIRE_MEM {body:x?} is another generation's"
            ));
        }
    };
    if body[1] != u32::MAX || body[2] & 0xff != 0xff || body[3..5] != [0, 0] {
        return Err(halt!(
            Violation,
            Unmodelled,
            VENDOR,
            "ACQUIRE_MEM on part of the address space"
        ));
    }
    let caches = &mut gpu.device.caches;
    if code != 0 {
        caches.invalidate_code();
    }
    if data != 0 {
        caches.acquire(Scope::System);
    }
    Ok(())
}

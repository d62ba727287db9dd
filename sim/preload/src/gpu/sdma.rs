//! A copy engine. Packet layouts are those of ROCr's `sdma_registers.h`.

use std::sync::atomic::Ordering::SeqCst;

use super::Gpu;
use super::ring::Ring;
use super::stop::{Stop, demand, halt};
use super::vm::{Access, Vm};
use crate::host::{self, Span};

const NOP: u8 = 0;
const COPY: u8 = 1;
const FENCE: u8 = 5;
const TRAP: u8 = 6;
const POLL_REGMEM: u8 = 8;
const ATOMIC: u8 = 10;
const CONSTANT_FILL: u8 = 11;
const TIMESTAMP: u8 = 13;
const GCR: u8 = 17;
const HDP_FLUSH: [u32; 6] = [8, 0, 0x8000_0000, 0, 0, 0];
const GL2_INV: u32 = 1 << 30;
const GL2_WB: u32 = 1 << 31;
/// How many packets run in one turn.
const TURN: usize = 16;

/// From gfx10 on the engine works through the L2 cache, which GCR packets must keep in order.
#[derive(Default)]
pub(crate) struct Sdma {
    /// The cache has been invalidated since the engine last told anyone of its work.
    invalidated: bool,
    /// It holds writes.
    dirty: bool,
}

/// Fails the run and stops the engine, which has no way to report an error, unless the condition holds.
macro_rules! sound {
    ($condition:expr, $($detail:tt)+) => { demand!($condition, Violation, Sdma, UNSUPPORTED, $($detail)+) };
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// The aligned integer of `size` bytes at an address.
fn integer(vm: &Vm, address: u64, size: u64, access: Access) -> Result<Span, Stop> {
    sound!(
        address.is_multiple_of(size),
        "{address:#x} is not aligned to {size} bytes"
    );
    Ok(vm.span(address, size, access)?)
}

impl Sdma {
    /// Runs a few packets, and says whether there were any.
    pub(super) fn turn(&mut self, gpu: &mut Gpu, ring: &mut Ring) -> Result<bool, Stop> {
        ring.listen(&gpu.device.vm, 0)?;
        if ring.next == ring.limit || gpu.mood.hung {
            return Ok(false);
        }
        let (id, first, limit) = (ring.id, ring.next, ring.limit);
        sound!(
            limit % 4 == 0,
            "queue {id}: the write pointer {limit} does not count the bytes of whole words"
        );
        sound!(
            limit - first < ring.size,
            "queue {id}: {} bytes are outstanding; a full ring looks empty",
            limit - first
        );
        let bytes = gpu.device.vm.span(ring.base, ring.size, Access::Read)?;
        for _ in 0..TURN {
            if ring.next == limit {
                break;
            }
            let place = ring.next % ring.size;
            let header: u32 = bytes.read(place);
            let len = 4 * match (header as u8, (header >> 8) as u8) {
                (NOP, 0) => 1 + u64::from(header >> 16 & 0x3fff),
                (TRAP, 0) => 2,
                (TIMESTAMP, 2) => 3,
                (FENCE, 0) => 4,
                (CONSTANT_FILL, 0) | (GCR, 1) => 5,
                (POLL_REGMEM, 0) => 6,
                (COPY, 0) => 7,
                (ATOMIC, 0) => 8,
                _ => {
                    return Err(halt!(
                        Violation,
                        Unmodelled,
                        UNSUPPORTED,
                        "SDMA packet {header:#x}"
                    ));
                }
            };
            sound!(
                ring.next + len <= limit,
                "queue {id}: the write pointer {limit} cuts packet {header:#x} short"
            );
            sound!(
                place + len <= ring.size,
                "queue {id}: packet {header:#x} is split by the end of the ring"
            );
            let mut words = [0u32; 8];
            let words = &mut words[..8.min(len as usize / 4)];
            bytes.read_into(place, bytemuck::cast_slice_mut(words));
            if !self.run(gpu, words)? {
                break;
            }
            ring.next += len;
        }
        ring.publish(&gpu.device.vm)?;
        Ok(ring.next != first)
    }

    /// Says whether the packet is done.
    fn run(&mut self, gpu: &mut Gpu, words: &[u32]) -> Result<bool, Stop> {
        let (vm, node, header) = (&gpu.device.vm, gpu.device.node, words[0]);
        let cached = node.major() >= 10;
        if cached && matches!(header as u8, COPY | CONSTANT_FILL) {
            expect!(
                self.invalidated || header as u8 != COPY,
                Sdma,
                "a copy with no GCR invalidation before it may read stale data"
            );
            self.dirty = true;
        }
        if matches!(header as u8, FENCE | ATOMIC) {
            expect!(
                !self.dirty,
                Sdma,
                "completion is signalled with no GCR write-back since the copy or fill"
            );
            self.invalidated = false;
        }
        match (header as u8, &words[1..]) {
            (COPY, &[count, parameters, from_low, from_high, to_low, to_high]) => {
                let bits = if node.target < 90_010 || (100_000..100_300).contains(&node.target) {
                    22
                } else {
                    30
                };
                sound!(
                    count >> bits == 0,
                    "a copy's count has {bits} bits, not room for {count:#x}"
                );
                sound!(
                    header >> 16 == 0 && parameters == 0,
                    "a copy has stray bits: {words:x?}"
                );
                copy(
                    vm,
                    join(from_low, from_high),
                    join(to_low, to_high),
                    u64::from(count) + 1,
                )?;
                gpu.totals.sdma_bytes += u64::from(count) + 1;
            }
            (CONSTANT_FILL, &[low, high, value, count]) => {
                let (pattern, len) = match header >> 16 {
                    0 => ([value as u8; 4], count + 1),
                    0x8000 if low % 4 == 0 => (value.to_le_bytes(), (count | 3) + 1),
                    _ => {
                        return Err(halt!(
                            Violation,
                            Sdma,
                            UNSUPPORTED,
                            "a fill is of bytes or aligned words: {words:x?}"
                        ));
                    }
                };
                sound!(
                    count >> 22 == 0,
                    "a fill's count has 22 bits, not room for {count:#x}"
                );
                fill(vm, join(low, high), pattern, len.into())?;
                gpu.totals.sdma_bytes += u64::from(len);
            }
            (FENCE, &[low, high, value]) => {
                expect!(
                    !cached || header >> 16 & 7 == 3,
                    Sdma,
                    "a fence must be uncached (mtype 3) on gfx10 and up"
                );
                integer(vm, join(low, high), 4, Access::Write)?
                    .word(0)
                    .store(value, SeqCst);
            }
            (ATOMIC, &[low, high, add_low, add_high, ..]) => {
                demand!(
                    header >> 16 == 47 << 9,
                    Violation,
                    Unmodelled,
                    UNSUPPORTED,
                    "SDMA atomic {header:#x}"
                );
                expect!(
                    node.atomics,
                    Sdma,
                    "an atomic is lost on a link without PCIe atomics"
                );
                integer(vm, join(low, high), 8, Access::Write)?
                    .quad(0)
                    .fetch_add(join(add_low, add_high), SeqCst);
            }
            (POLL_REGMEM, _) if words == HDP_FLUSH => {}
            (POLL_REGMEM, &[low, high, wanted, mask, retries]) => {
                let endless = header >> 31 == 1 && retries >> 16 & 0xfff == 0xfff;
                demand!(
                    endless,
                    Violation,
                    Unmodelled,
                    UNSUPPORTED,
                    "a poll of a register, or one that gives up: {words:x?}"
                );
                let seen = integer(vm, join(low, high), 4, Access::Read)?
                    .word(0)
                    .load(SeqCst)
                    & mask;
                let outcomes = [
                    true,
                    seen < wanted,
                    seen <= wanted,
                    seen == wanted,
                    seen != wanted,
                    seen >= wanted,
                    seen > wanted,
                ];
                self.invalidated = false;
                return outcomes
                    .get((header >> 28 & 7) as usize)
                    .copied()
                    .ok_or_else(|| halt!(Violation, Sdma, UNSUPPORTED, "poll function 7"));
            }
            (TIMESTAMP, &[low, high]) => integer(vm, join(low, high), 8, Access::Write)?
                .quad(0)
                .store(host::gpu_ticks(), SeqCst),
            (GCR, &[_, control, ..]) => {
                sound!(cached, "gfx9 has no GCR packet");
                self.invalidated |= control & GL2_INV != 0;
                self.dirty &= control & GL2_WB == 0;
            }
            (TRAP, &[context]) => gpu.interrupt(context & 0xfff_ffff),
            _ => {}
        }
        Ok(true)
    }
}

fn copy(vm: &Vm, from: u64, to: u64, len: u64) -> Result<(), Stop> {
    expect!(
        from == to || from.abs_diff(to) >= len,
        Sdma,
        "a copy of {len} bytes from {from:#x} to {to:#x} overlaps itself"
    );
    let mut done = 0;
    while done < len {
        let (source, _) = vm.rest(from + done, Access::Read)?;
        let (target, _) = vm.rest(to + done, Access::Write)?;
        let step = (len - done).min(source.len()).min(target.len());
        target.copy_from(source.part(0, step));
        done += step;
    }
    Ok(())
}

fn fill(vm: &Vm, to: u64, pattern: [u8; 4], len: u64) -> Result<(), Stop> {
    let (block, mut done) = ([pattern; 1024], 0);
    while done < len {
        let (target, _) = vm.rest(to + done, Access::Write)?;
        let step = (len - done).min(target.len()).min(4096);
        target.write_from(0, &block.as_flattened()[..step as usize]);
        done += step;
    }
    Ok(())
}

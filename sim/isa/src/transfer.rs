//! Moves data between registers and memory, once each lane's address is known.

use std::ops::Range;

use crate::Caching;
use crate::memory::little_endian;
use crate::operation::{Operand, Type};
use crate::wave::{
    EXEC, LANES, MEMORY_VIOLATION, Machine, Result, Trouble, V0, flag, lanes, signed,
};

/// Where one lane's access lands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Global(u64),
    Lds(u32),
    /// `offset` bytes into a lane's private memory, whose dwords lie 256 bytes apart from `base`.
    Scratch {
        base: u64,
        offset: u32,
    },
    /// Beyond a buffer's records: loads give zero and stores are dropped.
    Nowhere,
}

/// What each lane does at its place.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// With `half`, only that half of the register changes.
    Load {
        bytes: usize,
        extend: bool,
        half: Option<u32>,
    },
    /// Starts `skip` bytes into the register.
    Store { bytes: usize, skip: usize },
    /// `kind` is the low five bits of the flat opcode.
    Atomic {
        bytes: usize,
        kind: u32,
        returns: bool,
    },
}

pub(crate) const SWAP: u32 = 0;
pub(crate) const COMPARE_SWAP: u32 = 1;

impl Action {
    /// Flat and buffer instructions share these opcodes.
    pub(crate) fn decode(opcode: u32, returns: bool) -> Result<Self> {
        let (n, odd) = (opcode as usize, flag(opcode, 0));
        Ok(match opcode {
            0x10..=0x13 => Self::Load {
                bytes: 1 + (n - 0x10) / 2,
                extend: odd,
                half: None,
            },
            0x14..=0x17 => Self::Load {
                bytes: 4 * (n - 0x13),
                extend: false,
                half: None,
            },
            0x18..=0x1B => Self::Store {
                bytes: 1 + (n - 0x18) / 2,
                skip: 2 * (n % 2),
            },
            0x1C..=0x1F => Self::Store {
                bytes: 4 * (n - 0x1B),
                skip: 0,
            },
            0x20..=0x25 => Self::Load {
                bytes: 1 + (n - 0x20) / 4,
                extend: flag(opcode, 1),
                half: Some(opcode % 2),
            },
            0x40..=0x4D => Self::Atomic {
                bytes: 4,
                kind: opcode % 32,
                returns,
            },
            0x4F | 0x60..=0x6C => Self::Atomic {
                bytes: 8,
                kind: opcode % 32,
                returns,
            },
            _ => return Err(Trouble::Unknown),
        })
    }
}

fn updated(kind: u32, bytes: usize, old: u64, data: u64, expected: u64) -> u64 {
    let [signed_old, signed_data] = [old, data].map(|value| signed(value, 8 * bytes as u32));
    match kind {
        SWAP => data,
        COMPARE_SWAP if old == expected => data,
        2 => old.wrapping_add(data),
        3 => old.wrapping_sub(data),
        4 => signed_old.min(signed_data) as u64,
        5 => old.min(data),
        6 => signed_old.max(signed_data) as u64,
        7 => old.max(data),
        8 => old & data,
        9 => old | data,
        10 => old ^ data,
        11 if old >= data => 0,
        11 => old + 1,
        12 if old == 0 || old > data => data,
        12 => old - 1,
        13 => (f32::decode(old) + f32::decode(data)).to_bits().into(),
        15 => (f64::decode(old) + f64::decode(data)).to_bits(),
        _ => old,
    }
}

/// An access by every active lane.
pub(crate) struct Transfer<'a> {
    pub(crate) action: Action,
    pub(crate) places: &'a [Place; LANES],
    /// The first registers of the data, of what a compare-and-swap expects if it does not follow
    /// the data, and of the result.
    pub(crate) data: u32,
    pub(crate) expected: Option<u32>,
    pub(crate) to: u32,
    pub(crate) caching: Caching,
}

impl Machine<'_> {
    /// What to add to a register number: the `acc` bit means the accumulation registers.
    pub(crate) fn bank(&self, accumulators: bool) -> u32 {
        u32::from(accumulators) * self.dispatch.first_accumulator
    }

    pub(crate) fn transfer(&mut self, transfer: &Transfer) -> Result {
        let exec = self.wave.pair(EXEC);
        // Lane after lane, so that neighbours in memory are neighbours here.
        let mut staged = [0; 16 * LANES];
        match transfer.action {
            Action::Load {
                bytes,
                extend,
                half,
            } => {
                self.each_run(transfer, bytes, &mut |machine, place, range| match place {
                    Place::Global(address) => {
                        machine
                            .memory
                            .load(address, &mut staged[range], transfer.caching)
                    }
                    Place::Lds(offset) => {
                        let from = machine.lds(offset, range.len())?;
                        staged[range].copy_from_slice(from);
                        Ok(())
                    }
                    _ => Ok(()),
                })?;
                let size = bytes.min(4);
                for (i, register) in self
                    .wave
                    .registers(transfer.to, bytes.div_ceil(4))?
                    .iter_mut()
                    .enumerate()
                {
                    for lane in lanes(exec) {
                        let value = little_endian(&staged[lane * bytes + 4 * i..][..size]);
                        let value = if extend {
                            signed(value, 8 * size as u32) as u32
                        } else {
                            value as u32
                        };
                        register[lane] = half.map_or(value, |half| {
                            register[lane] & 0xFFFF_0000 >> (16 * half)
                                | (value & 0xFFFF) << (16 * half)
                        });
                    }
                }
                Ok(())
            }
            Action::Store { bytes, skip } => {
                let size = bytes.min(4);
                for (i, register) in self
                    .wave
                    .registers(transfer.data, bytes.div_ceil(4))?
                    .iter()
                    .enumerate()
                {
                    for lane in lanes(exec) {
                        let value = register[lane].to_le_bytes();
                        staged[lane * bytes + 4 * i..][..size]
                            .copy_from_slice(&value[skip..][..size]);
                    }
                }
                self.each_run(transfer, bytes, &mut |machine, place, range| match place {
                    Place::Global(address) => {
                        machine
                            .memory
                            .store(address, &staged[range], transfer.caching)
                    }
                    Place::Lds(offset) => machine
                        .lds(offset, range.len())
                        .map(|to| to.copy_from_slice(&staged[range])),
                    _ => Ok(()),
                })
            }
            Action::Atomic {
                bytes,
                kind,
                returns,
            } => {
                let width = if bytes == 8 { Type::B64 } else { Type::B32 };
                let mut values = self.read(V0 + transfer.data, width)?;
                let expected = transfer
                    .expected
                    .unwrap_or(transfer.data + bytes as u32 / 4);
                let expected = if kind == COMPARE_SWAP {
                    self.read(V0 + expected, width)?
                } else {
                    values
                };
                for lane in lanes(exec) {
                    values[lane] = self.atomic(
                        transfer.places[lane],
                        kind,
                        bytes,
                        [values[lane], expected[lane]],
                    )?;
                }
                if returns {
                    self.wave.write(transfer.to, bytes == 8, exec, &values)
                } else {
                    Ok(())
                }
            }
        }
    }

    /// Visits each stretch of memory that the lanes touch, with its range of the staged bytes.
    fn each_run(
        &mut self,
        transfer: &Transfer,
        bytes: usize,
        visit: &mut dyn FnMut(&mut Self, Place, Range<usize>) -> Result,
    ) -> Result {
        let mut run: Option<(u64, Range<usize>)> = None;
        let mut add = |machine: &mut Self, place, range: Range<usize>| {
            if let (Place::Global(address), Some((start, so_far))) = (place, &mut run)
                && so_far.end == range.start
                && start.wrapping_add(so_far.len() as u64) == address
            {
                so_far.end = range.end;
                return Ok(());
            }
            if let Some((start, range)) = run.take() {
                visit(machine, Place::Global(start), range)?;
            }
            let Place::Global(address) = place else {
                return visit(machine, place, range);
            };
            run = Some((address, range));
            Ok(())
        };
        for lane in lanes(self.wave.pair(EXEC)) {
            let Range { mut start, end } = lane * bytes..(lane + 1) * bytes;
            let Place::Scratch { base, mut offset } = transfer.places[lane] else {
                add(self, transfer.places[lane], start..end)?;
                continue;
            };
            while start < end {
                let size = (end - start).min(4 - offset as usize % 4);
                let address = self.in_scratch(base, offset)?;
                add(self, Place::Global(address), start..start + size)?;
                (start, offset) = (start + size, offset + size as u32);
            }
        }
        add(self, Place::Nowhere, 0..0)
    }

    fn in_scratch(&self, base: u64, offset: u32) -> Result<u64> {
        let address = base.wrapping_add(u64::from(offset / 4) * 256 + u64::from(offset % 4));
        let (slot, size) = (self.wave.scratch, self.dispatch.scratch.slot_bytes);
        if address.wrapping_sub(slot) < size {
            return Ok(address);
        }
        Err(Trouble::Violation(format!(
            "private byte {offset} is at {address:#x}, outside the wave's {size} bytes of scratch at {slot:#x}"
        )))
    }

    fn lds(&mut self, offset: u32, bytes: usize) -> Result<&mut [u8]> {
        let (offset, size) = (offset as usize, self.lds.len());
        self.lds.get_mut(offset..offset + bytes).ok_or_else(|| {
            Trouble::Violation(format!(
                "byte {offset} is outside the {size} bytes of group memory"
            ))
        })
    }

    pub(crate) fn atomic(
        &mut self,
        place: Place,
        kind: u32,
        bytes: usize,
        [data, expected]: [u64; 2],
    ) -> Result<u64> {
        let update = |old| updated(kind, bytes, old, data, expected);
        match place {
            Place::Global(address) if address % bytes as u64 == 0 => {
                self.memory.atomic(address, bytes, &update)
            }
            Place::Lds(offset) => {
                let cell = self.lds(offset, bytes)?;
                let old = little_endian(cell);
                cell.copy_from_slice(&update(old).to_le_bytes()[..bytes]);
                Ok(old)
            }
            Place::Nowhere => Ok(0),
            _ => Err(Trouble::Exception(MEMORY_VIOLATION)),
        }
    }
}

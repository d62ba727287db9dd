//! Loads, stores and atomics: scalar, flat, global, scratch and buffer.

use crate::memory::little_endian;
use crate::operation::Type;
use crate::transfer::{Action, Place, Transfer};
use crate::wave::{
    EXEC, FLAT_SCRATCH, LANES, LDS_APERTURE, MEMORY_VIOLATION, Machine, Result, SCRATCH_APERTURE,
    Trouble, V0, bits, flag, lanes, signed,
};
use crate::{Caching, Target};

fn caching(coherent: bool) -> Caching {
    if coherent {
        Caching::Coherent
    } else {
        Caching::Cached
    }
}

/// Addresses are 48 bits wide and sign-extended; any other is an aperture violation.
fn global(address: u64) -> Result<Place> {
    let canonical = signed(address, 48) as u64 == address;
    if canonical {
        Ok(Place::Global(address))
    } else {
        Err(Trouble::Exception(MEMORY_VIOLATION))
    }
}

impl Machine<'_> {
    /// SMEM.
    pub(crate) fn scalar_memory(&mut self, word: u32) -> Result {
        let more = self.next_word()?;
        let (opcode, data, caching) =
            (bits(word, 18, 8), bits(word, 6, 7), caching(flag(word, 16)));
        let mut address = self.wave.pair(2 * bits(word, 0, 6));
        if flag(word, 17) {
            address = address.wrapping_add_signed(signed(more, 21));
        }
        if flag(word, 14) || !flag(word, 17) {
            let register = if flag(word, 14) {
                more >> 25
            } else {
                bits(more, 0, 7)
            };
            address = address.wrapping_add(self.uniform(register, Type::B32)?);
        }
        address &= !3;
        match opcode {
            0x00..=0x04 => {
                let bytes = &mut [0; 64][..4 << opcode];
                self.memory.load(address, bytes, caching)?;
                for (register, dword) in (data..).zip(bytes.chunks(4)) {
                    self.wave.set_scalar(register, little_endian(dword) as u32);
                }
            }
            0x10..=0x12 => {
                for i in 0..1 << (opcode - 0x10) {
                    let dword = self.wave.pair(data + i) as u32;
                    self.memory.store(
                        address.wrapping_add(4 * u64::from(i)),
                        &dword.to_le_bytes(),
                        caching,
                    )?;
                }
            }
            0x20 | 0x22 => self.memory.invalidate(),
            0x21 | 0x23 => self.memory.write_back(),
            0x24 | 0x25 => self.wave.set_pair(data, self.memory.clock()),
            0x80..=0x8C | 0xA0..=0xAC => {
                let (dwords, kind) = if flag(opcode, 5) {
                    (2, Type::B64)
                } else {
                    (1, Type::B32)
                };
                let operands = [
                    self.uniform(data, kind)?,
                    self.uniform((data + dwords) % 128, kind)?,
                ];
                let old = self.atomic(
                    Place::Global(address),
                    opcode % 32,
                    4 * dwords as usize,
                    operands,
                )?;
                for i in (0..dwords).filter(|_| flag(word, 16)) {
                    self.wave.set_scalar(data + i, (old >> (32 * i)) as u32);
                }
            }
            _ => return Err(Trouble::Unknown),
        }
        Ok(())
    }

    /// FLAT, GLOBAL and SCRATCH.
    pub(crate) fn flat(&mut self, word: u32) -> Result {
        const SCRATCH: u32 = 1;
        const GLOBAL: u32 = 2;
        let more = self.next_word()?;
        let action = Action::decode(bits(word, 18, 7), flag(word, 16))?;
        let (segment, vector, scalar) =
            (bits(word, 14, 2), V0 + bits(more, 0, 8), bits(more, 16, 7));
        let has_scalar = segment != 0 && scalar != 0x7F;
        let has_vector = match (segment, self.dispatch.target) {
            (SCRATCH, Target::Gfx942) => flag(word, 13),
            _ if flag(word, 13) => return Err(Trouble::Unknown), // straight into LDS
            (SCRATCH, _) => !has_scalar,
            _ => true,
        };
        let kind = if has_scalar || segment == SCRATCH {
            Type::B32
        } else {
            Type::B64
        };
        let addresses = if has_vector {
            self.read(vector, kind)?
        } else {
            [0; LANES]
        };
        let base = if has_scalar {
            self.wave.pair(scalar)
        } else {
            0
        };
        let base = base.wrapping_add_signed(if segment == 0 {
            bits(word, 0, 12).into()
        } else {
            signed(word, 13)
        });

        let mut places = [Place::Nowhere; LANES];
        for lane in lanes(self.wave.pair(EXEC)) {
            let address = base.wrapping_add(addresses[lane]);
            let scratch = self.wave.pair(FLAT_SCRATCH).wrapping_add(4 * lane as u64);
            places[lane] = match (segment, address & !0xFFFF_FFFF) {
                (GLOBAL, _) => global(address)?,
                (SCRATCH, _) | (_, SCRATCH_APERTURE) => Place::Scratch {
                    base: scratch,
                    offset: address as u32,
                },
                (_, LDS_APERTURE) => Place::Lds(address as u32),
                _ => global(address)?,
            };
        }
        let bank = self.bank(flag(more, 23));
        let (data, to) = (bank + bits(more, 8, 8), bank + bits(more, 24, 8));
        let caching = caching(flag(word, 16) || flag(word, 25));
        self.transfer(&Transfer {
            action,
            places: &places,
            data,
            expected: None,
            to,
            caching,
        })
    }

    /// MUBUF, for the two descriptors that compute kernels use: scratch, and plain bytes.
    pub(crate) fn buffer(&mut self, word: u32) -> Result {
        let more = self.next_word()?;
        let action = match bits(word, 18, 7) {
            opcode @ (0x28 | 0x29 | 0x3E | 0x3F) => {
                if opcode == 0x28 {
                    self.memory.write_back()
                } else {
                    self.memory.invalidate()
                }
                return Ok(());
            }
            _ if flag(word, 13) || flag(word, 16) => return Err(Trouble::Unknown), // indexed; into LDS
            opcode => Action::decode(opcode, flag(word, 14))?,
        };
        let [low, high] = [0, 2].map(|half| self.wave.pair(4 * bits(more, 16, 5) + half));
        let (records, format) = (high as u32, (high >> 32) as u32);
        // SWIZZLE_ENABLE; ADD_TID_ENABLE with an INDEX_STRIDE of 64
        let scratch = match (low >> 63, bits(format, 21, 3)) {
            (1, 0b111) => true,
            (0, 0..=3) => false,
            _ => {
                return Err(Trouble::Violation(format!(
                    "{low:#x}, {high:#x} is not a gfx9 scratch descriptor"
                )));
            }
        };
        let base = (low & 0xFFFF_FFFF_FFFF) + self.uniform(more >> 24, Type::B32)?;
        let offsets = if flag(word, 12) {
            self.read(V0 + bits(more, 0, 8), Type::B32)?
        } else {
            [0; LANES]
        };
        let places = std::array::from_fn(|lane| {
            match (offsets[lane] as u32).wrapping_add(bits(word, 0, 12)) {
                offset if offset >= records && !scratch => Place::Nowhere,
                offset if scratch => Place::Scratch {
                    base: base + 4 * lane as u64,
                    offset,
                },
                offset => Place::Global(base + u64::from(offset)),
            }
        });
        let data = self.bank(flag(more, 23)) + bits(more, 8, 8);
        let caching = caching(flag(word, 14) || flag(word, 15));
        self.transfer(&Transfer {
            action,
            places: &places,
            data,
            expected: None,
            to: data,
            caching,
        })
    }
}

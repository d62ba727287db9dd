//! DS instructions: group memory, and moves between lanes.

use crate::Caching;
use crate::operation::Type;
use crate::route::Route;
use crate::transfer::{Action, COMPARE_SWAP, Place, SWAP, Transfer};
use crate::wave::{EXEC, LANES, Machine, Result, Trouble, V0, bits, flag, lanes};

impl Machine<'_> {
    pub(crate) fn data_share(&mut self, word: u32) -> Result {
        let more = self.next_word()?;
        let (opcode, offset) = (bits(word, 17, 8), bits(word, 0, 16));
        let [data, second, to] =
            [8, 16, 24].map(|at| self.bank(flag(word, 25)) + bits(more, at, 8));
        let addresses = self.read(V0 + bits(more, 0, 8), Type::B32)?;
        let at = |lane: usize, offset| (addresses[lane] as u32).wrapping_add(offset);
        let (dwords, returns) = (1 + bits(opcode, 6, 1), flag(opcode, 5));
        let atomic = |kind| Action::Atomic {
            bytes: 4 * dwords as usize,
            kind,
            returns,
        };
        // Most have a flat instruction that does the same.
        let like = |flat| Action::decode(flat, false);
        let mut transfer = |action, offset, data, expected, to| {
            let places = &std::array::from_fn(|lane| Place::Lds(at(lane, offset)));
            self.transfer(&Transfer {
                action,
                places,
                data,
                expected,
                to,
                caching: Caching::Cached,
            })
        };

        let action = match opcode {
            _ if flag(word, 16) => return Err(Trouble::Unknown), // GDS
            0x0D | 0x4D => like(0x1B + dwords)?,
            0x1E | 0x1F => like(0x18 + 2 * (opcode - 0x1E))?,
            0x54 | 0x55 => like(0x19 + 2 * (opcode - 0x54))?,
            0xDE | 0xDF => like(opcode - 0xC0)?,
            0x36 | 0x76 => like(0x13 + dwords)?,
            0x39..=0x3C => like(0x10 + ((opcode - 0x39) ^ 1))?,
            0x56..=0x5B => like(opcode - 0x36)?,
            0xFE | 0xFF => like(opcode - 0xE8)?,
            // write2, write2st64, read2, read2st64
            0x0E | 0x0F | 0x4E | 0x4F | 0x37 | 0x38 | 0x77 | 0x78 => {
                let stride = 4
                    * dwords
                    * if matches!(opcode % 16, 0xF | 0x8) {
                        64
                    } else {
                        1
                    };
                let action = like(dwords + if returns { 0x13 } else { 0x1B })?;
                transfer(action, (offset & 0xFF) * stride, data, None, to)?;
                return transfer(action, (offset >> 8) * stride, second, None, to + dwords);
            }
            0x10 | 0x30 | 0x50 | 0x70 => {
                return transfer(atomic(COMPARE_SWAP), offset, second, Some(data), to);
            }
            0x2D | 0x6D => atomic(SWAP),
            0x15 | 0x35 => atomic(13),
            0x5C | 0x7C => atomic(15),
            // ds_permute_b32 sends to the lane at the address; ds_bpermute_b32 takes from it.
            0x3E | 0x3F => {
                let (exec, values) = (self.wave.pair(EXEC), self.read(V0 + data, Type::B32)?);
                let mut moved = [0; LANES];
                for lane in lanes(exec) {
                    let other = at(lane, offset) as usize / 4 % LANES;
                    let (from, to) = if opcode == 0x3E {
                        (lane, other)
                    } else {
                        (other, lane)
                    };
                    moved[to] = values[from] * (exec >> from & 1);
                }
                return self.wave.write(to, false, exec, &moved);
            }
            // ds_swizzle_b32, whose data is where the others have an address
            0x3D => {
                let route = Route::swizzle(offset).ok_or(Trouble::Unknown)?;
                let exec = self.wave.pair(EXEC);
                return self
                    .wave
                    .write(to, false, exec, &route.apply(&addresses, exec));
            }
            0x00..0x80 => match opcode % 32 {
                kind @ (0 | 1) => atomic(kind + 2),
                kind @ 3..=11 => atomic([11, 12, 4, 6, 5, 7, 8, 9, 10][kind as usize - 3]),
                _ => return Err(Trouble::Unknown),
            },
            _ => return Err(Trouble::Unknown),
        };
        transfer(action, offset, data, None, to)
    }
}

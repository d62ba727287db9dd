//! VOP3P: arithmetic on two values at once, or on values of two precisions.

use half::f16;

use crate::operation::{Operand, Type};
use crate::source::{Part, Source};
use crate::tables;
use crate::wave::{EXEC, LANES, Machine, Result, Trouble, V0, bits, flag, lanes};

impl Machine<'_> {
    /// Most are an ordinary operation on each half.
    pub(crate) fn vector_packed(&mut self, word: u32) -> Result {
        const SHORT: [u32; 19] = [
            0x1EB, 0x129, 0x126, 0x127, 0x12A, 0x12B, 0x12C, 0x130, 0x132, 0x1EB, 0x126, 0x127,
            0x12F, 0x131, 0x206, 0x11F, 0x122, 0x12E, 0x12D,
        ];
        const MOVE: u32 = 0x141;
        let more = self.next_word()?;
        let (to, operands) = (bits(word, 0, 8), [0, 1, 2].map(|i| bits(more, 9 * i, 9)));
        let accumulators = self.dispatch.first_accumulator;
        let (opcode, width) = match bits(word, 16, 7) {
            0x40..=0x57 => return self.matrix(word, more),
            _ if flag(word, 15) => return Err(Trouble::Unknown),
            opcode @ 0..=18 => (SHORT[opcode as usize], 16),
            0x20..=0x22 => return self.mixed(word, more),
            opcode @ 0x30..=0x33 => ([0x1CB, 0x105, 0x101, MOVE][opcode as usize - 0x30], 32),
            0x58 => return self.copy(to, operands[0] + accumulators), // v_accvgpr_read_b32
            0x59 => return self.copy(to + accumulators, operands[0]), // v_accvgpr_write_b32
            _ => return Err(Trouble::Unknown),
        };
        let operation = tables::vector(opcode).ok_or(Trouble::Unknown)?;
        let kind = match operation.result {
            Some(Type::F16) => Type::F16,
            _ => Type::B32,
        };
        let exec = self.wave.pair(EXEC);
        let selects = [
            bits(word, 11, 3),
            bits(more, 27, 2) | bits(word, 14, 1) << 2,
        ];
        let negates = [bits(more, 29, 3), bits(word, 8, 3)];
        let mut results = [0; LANES];
        for half in 0..2 {
            let mut values = [[0; LANES]; 3];
            for (i, values) in (0..).zip(&mut values[..operation.sources.len()]) {
                // v_pk_mov_b32 takes one half from each source.
                let (i, selects) = if opcode == MOVE {
                    (half as u32, selects[0])
                } else {
                    (i, selects[half])
                };
                let (operand, high) = (operands[i as usize], bits(selects, i, 1));
                let mut source = Source {
                    negate: flag(negates[half], i),
                    ..operand.into()
                };
                if width == 16 {
                    source.part = Some(Part(16 * high, 16));
                } else if !(128..V0).contains(&operand) {
                    source.operand += high;
                }
                *values = self.source(source, kind)?;
            }
            for lane in lanes(exec) {
                results[lane] |=
                    (operation.apply)([0, 1, 2].map(|i| values[i][lane])).0 << (width * half);
            }
        }
        self.wave.write(to, width == 32, exec, &results)
    }

    /// `v_fma_mix_f32`, `v_fma_mixlo_f16` and `v_fma_mixhi_f16`: any source may be a half.
    fn mixed(&mut self, word: u32, more: u32) -> Result {
        let halves = bits(more, 27, 2) | bits(word, 14, 1) << 2;
        let mut values = [[0.0; LANES]; 3];
        for (i, values) in (0..).zip(&mut values) {
            let source = Source {
                part: flag(halves, i).then(|| Part::half(flag(word, 11 + i))),
                absolute: flag(word, 8 + i),
                negate: flag(more, 29 + i),
                ..bits(more, 9 * i, 9).into()
            };
            *values = if flag(halves, i) {
                self.source(source, Type::F16)?
                    .map(|bits| f16::decode(bits).into())
            } else {
                self.source(source, Type::F32)?.map(f32::decode)
            };
        }
        let to = bits(word, 0, 8);
        let mut results = self.read(V0 + to, Type::B32)?;
        for (lane, result) in results.iter_mut().enumerate() {
            let sum = values[0][lane].mul_add(values[1][lane], values[2][lane]);
            let half = u64::from(f16::from_f32(sum).to_bits());
            *result = match bits(word, 16, 2) {
                0 => sum.to_bits().into(),
                1 => *result & 0xFFFF_0000 | half,
                _ => *result & 0xFFFF | half << 16,
            };
        }
        self.wave.write(to, false, self.wave.pair(EXEC), &results)
    }
}

//! Vector arithmetic: each encoding is decoded to one form, which is then run lane by lane.

use std::cmp::Ordering;

use half::f16;

use crate::operation::{Operand, Operation, Type, nearest_half};
use crate::route::Route;
use crate::scalar::INDEXING;
use crate::source::{Part, Source};
use crate::wave::{EXEC, LANES, LITERAL, M0, Machine, Result, Trouble, V0, VCC, bits, flag, lanes};
use crate::{Target, tables};

const VOP2: u32 = 0x100;
const VOP1: u32 = 0x140;
const SATURATING: u32 = 0x1000;
const SDWA: u32 = 249;
const DPP: u32 = 250;
/// SDWA's `dst_unused` for keeping the rest of the register.
const PRESERVE: u32 = 2;

#[derive(Clone, Copy, Default)]
struct Instruction {
    /// As VOP3 numbers it.
    opcode: u32,
    sources: [Source; 3],
    to: u32,
    /// Where a comparison or carry goes.
    flags_to: u32,
    /// The part of `to` that is written, and SDWA's `dst_unused` for the rest.
    part: Option<(Part, u32)>,
    /// The lanes that DPP leaves out.
    idle: u64,
    clamp: bool,
    scale: u32,
}

/// A comparison gives one bit for how its sources are ordered; the opcode is a mask of those bits.
fn comparison(opcode: u32) -> Option<Operation> {
    fn of<T: Operand + PartialOrd>() -> Operation {
        Operation {
            sources: const { &[T::TYPE, T::TYPE] },
            result: None,
            sets_flag: true,
            apply: |[a, b, mask]| {
                let bit = match T::decode(a).partial_cmp(&T::decode(b)) {
                    Some(Ordering::Less) => 1,
                    Some(Ordering::Equal) => 2,
                    Some(Ordering::Greater) => 4,
                    None => 8,
                };
                (0, mask & bit != 0)
            },
        }
    }
    Some(match (opcode >> 5, flag(opcode, 3)) {
        (1, _) => of::<f16>(),
        (2, _) => of::<f32>(),
        (3, _) => of::<f64>(),
        (5, false) => of::<i16>(),
        (5, true) => of::<u16>(),
        (6, false) => of::<i32>(),
        (6, true) => of::<u32>(),
        (7, false) => of::<i64>(),
        (7, true) => of::<u64>(),
        _ => return None,
    })
}

impl Machine<'_> {
    /// VOP1, VOP2 and VOPC, plain or with SDWA or DPP.
    pub(crate) fn vector_short(&mut self, word: u32) -> Result {
        let (a, b, to) = (bits(word, 0, 9), V0 + bits(word, 9, 8), bits(word, 17, 8));
        let multiply_add = if self.dispatch.target == Target::Gfx942 {
            0x1CB
        } else {
            0x1C1
        };
        let (opcode, sources) = match word >> 25 {
            0x3F => (VOP1 + bits(word, 9, 8), [a, 0, 0]),
            0x3E => (to, [a, b, 0]),
            0x17 => (multiply_add, [a, LITERAL, b]),
            0x18 => (multiply_add, [a, b, LITERAL]),
            opcode => (VOP2 + opcode, [a, b, VCC]),
        };
        let sources = sources.map(Source::from);
        let mut instruction = Instruction {
            opcode,
            sources,
            to,
            flags_to: VCC,
            ..Instruction::default()
        };
        if a == SDWA {
            let more = self.next_word()?;
            for (i, register) in [bits(more, 0, 8), b - V0].into_iter().enumerate() {
                let control = more >> (16 + 8 * i);
                instruction.sources[i] = Source {
                    operand: register + if flag(control, 7) { 0 } else { V0 },
                    part: Part::selected(bits(control, 0, 3)),
                    extend: flag(control, 3),
                    negate: flag(control, 4),
                    absolute: flag(control, 5),
                    route: None,
                };
            }
            if opcode >= VOP2 {
                instruction.part = Part::selected(bits(more, 8, 3)).zip(Some(bits(more, 11, 2)));
                (instruction.clamp, instruction.scale) = (flag(more, 13), bits(more, 14, 2));
            } else if flag(more, 15) {
                instruction.flags_to = bits(more, 8, 7);
            }
        } else if a == DPP {
            let more = self.next_word()?;
            let route = Route::dpp(bits(more, 8, 9)).ok_or(Trouble::Unknown)?;
            instruction.sources[0].operand = V0 + bits(more, 0, 8);
            instruction.sources[0].route = Some(route);
            for (i, source) in (0..2).zip(&mut instruction.sources) {
                (source.negate, source.absolute) = (flag(more, 20 + 2 * i), flag(more, 21 + 2 * i));
            }
            let (exec, zero_fill) = (self.wave.pair(EXEC), flag(more, 19));
            for lane in 0..LANES as u32 {
                let enabled = flag(more, 28 + lane / 16) && flag(more, 24 + lane / 4 % 4);
                let fed = zero_fill || route.source(lane as usize, exec).is_some();
                instruction.idle |= u64::from(!(enabled && fed)) << lane;
            }
        }
        self.execute(instruction)
    }

    /// VOP3.
    pub(crate) fn vector_long(&mut self, word: u32) -> Result {
        let more = self.next_word()?;
        let (opcode, to) = (bits(word, 16, 10), bits(word, 0, 8));
        // These have a scalar destination where the others have `abs` and `op_sel`.
        let carries = matches!(opcode, 0x119..=0x11E | 0x1E0 | 0x1E1 | 0x1E8 | 0x1E9);
        // These pick a half of each source with `op_sel`, and the first two write only a half.
        let (writes_half, selects) = (
            matches!(opcode, 0x206 | 0x207),
            matches!(opcode, 0x206 | 0x207 | 0x2A0),
        );
        if !carries && !selects && bits(word, 11, 4) != 0 {
            return Err(Trouble::Unknown);
        }
        self.execute(Instruction {
            opcode,
            sources: [0, 1, 2].map(|i| Source {
                absolute: !carries && flag(word, 8 + i),
                negate: flag(more, 29 + i),
                part: selects.then(|| Part::half(flag(word, 11 + i))),
                ..bits(more, 9 * i, 9).into()
            }),
            to,
            flags_to: if carries { bits(word, 8, 7) } else { to },
            part: writes_half.then(|| (Part::half(flag(word, 14)), PRESERVE)),
            idle: 0,
            clamp: flag(word, 15),
            scale: bits(more, 27, 2),
        })
    }

    pub(crate) fn copy(&mut self, to: u32, from: u32) -> Result {
        let values = self.read(from, Type::B32)?;
        self.wave.write(to, false, self.wave.pair(EXEC), &values)
    }

    fn execute(&mut self, mut instruction: Instruction) -> Result {
        if self.wave.mode & INDEXING != 0 {
            let m0 = self.wave.scalars[M0 as usize];
            let index = |operand: u32| bits(m0, 0, 8) * bits(m0, 12 + operand, 1);
            for (i, source) in (0..)
                .zip(&mut instruction.sources)
                .filter(|(_, s)| s.operand >= V0)
            {
                source.operand += index(i);
            }
            instruction.to += index(3);
        }
        let Instruction {
            opcode,
            to,
            sources: [a, b, _],
            ..
        } = instruction;
        let accumulators = self.dispatch.first_accumulator;
        match opcode {
            0x140 => {} // v_nop
            0x142 | 0x289 => {
                let first = self.wave.pair(EXEC).trailing_zeros().into(); // v_readfirstlane_b32
                let lane = if opcode == 0x142 {
                    first
                } else {
                    self.uniform(b.operand, Type::B32)?
                };
                let value = self.read(a.operand, Type::B32)?[lane as usize % LANES];
                self.wave.set_scalar(to, value as u32);
            }
            0x28A => {
                let lane = self.uniform(b.operand, Type::B32)? % 64; // v_writelane_b32
                let values = self.read(a.operand, Type::B32)?;
                self.wave.write(to, false, 1 << lane, &values)?;
            }
            0x191 => {
                let old = self.read(V0 + to, Type::B32)?; // v_swap_b32
                self.copy(to, a.operand)?;
                self.wave
                    .write(a.operand % V0, false, self.wave.pair(EXEC), &old)?;
            }
            0x192 => self.copy(to + accumulators, a.operand + accumulators)?, // v_accvgpr_mov_b32
            _ => self.each_lane(instruction)?,
        }
        Ok(())
    }

    fn each_lane(&mut self, instruction: Instruction) -> Result {
        let Instruction {
            opcode,
            mut sources,
            to,
            flags_to,
            part,
            idle,
            mut clamp,
            scale,
        } = instruction;
        let other_target = match self.dispatch.target {
            Target::Gfx90a => matches!(opcode, 0x178 | 0x208),
            _ => matches!(opcode, 0x116 | 0x1C1),
        };
        let known = tables::vector(opcode)
            .or_else(|| comparison(opcode))
            .filter(|_| !other_target);
        let mut operation = known.ok_or(Trouble::Unknown)?;
        if clamp && !matches!(operation.result, Some(Type::F16 | Type::F32 | Type::F64)) {
            (operation, clamp) = (
                tables::vector(SATURATING + opcode).ok_or(Trouble::Unknown)?,
                false,
            );
        }

        let mut values = [[0; LANES]; 3];
        let mut count = operation.sources.len();
        match opcode {
            ..VOP2 => values[2] = [opcode.into(); LANES],
            0x104 | 0x116 | 0x13B => sources[2] = (V0 + to).into(),
            0x28C | 0x28D => (values[2], count) = (std::array::from_fn(|lane| lane as u64), 2),
            _ => {}
        }
        for i in 0..count {
            values[i] = self.source(sources[i], operation.sources[i])?;
        }

        let exec = self.wave.pair(EXEC) & !idle;
        let (mut results, mut flags) = ([0; LANES], 0);
        for lane in lanes(exec) {
            let (result, flag) =
                (operation.apply)([values[0][lane], values[1][lane], values[2][lane]]);
            results[lane] = result;
            flags |= u64::from(flag) << lane;
        }
        if operation.sets_flag {
            self.wave.set_pair(flags_to, flags);
        }
        if (0x20..VOP2).contains(&opcode) && flag(opcode, 4) {
            self.wave.set_pair(EXEC, flags); // v_cmpx
        }
        let Some(kind) = operation.result else {
            return Ok(());
        };

        if clamp || scale != 0 {
            let adjust = |real: f64| match real * [1.0, 2.0, 4.0, 0.5][scale as usize] {
                real if clamp && real.is_nan() => 0.0,
                real if clamp => real.clamp(0.0, 1.0),
                real => real,
            };
            results = results.map(|result| match kind {
                Type::F16 => nearest_half(adjust(f16::decode(result).into()))
                    .to_bits()
                    .into(),
                Type::F32 => (adjust(f32::decode(result).into()) as f32).to_bits().into(),
                Type::F64 => adjust(f64::decode(result)).to_bits(),
                _ => result,
            });
        }
        if let Some((Part(low, width), unused)) = part {
            let old = self.read(V0 + to, Type::B32)?;
            for (result, old) in results.iter_mut().zip(old) {
                let kept = if unused == PRESERVE {
                    old & !(((1 << width) - 1) << low)
                } else {
                    0
                };
                *result = Part(0, width).of(*result, unused == 1) << low | kept;
            }
        }
        self.wave.write(to, kind.is_wide(), exec, &results)
    }
}

//! Scalar instructions: arithmetic, branches, hardware registers and messages.

use crate::operation::Type;
use crate::wave::{
    EXEC, LDS_APERTURE, LITERAL, M0, Machine, Result, SCRATCH_APERTURE, State, Trouble, VCC, bits,
    flag, signed,
};
use crate::{Progress, Target, tables};

/// The bit of MODE that makes M0 an index into the vector registers.
pub(crate) const INDEXING: u32 = 1 << 27;

/// The hardware register in which gfx12 has SCC and the halt bit.
const STATE_PRIV: u32 = 4;

const SOP1: u32 = 0x100;
const SOPC: u32 = 0x200;

#[derive(Clone, Copy)]
enum Source {
    Operand(u32),
    Value(u64),
}
use Source::{Operand, Value};

impl Machine<'_> {
    pub(crate) fn scalar(&mut self, word: u32) -> Result {
        let (a, b, to) = (bits(word, 0, 8), bits(word, 8, 8), bits(word, 16, 7));
        match bits(word, 23, 7) {
            0x7E if to == 0x11 => {
                let index = self.uniform(a, Type::B32)? as u32 & 0xFF; // s_set_gpr_idx_on
                self.wave.set_scalar(M0, index | (b & 0xF) << 12);
                self.wave.mode |= INDEXING;
                Ok(())
            }
            0x7E => self.arithmetic(SOPC + to, 0, [Operand(a), Operand(b)]),
            0x7D => self.one_source(b, to, a),
            opcode @ 0x60.. => self.with_constant(opcode - 0x60, to, bits(word, 0, 16)),
            opcode => self.arithmetic(opcode, to, [Operand(a), Operand(b)]),
        }
    }

    fn arithmetic(&mut self, opcode: u32, to: u32, sources: [Source; 2]) -> Result {
        let operation = tables::scalar(opcode).ok_or(Trouble::Unknown)?;
        let mut values = [0, 0, self.wave.scc.into()];
        for ((value, source), &kind) in values.iter_mut().zip(sources).zip(operation.sources) {
            *value = match source {
                Operand(operand) => self.uniform(operand, kind)?,
                Value(value) => value,
            };
        }
        let (value, scc) = (operation.apply)(values);
        match operation.result {
            Some(kind) if kind.is_wide() => self.wave.set_pair(to, value),
            Some(_) => self.wave.set_scalar(to, value as u32),
            None => {}
        }
        if operation.sets_flag {
            self.wave.scc = scc;
        }
        Ok(())
    }

    /// SOP1.
    fn one_source(&mut self, opcode: u32, to: u32, a: u32) -> Result {
        match opcode {
            0x1C => self.wave.set_pair(to, self.wave.pc), // s_getpc_b64
            0x1D..=0x1F => {
                let target = self.uniform(a, Type::B64)? & 0xFFFF_FFFF_FFFC;
                match opcode {
                    0x1E => self.wave.set_pair(to, self.wave.pc), // s_swappc_b64
                    0x1F => self.wave.in_trap = false,            // s_rfe_b64
                    _ => {}                                       // s_setpc_b64
                }
                self.wave.pc = target;
            }
            // s_*_saveexec_b64, in the order of the 64-bit logic of SOP2
            0x20..=0x27 => {
                let saved = self.wave.pair(EXEC);
                self.arithmetic(
                    0x0D + 2 * (opcode - 0x20),
                    EXEC,
                    [Operand(a), Operand(EXEC)],
                )?;
                self.wave.set_pair(to, saved);
            }
            _ => self.arithmetic(SOP1 + opcode, to, [Operand(a), Operand(to)])?,
        }
        Ok(())
    }

    /// SOPK: mostly other instructions with a constant for a source.
    fn with_constant(&mut self, opcode: u32, to: u32, constant: u32) -> Result {
        let (register, extended) = (Operand(to), Value(signed(constant, 16) as u64));
        let (id, low) = (bits(constant, 0, 6), bits(constant, 6, 5));
        let field = (u32::MAX >> (31 - bits(constant, 11, 5))) << low;
        match opcode {
            0 | 1 => self.arithmetic(SOP1 + 2 * opcode, to, [extended, register]),
            2..=7 => self.arithmetic(SOPC + opcode - 2, to, [register, extended]),
            8..=13 => self.arithmetic(SOPC + opcode - 2, to, [register, Value(constant.into())]),
            14 => self.arithmetic(0x02, to, [register, extended]), // s_addk_i32
            15 => self.arithmetic(0x24, to, [register, extended]), // s_mulk_i32
            17 => {
                let value = self.hardware_register(id)?; // s_getreg_b32
                self.wave.set_scalar(to, (value & field) >> low);
                Ok(())
            }
            18 | 20 => {
                let source = if opcode == 18 { to } else { LITERAL }; // s_setreg_b32, _imm32_b32
                let new = (self.uniform(source, Type::B32)? as u32) << low;
                let value = self.hardware_register(id)? & !field | new & field;
                let gfx12 = self.dispatch.target == Target::Gfx12;
                match id {
                    STATE_PRIV if gfx12 && self.wave.in_trap => {
                        (self.wave.scc, self.wave.halt) = (flag(value, 9), flag(value, 14))
                    }
                    2.. if gfx12 => {}
                    1 => self.wave.mode = value,
                    2 if self.wave.in_trap => {
                        (self.wave.scc, self.wave.halt) = (flag(value, 0), flag(value, 13))
                    }
                    3 => self.wave.trap_status = value,
                    _ => {}
                }
                Ok(())
            }
            _ => Err(Trouble::Unknown),
        }
    }

    fn hardware_register(&self, id: u32) -> Result<u32> {
        let (gfx12, cause) = (self.dispatch.target == Target::Gfx12, self.wave.trap_status);
        Ok(match id {
            STATE_PRIV if gfx12 => self.wave.private_state(),
            // EXCP_FLAG_PRIV: a memory violation, and an illegal instruction
            17 if gfx12 => bits(cause, 8, 1) << 4 | bits(cause, 11, 1) << 6,
            18 | 19 | 26 if gfx12 => 0, // EXCP_FLAG_USER, TRAP_CTRL, WAVE_SCHED_MODE
            3.. if gfx12 => return Err(Trouble::Unknown),
            1 => self.wave.mode,
            2 => self.wave.status(),
            3 => self.wave.trap_status,
            4 | 7 | 20 => 0, // HW_ID, IB_STS, XCC_ID: the first of everything, nothing in flight
            15 => (LDS_APERTURE >> 32 | SCRATCH_APERTURE >> 48) as u32, // SH_MEM_BASES
            _ => return Err(Trouble::Unknown),
        })
    }

    /// SOPP.
    pub(crate) fn control(&mut self, word: u32) -> Result<Option<Progress>> {
        const INTERRUPT: u32 = 1;
        const GET_DOORBELL: u32 = 10;
        let wave = &mut *self.wave;
        let constant = bits(word, 0, 16);
        match bits(word, 16, 7) {
            0x00 | 0x03 | 0x0C | 0x0F | 0x13 => {} // s_nop, wakeup, waitcnt, setprio, icache_inv
            0x01 => wave.state = State::Ended,
            opcode @ (0x02 | 0x04..=0x09) => {
                let condition = [true, wave.scc, wave.pair(VCC) != 0, wave.pair(EXEC) != 0];
                if opcode == 2 || condition[opcode as usize / 2 - 1] == flag(opcode, 0) {
                    wave.pc = wave.pc.wrapping_add_signed(4 * signed(constant, 16));
                }
            }
            0x0A => wave.state = State::AtBarrier,
            0x0D => wave.halt = flag(constant, 0),
            0x0E => return Ok(Some(Progress::Slept)), // s_sleep
            opcode @ (0x10 | 0x11) => {
                wave.halt |= opcode == 0x11; // s_sendmsghalt
                match bits(constant, 0, 4) {
                    INTERRUPT => {
                        return Ok(Some(Progress::Interrupt(bits(
                            wave.scalars[M0 as usize],
                            0,
                            24,
                        ))));
                    }
                    GET_DOORBELL if self.dispatch.target.generation() < 11 => {
                        wave.set_scalar(EXEC, self.dispatch.doorbell_id)
                    }
                    _ => return Err(Trouble::Unknown),
                }
            }
            0x12 => self.trap(bits(constant, 0, 8))?,
            0x1C => wave.mode &= !INDEXING,
            _ => return Err(Trouble::Unknown),
        }
        Ok(None)
    }
}

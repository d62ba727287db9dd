//! The little of gfx10 to gfx12 that a trap handler needs.
//!
//! Each scalar instruction is turned into the gfx9 one that does the same, and run as that.

use crate::Caching;
use crate::dispatch::Target;
use crate::operation::Type;
use crate::wave::{EXEC, ILLEGAL_INSTRUCTION, M0, Machine, Result, Trouble, V0, bits, lanes};

const NO_OPERATION: u32 = 0xBF80_0000;
/// Stands for an encoding that a generation does not have.
const ABSENT: u32 = 0;
/// Where gfx11 and gfx12 have `m0`.
const MOVED_M0: u32 = 125;

/// An example, and the bits that name its instruction on gfx9, gfx10, gfx11 and gfx12. Those that
/// gfx9 lacks only wait. A test holds each row to `llvm-mc`.
#[rustfmt::skip]
const SCALAR: &[(&str, [u32; 4])] = &[
    ("s_add_u32 m0, ttmp1, 3",             [0x8000_0000, 0x8000_0000, 0x8000_0000, 0x8000_0000]),
    ("s_addc_u32 s1, m0, s3",              [0x8200_0000, 0x8200_0000, 0x8200_0000, 0x8200_0000]),
    ("s_cselect_b32 s1, s2, m0",           [0x8500_0000, 0x8500_0000, 0x9800_0000, 0x9800_0000]),
    ("s_and_b32 s1, exec_lo, 1023",        [0x8600_0000, 0x8700_0000, 0x8B00_0000, 0x8B00_0000]),
    ("s_and_b64 vcc, exec, s[2:3]",        [0x8680_0000, 0x8780_0000, 0x8B80_0000, 0x8B80_0000]),
    ("s_or_b32 s1, s2, s3",                [0x8700_0000, 0x8800_0000, 0x8C00_0000, 0x8C00_0000]),
    ("s_lshl_b32 s1, s2, s3",              [0x8E00_0000, 0x8F00_0000, 0x8400_0000, 0x8400_0000]),
    ("s_lshr_b32 s1, s2, s3",              [0x8F00_0000, 0x9000_0000, 0x8500_0000, 0x8500_0000]),
    ("s_bfe_u32 s1, s2, s3",               [0x9280_0000, 0x9380_0000, 0x9300_0000, 0x9300_0000]),
    ("s_mov_b32 m0, m0",                   [0xBE80_0000, 0xBE80_0300, 0xBE80_0000, 0xBE80_0000]),
    ("s_mov_b64 exec, 1",                  [0xBE80_0100, 0xBE80_0400, 0xBE80_0100, 0xBE80_0100]),
    ("s_bitset1_b32 s1, 2",                [0xBE80_1A00, 0xBE80_1D00, 0xBE80_1200, 0xBE80_1200]),
    ("s_getpc_b64 s[2:3]",                 [0xBE80_1C00, 0xBE80_1F00, 0xBE80_4700, 0xBE80_4700]),
    ("s_rfe_b64 ttmp[0:1]",                [0xBE80_1F00, 0xBE80_2200, 0xBE80_4A00, 0xBE80_4A00]),
    ("s_cmp_eq_u32 s1, m0",                [0xBF06_0000, 0xBF06_0000, 0xBF06_0000, 0xBF06_0000]),
    ("s_bitcmp1_b32 s1, s2",               [0xBF0D_0000, 0xBF0D_0000, 0xBF0D_0000, 0xBF0D_0000]),
    ("s_cmp_eq_u64 s[2:3], 0",             [0xBF12_0000, 0xBF12_0000, 0xBF10_0000, 0xBF10_0000]),
    ("s_getreg_b32 m0, hwreg(2, 1, 3)",    [0xB880_0000, 0xB900_0000, 0xB880_0000, 0xB880_0000]),
    ("s_setreg_b32 hwreg(1), s1",          [0xB900_0000, 0xB980_0000, 0xB900_0000, 0xB900_0000]),
    ("s_setreg_imm32_b32 hwreg(1), 1",     [0xBA00_0000, 0xBA80_0000, 0xB980_0000, 0xB980_0000]),
    ("s_nop 7",                            [0xBF80_0000, 0xBF80_0000, 0xBF80_0000, 0xBF80_0000]),
    ("s_endpgm",                           [0xBF81_0000, 0xBF81_0000, 0xBFB0_0000, 0xBFB0_0000]),
    ("s_branch 125",                       [0xBF82_0000, 0xBF82_0000, 0xBFA0_0000, 0xBFA0_0000]),
    ("s_cbranch_scc0 1",                   [0xBF84_0000, 0xBF84_0000, 0xBFA1_0000, 0xBFA1_0000]),
    ("s_cbranch_scc1 1",                   [0xBF85_0000, 0xBF85_0000, 0xBFA2_0000, 0xBFA2_0000]),
    ("s_waitcnt 0",                        [0xBF8C_0000, 0xBF8C_0000, 0xBF89_0000, 0xBF89_0000]),
    ("s_sendmsg sendmsg(MSG_INTERRUPT)",   [0xBF90_0000, 0xBF90_0000, 0xBFB6_0000, 0xBFB6_0000]),
    ("s_trap 2",                           [0xBF92_0000, 0xBF92_0000, 0xBF90_0000, 0xBF90_0000]),
    ("s_waitcnt_vscnt null, 0",            [ABSENT,      0xBB80_0000, 0xBC00_0000, ABSENT]),
    ("s_wait_kmcnt 0",                     [ABSENT,      ABSENT,      ABSENT,      0xBFC7_0000]),
    ("s_wait_loadcnt 0",                   [ABSENT,      ABSENT,      ABSENT,      0xBFC0_0000]),
    ("s_wait_storecnt 0",                  [ABSENT,      ABSENT,      ABSENT,      0xBFC1_0000]),
];

/// `s_sendmsg_rtn_b32 s0, sendmsg(MSG_RTN_GET_DOORBELL)`, from gfx11 on.
const GET_DOORBELL: u32 = 0xBE80_4C80;
/// `v_mov_b32 v0, s0`, as on gfx9.
const MOVE: u32 = 0x7E00_0200;
/// The first word of `global_store_dword v0, v0, s[0:1]` on gfx10, gfx11 and gfx12.
const STORE: [u32; 3] = [0xDC70_8000, 0xDC6A_0000, 0xEE06_8000];

/// The gfx9 form of a scalar instruction.
fn translate(word: u32, target: Target) -> Option<u32> {
    // The bits that name the instruction, and where it has registers.
    let (name, registers): (u32, &[u32]) = match word >> 23 {
        0x17F => (0xFFFF_0000, &[]),
        0x17E => (0xFFFF_0000, &[0, 8]),
        0x17D => (0xFF80_FF00, &[0, 16]),
        0x160..0x17D => (0xFF80_0000, &[16]),
        0x100..0x160 => (0xFF80_0000, &[0, 8, 16]),
        _ => return None,
    };
    let column = target.generation() - 9;
    let (_, [gfx9, ..]) = SCALAR.iter().find(|(_, row)| row[column] == word & name)?;
    let mut operands = word & !name;
    for &at in registers.iter().filter(|_| target.generation() >= 11) {
        if bits(operands, at, 8) == MOVED_M0 {
            operands ^= (MOVED_M0 ^ M0) << at;
        }
    }
    Some(if *gfx9 == ABSENT {
        NO_OPERATION
    } else {
        gfx9 | operands
    })
}

impl Target {
    /// Whether `word` is `s_trap`, or no instruction at all.
    pub fn traps_at(self, word: u32) -> bool {
        let as_gfx9 = match self.generation() {
            9 => Some(word),
            _ => translate(word, self),
        };
        word == u32::MAX || as_gfx9.is_some_and(|word| word >> 16 == 0xBF92)
    }
}

impl Machine<'_> {
    /// Gives the gfx9 instruction to run for `word`, or runs it and gives `s_nop`.
    pub(crate) fn rdna(&mut self, word: u32) -> Result<u32> {
        let target = self.dispatch.target;
        let generation = target.generation();
        if let Some(translated) = translate(word, target) {
            return Ok(translated);
        } else if word == u32::MAX {
            return Err(Trouble::Exception(ILLEGAL_INSTRUCTION));
        } else if !self.wave.in_trap {
            // Only a trap handler may go on, since a kernel's registers are not set up for these GPUs.
            return Err(Trouble::Unknown);
        }
        if word & 0xFE01_FF80 == MOVE {
            return Ok(word);
        } else if generation >= 11 && word & !0x7F_0000 == GET_DOORBELL {
            self.wave
                .set_scalar(bits(word, 16, 7), self.dispatch.doorbell_id);
        } else if generation == 12 && word & !0x7F == STORE[2] {
            let (data, offset) = (self.next_word()?, self.next_word()?);
            self.store(bits(word, 0, 7), bits(offset, 0, 8), bits(data, 23, 8))?;
        } else if generation < 12 && word == STORE[generation - 10] {
            let more = self.next_word()?;
            self.store(bits(more, 16, 7), bits(more, 0, 8), bits(more, 8, 8))?;
        } else {
            return Err(Trouble::Unknown);
        }
        Ok(NO_OPERATION)
    }

    /// Stores a word at the sum of a scalar pair and a vector register.
    fn store(&mut self, base: u32, offset: u32, data: u32) -> Result {
        let (offsets, values) = (
            self.read(V0 + offset, Type::B32)?,
            self.read(V0 + data, Type::B32)?,
        );
        lanes(self.wave.pair(EXEC)).try_for_each(|lane| {
            let address = self.wave.pair(base).wrapping_add(offsets[lane]);
            self.memory.store(
                address,
                &(values[lane] as u32).to_le_bytes(),
                Caching::Cached,
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    /// The words of `instruction`, unless that generation lacks it.
    fn assemble(instruction: &str, generation: usize) -> Option<Vec<u32>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, instruction).unwrap();
        let cpu = ["gfx942", "gfx1030", "gfx1100", "gfx1200"][generation - 9];
        let mut command = Command::new("llvm-mc-22");
        command
            .args(["-triple=amdgcn", "-show-encoding", "-mcpu", cpu])
            .arg(file.path());
        let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let listed = text
            .split_once("encoding: [")?
            .1
            .split_once(']')?
            .0
            .split(',');
        let bytes: Vec<_> = listed
            .map(|byte| u8::from_str_radix(&byte[2..], 16).unwrap())
            .collect();
        Some(
            bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u32::from_le_bytes)
                .collect(),
        )
    }

    #[test]
    #[ignore = "needs llvm-22"]
    fn rdna_instructions_have_llvms_encodings() {
        for target in [Target::Gfx10, Target::Gfx11, Target::Gfx12] {
            let generation = target.generation();
            for (example, row) in SCALAR {
                let translated =
                    assemble(example, generation).map(|words| translate(words[0], target));
                let expected = assemble(example, 9).map_or(NO_OPERATION, |words| words[0]);
                let expected = (row[generation - 9] != ABSENT).then_some(Some(expected));
                assert_eq!(translated, expected, "{example} on {target:?}");
            }
            let first = |instruction| assemble(instruction, generation).map(|words| words[0]);
            assert_eq!(first("v_mov_b32 v0, s0"), Some(MOVE));
            let doorbell = first("s_sendmsg_rtn_b32 s0, sendmsg(MSG_RTN_GET_DOORBELL)");
            assert_eq!(doorbell, (generation >= 11).then_some(GET_DOORBELL));
            let store = match generation {
                12 => vec![STORE[2] | 4, 2 << 23, 1],
                _ => vec![STORE[generation - 10], 4 << 16 | 2 << 8 | 1],
            };
            assert_eq!(
                assemble("global_store_dword v1, v2, s[4:5]", generation),
                Some(store)
            );
        }
    }
}

//! One wave's registers, and the step from one instruction to the next.

use crate::operation::{Type, nearest_half};
use crate::{Dispatch, Memory, Progress, Target};

pub(crate) const LANES: usize = 64;
/// What registers and LDS hold before anything has written them.
pub(crate) const POISON: u32 = 0xBAAD_F00D;

// Operand numbers.
pub(crate) const FLAT_SCRATCH: u32 = 102;
pub(crate) const VCC: u32 = 106;
pub(crate) const TTMP: u32 = 108;
pub(crate) const M0: u32 = 124;
pub(crate) const EXEC: u32 = 126;
pub(crate) const LITERAL: u32 = 255;
pub(crate) const V0: u32 = 256;

// The driver's apertures (kfd_init_apertures_v9); each is 4 GiB long.
pub(crate) const LDS_APERTURE: u64 = 1 << 48;
pub(crate) const SCRATCH_APERTURE: u64 = 2 << 48;

// Bits of TRAPSTS.
pub(crate) const MEMORY_VIOLATION: u32 = 1 << 8;
pub(crate) const ILLEGAL_INSTRUCTION: u32 = 1 << 11;

/// Why an instruction did not finish.
#[derive(Debug)]
pub(crate) enum Trouble {
    Fault,
    Unknown,
    Violation(String),
    /// Hardware would enter the trap handler with these bits set in TRAPSTS.
    Exception(u32),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Trouble>;

pub(crate) fn bits(word: u32, low: u32, count: u32) -> u32 {
    (word >> low) & ((1 << count) - 1)
}

pub(crate) fn flag(word: u32, bit: u32) -> bool {
    bits(word, bit, 1) == 1
}

/// The low `count` bits of `value` as a signed number.
pub(crate) fn signed(value: impl Into<u64>, count: u32) -> i64 {
    ((value.into() << (64 - count)) as i64) >> (64 - count)
}

/// The lanes whose bit is set in `mask`.
pub(crate) fn lanes(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.checked_sub(1)?;
        Some(lane)
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Running,
    AtBarrier,
    Ended,
}

#[derive(Debug)]
pub(crate) struct Wave {
    pub(crate) pc: u64,
    /// By operand number, so the special registers are here too.
    pub(crate) scalars: [u32; 128],
    pub(crate) vectors: Vec<[u32; LANES]>,
    pub(crate) scc: bool,
    pub(crate) mode: u32,
    pub(crate) trap_status: u32,
    pub(crate) in_trap: bool,
    pub(crate) halt: bool,
    pub(crate) state: State,
    /// The address of its scratch slot.
    pub(crate) scratch: u64,
}

impl Default for Wave {
    fn default() -> Self {
        Self {
            pc: 0,
            scalars: [POISON; 128],
            vectors: Vec::new(),
            scc: false,
            mode: 0,
            trap_status: 0,
            in_trap: false,
            halt: false,
            state: State::Running,
            scratch: 0,
        }
    }
}

impl Wave {
    /// As on hardware, vector registers keep what the last wave left in them.
    pub(crate) fn reset(&mut self, pc: u64, lanes: usize, registers: usize) {
        let mut vectors = std::mem::take(&mut self.vectors);
        vectors.resize(registers, [POISON; LANES]);
        *self = Self {
            pc,
            vectors,
            ..Self::default()
        };
        self.set_pair(EXEC, u64::MAX >> (LANES - lanes));
    }

    /// A halt takes effect once the trap handler has returned.
    pub(crate) fn can_run(&self) -> bool {
        self.state == State::Running && (self.in_trap || !self.halt)
    }

    pub(crate) fn pair(&self, register: u32) -> u64 {
        let [low, high] = [register, register + 1].map(|at| self.scalars[at as usize % 128]);
        u64::from(low) | u64::from(high) << 32
    }

    pub(crate) fn set_scalar(&mut self, register: u32, value: u32) {
        self.scalars[register as usize % 128] = value;
    }

    pub(crate) fn set_pair(&mut self, register: u32, value: u64) {
        self.set_scalar(register, value as u32);
        self.set_scalar(register + 1, (value >> 32) as u32);
    }

    /// `count` vector registers, from number `first`.
    pub(crate) fn registers(&mut self, first: u32, count: usize) -> Result<&mut [[u32; LANES]]> {
        let (first, allocated) = (first as usize, self.vectors.len());
        self.vectors.get_mut(first..first + count).ok_or_else(|| {
            Trouble::Violation(format!(
                "v{first} is used, but the kernel has {allocated} registers"
            ))
        })
    }

    /// Writes the `mask` lanes of a vector register, or of a pair.
    pub(crate) fn write(
        &mut self,
        first: u32,
        wide: bool,
        mask: u64,
        values: &[u64; LANES],
    ) -> Result {
        for (half, register) in self
            .registers(first, 1 + usize::from(wide))?
            .iter_mut()
            .enumerate()
        {
            lanes(mask).for_each(|lane| register[lane] = (values[lane] >> (32 * half)) as u32);
        }
        Ok(())
    }

    /// gfx12's STATE_PRIV.
    pub(crate) fn private_state(&self) -> u32 {
        u32::from(self.scc) << 9 | u32::from(self.halt) << 14
    }

    pub(crate) fn status(&self) -> u32 {
        const TRAP_ENABLED_AND_VALID: u32 = 1 << 6 | 1 << 16;
        let (no_exec, no_vcc) = (self.pair(EXEC) == 0, self.pair(VCC) == 0);
        [
            (0, self.scc),
            (5, self.in_trap),
            (9, no_exec),
            (10, no_vcc),
            (13, self.halt),
        ]
        .into_iter()
        .fold(TRAP_ENABLED_AND_VALID, |status, (bit, on)| {
            status | u32::from(on) << bit
        })
    }
}

/// A wave, and everything that one instruction of it can reach.
pub(crate) struct Machine<'a> {
    pub(crate) wave: &'a mut Wave,
    pub(crate) lds: &'a mut [u8],
    pub(crate) dispatch: &'a Dispatch,
    pub(crate) memory: &'a mut dyn Memory<Fault = Trouble>,
    /// The address and first word of the current instruction, and its literal once fetched.
    pub(crate) current: (u64, u32, Option<u32>),
}

impl Machine<'_> {
    /// Runs one instruction, and says if the caller should hear of it at once.
    pub(crate) fn step(&mut self) -> Result<Option<Progress>> {
        let pc = self.wave.pc;
        let word = self.next_word()?;
        self.current = (pc, word, None);
        match self.run(word) {
            Err(Trouble::Exception(cause)) => {
                self.wave.trap_status |= cause;
                self.trap(0).map(|()| None)
            }
            result => result,
        }
    }

    fn run(&mut self, word: u32) -> Result<Option<Progress>> {
        let word = match self.dispatch.target.generation() {
            9 => word,
            _ => self.rdna(word)?,
        };
        match word >> 23 {
            0x17F => return self.control(word),
            0x000..=0x0FF => self.vector_short(word),
            0x100..=0x17E => self.scalar(word),
            0x180..=0x187 => self.scalar_memory(word),
            0x1A0..=0x1A6 => self.vector_long(word),
            0x1A7 => self.vector_packed(word),
            0x1B0..=0x1B7 => self.data_share(word),
            0x1B8..=0x1BF => self.flat(word),
            0x1C0..=0x1C7 => self.buffer(word),
            0x1F8.. => Err(Trouble::Exception(ILLEGAL_INSTRUCTION)),
            _ => Err(Trouble::Unknown),
        }?;
        Ok(None)
    }

    pub(crate) fn next_word(&mut self) -> Result<u32> {
        let word = self.memory.fetch(self.wave.pc)?;
        self.wave.pc = self.wave.pc.wrapping_add(4);
        Ok(word)
    }

    /// Does what the driver's first-level handler does (cwsr_trap_handler_gfx*.asm, from
    /// L_FETCH_2ND_TRAP). `id` is the operand of `s_trap`, or 0 for an exception.
    pub(crate) fn trap(&mut self, id: u32) -> Result {
        const DEBUGGER_ATTACHED: u32 = 1 << 23;
        let wave = &mut *self.wave;
        if wave.in_trap {
            return Err(Trouble::Violation("the trap handler itself trapped".into()));
        }
        let Some(handler) = self
            .dispatch
            .trap_handler
            .filter(|handler| handler.code != 0)
        else {
            wave.halt |= id == 0;
            return Ok(());
        };
        wave.in_trap = true;
        let (id_shift, status) = match self.dispatch.target {
            Target::Gfx12 => (60, wave.private_state()),
            _ => (48, wave.status()),
        };
        wave.set_pair(TTMP, self.current.0 | u64::from(id) << id_shift);
        wave.set_pair(TTMP + 2, handler.code);
        wave.set_scalar(TTMP + 12, status);
        wave.set_pair(TTMP + 14, handler.data);
        let flags = TTMP
            + if self.dispatch.target == Target::Gfx942 {
                13
            } else {
                11
            };
        wave.scalars[flags as usize] &= !DEBUGGER_ATTACHED;
        wave.pc = handler.code;
        Ok(())
    }

    /// An operand that is the same in every lane.
    pub(crate) fn uniform(&mut self, operand: u32, kind: Type) -> Result<u64> {
        const REALS: [f64; 9] = [
            0.5,
            -0.5,
            1.0,
            -1.0,
            2.0,
            -2.0,
            4.0,
            -4.0,
            f64::from_bits(0x3FC4_5F30_6DC9_C882),
        ];
        let value = match operand {
            0..=127 => self.wave.pair(operand),
            128..=192 => u64::from(operand - 128),
            193..=208 => (192 - i64::from(operand)) as u64,
            235 => LDS_APERTURE,
            236 => LDS_APERTURE + 0xFFFF_FFFF,
            237 => SCRATCH_APERTURE,
            238 => SCRATCH_APERTURE + 0xFFFF_FFFF,
            240..=248 if kind.is_wide() => REALS[operand as usize - 240].to_bits(),
            240..=248 if kind == Type::F16 => {
                nearest_half(REALS[operand as usize - 240]).to_bits().into()
            }
            240..=248 => (REALS[operand as usize - 240] as f32).to_bits().into(),
            251 => (self.wave.pair(VCC) == 0).into(),
            252 => (self.wave.pair(EXEC) == 0).into(),
            253 => self.wave.scc.into(),
            LITERAL => {
                let literal = self.current.2.map_or_else(|| self.next_word(), Ok)?;
                self.current.2 = Some(literal);
                match kind {
                    Type::F64 => u64::from(literal) << 32,
                    Type::I64 => signed(literal, 32) as u64,
                    _ => literal.into(),
                }
            }
            _ => return Err(Trouble::Unknown),
        };
        Ok(if kind.is_wide() {
            value
        } else {
            value & 0xFFFF_FFFF
        })
    }

    /// Any operand, lane by lane.
    pub(crate) fn read(&mut self, operand: u32, kind: Type) -> Result<[u64; LANES]> {
        let Some(first) = operand.checked_sub(V0) else {
            let value = self.uniform(operand, kind)?;
            let bit_each = || std::array::from_fn(|lane| value >> lane & 1);
            return Ok(if kind == Type::Flag {
                bit_each()
            } else {
                [value; LANES]
            });
        };
        Ok(
            match self
                .wave
                .registers(first, 1 + usize::from(kind.is_wide()))?
            {
                [low, high] => {
                    std::array::from_fn(|i| u64::from(low[i]) | u64::from(high[i]) << 32)
                }
                single => std::array::from_fn(|i| single[0][i].into()),
            },
        )
    }
}

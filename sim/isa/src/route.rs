//! The fixed patterns in which DPP and `ds_swizzle_b32` move values between lanes.

use crate::wave::{LANES, bits, flag};

/// DPP sees a wave as four rows of this many lanes.
const ROW: usize = 16;

/// Which lane each lane reads.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    /// Within each four lanes; two bits for each say which.
    Quad(u32),
    /// The lane so many further on in its stretch of `span` lanes, if there is one or it `wraps`.
    Shift { by: isize, span: usize, wraps: bool },
    /// Its own number, put through these masks in turn.
    Masks { and: usize, or: usize, xor: usize },
    /// The last lane of the stretch of this many lanes before its own.
    Carry(usize),
}

impl Route {
    /// From `dpp_ctrl`.
    pub(crate) fn dpp(control: u32) -> Option<Self> {
        let count = bits(control, 0, 4) as isize;
        let shift = |by, span, wraps| Self::Shift { by, span, wraps };
        let masks = |and, or, xor| Self::Masks { and, or, xor };
        Some(match control {
            0x000..=0x0FF => Self::Quad(control),
            0x101..=0x10F => shift(count, ROW, false), // row_shl
            0x111..=0x11F => shift(-count, ROW, false), // row_shr
            0x121..=0x12F => shift(-count, ROW, true), // row_ror
            0x130 | 0x134 => shift(1, LANES, flag(control, 2)), // wave_shl, wave_rol
            0x138 | 0x13C => shift(-1, LANES, flag(control, 2)), // wave_shr, wave_ror
            0x140 => masks(!0, 0, 15),                 // row_mirror
            0x141 => masks(!0, 0, 7),                  // row_half_mirror
            0x142 => Self::Carry(ROW),                 // row_bcast:15
            0x143 => Self::Carry(2 * ROW),             // row_bcast:31
            0x150..=0x15F => masks(!15, count as usize, 0), // row_newbcast
            _ => return None,
        })
    }

    /// From the offset of `ds_swizzle_b32`.
    pub(crate) fn swizzle(pattern: u32) -> Option<Self> {
        let [and, or, xor] = [0, 5, 10].map(|at| bits(pattern, at, 5) as usize);
        let and = and | 32;
        match pattern >> 14 {
            0 | 1 => Some(Self::Masks { and, or, xor }),
            2 => Some(Self::Quad(pattern)),
            _ => None,
        }
    }

    /// The lane that `lane` reads, if there is one and it is in `exec`.
    pub(crate) fn source(self, lane: usize, exec: u64) -> Option<usize> {
        let from = match self {
            Self::Quad(picks) => lane / 4 * 4 + bits(picks, 2 * (lane % 4) as u32, 2) as usize,
            Self::Shift { by, span, wraps } => {
                let place = (lane % span).wrapping_add_signed(by);
                (wraps || place < span).then_some(lane / span * span + place % span)?
            }
            Self::Masks { and, or, xor } => (lane & and | or) ^ xor,
            Self::Carry(span) => (lane / span * span).checked_sub(1)?,
        };
        (exec >> from & 1 == 1).then_some(from)
    }

    /// A lane with no source gets 0.
    pub(crate) fn apply(self, values: &[u64; LANES], exec: u64) -> [u64; LANES] {
        std::array::from_fn(|lane| self.source(lane, exec).map_or(0, |from| values[from]))
    }
}

//! A source of a vector instruction, with what its encoding does to the value on the way in.

use crate::operation::Type;
use crate::route::Route;
use crate::wave::{EXEC, LANES, Machine, Result, signed};

/// Some bytes of a register: the lowest bit, and how many bits.
#[derive(Clone, Copy)]
pub(crate) struct Part(pub(crate) u32, pub(crate) u32);

impl Part {
    pub(crate) fn selected(selector: u32) -> Option<Self> {
        match selector {
            0..=3 => Some(Self(8 * selector, 8)),
            4 | 5 => Some(Self(16 * (selector - 4), 16)),
            _ => None,
        }
    }

    pub(crate) fn half(high: bool) -> Self {
        Self(16 * u32::from(high), 16)
    }

    pub(crate) fn of(self, value: u64, extend: bool) -> u64 {
        let value = signed(value >> self.0, self.1) as u64;
        value
            & if extend {
                0xFFFF_FFFF
            } else {
                (1 << self.1) - 1
            }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Source {
    pub(crate) operand: u32,
    /// Takes the value from other lanes.
    pub(crate) route: Option<Route>,
    pub(crate) part: Option<Part>,
    pub(crate) extend: bool,
    pub(crate) absolute: bool,
    pub(crate) negate: bool,
}

impl From<u32> for Source {
    fn from(operand: u32) -> Self {
        Self {
            operand,
            ..Self::default()
        }
    }
}

impl Machine<'_> {
    pub(crate) fn source(&mut self, source: Source, kind: Type) -> Result<[u64; LANES]> {
        let mut values = self.read(source.operand, kind)?;
        if let Some(route) = source.route {
            values = route.apply(&values, self.wave.pair(EXEC));
        }
        if let Some(part) = source.part {
            values = values.map(|value| part.of(value, source.extend));
        }
        if source.absolute || source.negate {
            let sign = kind.sign_bit();
            let (clear, flip) = (
                u64::from(source.absolute) << sign,
                u64::from(source.negate) << sign,
            );
            values = values.map(|value| value & !clear ^ flip);
        }
        Ok(values)
    }
}

//! Turns a row of a table, written with ordinary Rust types, into a function on register bits.

use half::f16;

/// How an operand is read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    /// An integer of up to 32 bits.
    B32,
    F16,
    F32,
    B64,
    I64,
    F64,
    /// SCC for a scalar instruction; a lane's bit of a mask for a vector one.
    Flag,
}

impl Type {
    /// Whether it takes two registers.
    pub(crate) fn is_wide(self) -> bool {
        !matches!(self, Self::B32 | Self::F16 | Self::F32)
    }

    pub(crate) fn sign_bit(self) -> u32 {
        match self {
            Self::F16 => 15,
            Self::B32 | Self::F32 => 31,
            _ => 63,
        }
    }
}

/// An arithmetic instruction. It gives a value, a flag, or both.
#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(crate) sources: &'static [Type],
    pub(crate) result: Option<Type>,
    pub(crate) sets_flag: bool,
    pub(crate) apply: fn([u64; 3]) -> (u64, bool),
}

pub(crate) trait Operand {
    const TYPE: Type;
    fn decode(bits: u64) -> Self;
}

pub(crate) trait Outcome {
    const RESULT: Option<Type>;
    const SETS_FLAG: bool = false;
    fn encode(self) -> (u64, bool);
}

macro_rules! values {
    ($($rust:ty: $kind:ident, $unsigned:ty;)*) => {$(
        impl Operand for $rust {
            const TYPE: Type = Type::$kind;
            fn decode(bits: u64) -> Self {
                Self::from_ne_bytes((bits as $unsigned).to_ne_bytes())
            }
        }

        impl Outcome for $rust {
            const RESULT: Option<Type> = Some(Type::$kind);
            fn encode(self) -> (u64, bool) {
                (<$unsigned>::from_ne_bytes(self.to_ne_bytes()).into(), false)
            }
        }
    )*};
}

values! {
    u16: B32, u16; i16: B32, u16; f16: F16, u16;
    u32: B32, u32; i32: B32, u32; f32: F32, u32;
    u64: B64, u64; i64: I64, u64; f64: F64, u64;
}

impl Operand for bool {
    const TYPE: Type = Type::Flag;
    fn decode(bits: u64) -> Self {
        bits != 0
    }
}

impl Outcome for bool {
    const RESULT: Option<Type> = None;
    const SETS_FLAG: bool = true;
    fn encode(self) -> (u64, bool) {
        (0, self)
    }
}

impl<T: Outcome> Outcome for (T, bool) {
    const RESULT: Option<Type> = T::RESULT;
    const SETS_FLAG: bool = true;
    fn encode(self) -> (u64, bool) {
        (self.0.encode().0, self.1)
    }
}

/// The nearest half, ties to even. `f16::from_f64` alone may round twice.
pub(crate) fn nearest_half(value: f64) -> f16 {
    let exponent = (value.to_bits() >> 52 & 0x7FF) as i32 - 1023;
    let step = 2f64.powi(exponent.clamp(-14, 16) - 10);
    f16::from_f64((value / step).round_ties_even() * step)
}

/// Defines a function from opcode to [`Operation`], from rows `opcode mnemonic(sources) -> result = meaning;`.
macro_rules! table {
    ($(#[$doc:meta])* $table:ident: $($opcode:literal $name:ident($($source:ident: $kind:ty),*) -> $result:ty = $meaning:expr;)*) => {
        $(#[$doc])*
        pub(crate) fn $table(opcode: u32) -> Option<$crate::operation::Operation> {
            use $crate::operation::{Operand, Operation, Outcome};
            match opcode {
                $($opcode => Some(Operation {
                    sources: &[$(<$kind>::TYPE),*],
                    result: <$result>::RESULT,
                    sets_flag: <$result>::SETS_FLAG,
                    apply: |[$($source,)* ..]| {
                        $(let $source = <$kind>::decode($source);)*
                        <$result>::encode($meaning)
                    },
                }),)*
                _ => None,
            }
        }
    };
}
pub(crate) use table;

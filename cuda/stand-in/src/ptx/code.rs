//! A parsed kernel.

use std::ops::Range;

/// Where each of these state spaces starts among generic addresses.
pub(super) const SHARED: u64 = 1 << 60;
pub(super) const LOCAL: u64 = 2 << 60;
pub(super) const PARAMETERS: u64 = 3 << 60;

#[derive(Default)]
pub(crate) struct Kernel {
    pub(crate) name: String,
    pub(crate) parameters: Vec<Range<usize>>,
    pub(crate) max_threads: Option<u32>,
    pub(crate) shared_bytes: u32,
    pub(crate) local_bytes: u32,
    pub(super) registers: usize,
    pub(super) instructions: Vec<Instruction>,
}

/// A module's variable in device memory.
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) address: u64,
    pub(crate) bytes: usize,
}

pub(super) struct Instruction {
    /// It runs only if this is not zero.
    pub(super) guard: Operand,
    pub(super) operation: Operation,
    /// The types of its result and of its sources.
    pub(super) to: Type,
    pub(super) from: Type,
    pub(super) operands: Vec<Operand>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Type {
    pub(super) bits: u32,
    pub(super) signed: bool,
    pub(super) float: bool,
}

impl Type {
    /// The type with this name, such as `u32`.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (class, bits) = match name {
            "pred" => ("b", "1"),
            _ => name.split_at_checked(1)?,
        };
        let bits = bits.parse().ok().filter(|bits| (1..=64).contains(bits))?;
        "busf".contains(class).then_some(Self {
            bits,
            signed: class == "s",
            float: class == "f",
        })
    }

    pub(super) fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    /// The low bits of `value`, extended as this type's sign demands.
    pub(super) fn extend(self, value: u64) -> u64 {
        let unused = 64 - self.bits;
        match self.signed {
            true => ((value << unused) as i64 >> unused) as u64,
            false => value << unused >> unused,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Register(usize),
    /// A number, an address, or the index of a label's instruction.
    Constant(u64),
    Special(Special),
    Not(Box<Operand>),
    /// `[base + offset]`.
    Address(Box<Operand>, u64),
    /// `{a, b}`, or the two results `a|b`.
    List(Vec<Operand>),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Special {
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    Lane,
    DynamicShared,
    Nanoseconds,
}

/// A result from the sources' type and values.
pub(super) type Arithmetic = fn(Type, [u64; 3]) -> u64;

/// An access has the start of its state space among generic addresses.
pub(super) enum Operation {
    Compute(Arithmetic),
    /// A comparison, and the logic that joins its result with a third source.
    Combine(Arithmetic, Arithmetic),
    Move,
    /// Adds this to an address.
    Rebase(u64),
    Load(u64),
    Store(u64),
    Atomic(u64, Arithmetic),
    Branch,
    Barrier {
        waits: bool,
    },
    /// A barrier that tells each thread whether all voted yes.
    Vote,
    Warp(Exchange),
    Fence,
    Sleep,
    Nothing,
    Exit,
    Trap,
    /// Its text. It is an error only if it is reached.
    Unknown(String),
}

/// What the lanes of a warp meet for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exchange {
    Nothing,
    Ballot,
    Any,
    All,
    /// The lane to read from, given one's own and the instruction's operand.
    Shuffle(Direction),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Index,
    Up,
    Down,
    Butterfly,
}

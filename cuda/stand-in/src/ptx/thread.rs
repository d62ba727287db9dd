//! One thread of a block, and the memory that it sees.

use super::code::{
    Arithmetic, Exchange, Instruction, Kernel, LOCAL, Operand, Operation, PARAMETERS, SHARED,
    Special, Type,
};
use crate::memory::{self, Region};
use crate::status::{Result, Status, abort};
use std::sync::atomic::{self, AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;
use std::{array, slice};

/// How many instructions a thread runs before the next has a turn.
const TURN: usize = 2000;

/// Like the real one, this GPU's atomics are atomic among themselves but not against the host.
static ATOMICS: Mutex<()> = Mutex::new(());

/// What the threads of a block have in common.
pub(super) struct Block<'k> {
    pub(super) kernel: &'k Kernel,
    pub(super) index: [u32; 3],
    pub(super) grid: [u32; 3],
    pub(super) size: [u32; 3],
    pub(super) parameters: Vec<u8>,
    pub(super) shared: Vec<u8>,
    /// The regions that it has used, to save looking them up.
    pub(super) regions: Vec<Arc<Region>>,
}

/// Why a thread's turn ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Ready,
    /// It has just come to a barrier, which is for `count` threads or else for all.
    Arriving {
        barrier: usize,
        count: Option<usize>,
        waits: bool,
    },
    Waiting {
        barrier: usize,
    },
    /// It waits for these lanes of its warp.
    Meeting {
        exchange: Exchange,
        lanes: u32,
    },
    Exited,
}

pub(super) struct Thread {
    pub(super) state: State,
    /// Its say at the barrier where it waits, if that takes one.
    pub(super) vote: Option<bool>,
    /// Its place in the block, counted along x first.
    rank: u32,
    next: usize,
    registers: Vec<u64>,
    local: Vec<u8>,
}

impl Thread {
    pub(super) fn new(kernel: &Kernel, rank: u32) -> Self {
        Self {
            state: State::Ready,
            vote: None,
            rank,
            next: 0,
            registers: vec![0xCDCD_CDCD_CDCD_CDCD; kernel.registers],
            local: vec![0xCD; kernel.local_bytes as usize],
        }
    }

    /// The operands of the instruction that it ran last.
    pub(super) fn operands<'k>(&self, block: &Block<'k>) -> &'k [Operand] {
        &block.kernel.instructions[self.next - 1].operands
    }

    pub(super) fn take_turn(&mut self, block: &mut Block<'_>) -> Result {
        for _ in 0..TURN {
            let Some(instruction) = block.kernel.instructions.get(self.next) else {
                self.state = State::Exited;
                break;
            };
            self.next += 1;
            if self.get(block, &instruction.guard) & 1 != 0 {
                self.state = self.execute(block, instruction)?;
                if self.state != State::Ready || matches!(instruction.operation, Operation::Sleep) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn execute(&mut self, block: &mut Block<'_>, instruction: &Instruction) -> Result<State> {
        let Instruction {
            to, from, operands, ..
        } = instruction;
        let source = |index: usize| operands.get(index).map_or(0, |each| self.get(block, each));
        let apply = |compute: Arithmetic| {
            compute(
                *from,
                [from.extend(source(1)), from.extend(source(2)), source(3)],
            )
        };
        match instruction.operation {
            Operation::Compute(compute) => self.set(&operands[0], to.extend(apply(compute))),
            Operation::Combine(compare, logic) => {
                self.set(&operands[0], logic(*to, [apply(compare), source(3), 0]));
            }
            Operation::Move => self.copy(block, *to, &operands[0], &operands[1]),
            Operation::Rebase(by) => self.set(&operands[0], source(1).wrapping_add(by)),
            Operation::Load(space) => {
                let address = space.wrapping_add(source(1));
                for (element, offset) in
                    elements(&operands[0]).iter().zip((0..).step_by(to.bytes()))
                {
                    let value = self.word(block, address + offset, *to)?.load();
                    self.set(element, to.extend(value));
                }
            }
            Operation::Store(space) => {
                let address = space.wrapping_add(source(0));
                for (element, offset) in
                    elements(&operands[1]).iter().zip((0..).step_by(to.bytes()))
                {
                    let value = self.get(block, element);
                    self.word(block, address + offset, *to)?.store(value);
                }
            }
            Operation::Atomic(space, combine) => self.atomic(block, instruction, space, combine)?,
            Operation::Branch => self.next = source(0) as usize,
            Operation::Barrier { waits } => {
                let (barrier, count) = (source(0) as usize, source(1) as usize);
                let count = (count > 0).then_some(count);
                return Ok(State::Arriving {
                    barrier,
                    count,
                    waits,
                });
            }
            Operation::Vote => {
                let count = (operands.len() == 4).then(|| source(2) as usize);
                let (barrier, vote) = (source(1) as usize, source(operands.len() - 1) & 1 != 0);
                self.vote = Some(vote);
                return Ok(State::Arriving {
                    barrier,
                    count,
                    waits: true,
                });
            }
            Operation::Warp(exchange) => {
                let lanes = source(operands.len() - 1) as u32;
                return Ok(State::Meeting { exchange, lanes });
            }
            Operation::Fence => atomic::fence(SeqCst),
            Operation::Sleep | Operation::Nothing => {}
            Operation::Exit => return Ok(State::Exited),
            Operation::Trap => return Err(Status::LAUNCH_FAILED),
            Operation::Unknown(ref text) => abort(format!("`{text}` is not modelled")),
        }
        Ok(State::Ready)
    }

    /// A move, which packs or unpacks if one side is a list.
    fn copy(&mut self, block: &Block<'_>, kind: Type, to: &Operand, from: &Operand) {
        let part = |list: &[Operand]| Type {
            bits: kind.bits / list.len() as u32,
            ..kind
        };
        let (to, from, mut value) = (elements(to), elements(from), 0);
        for (index, element) in (0..).zip(from) {
            value |= part(from).extend(self.get(block, element)) << (index * part(from).bits);
        }
        for (index, element) in (0..).zip(to) {
            self.set(element, part(to).extend(value >> (index * part(to).bits)));
        }
    }

    /// `atom`, or `red`, which has no result before its address.
    fn atomic(
        &mut self,
        block: &mut Block<'_>,
        instruction: &Instruction,
        space: u64,
        combine: Arithmetic,
    ) -> Result {
        let (kind, operands) = (instruction.to, &instruction.operands);
        let (result, sources) =
            operands.split_at(!matches!(operands[0], Operand::Address(..)) as usize);
        let [address, b, c] =
            array::from_fn(|i| sources.get(i).map_or(0, |each| self.get(block, each)));
        let word = self.word(block, space.wrapping_add(address), kind)?;
        let _alone = ATOMICS.lock().unwrap();
        let old = kind.extend(word.load());
        word.store(combine(kind, [old, kind.extend(b), c]));
        result.iter().for_each(|result| self.set(result, old));
        Ok(())
    }

    pub(super) fn get(&self, block: &Block<'_>, operand: &Operand) -> u64 {
        match *operand {
            Operand::Register(index) => self.registers[index],
            Operand::Constant(value) => value,
            Operand::Not(ref inner) => self.get(block, inner) ^ 1,
            Operand::Address(ref base, offset) => self.get(block, base).wrapping_add(offset),
            Operand::List(_) => abort("a list stands where one value should"),
            Operand::Special(special) => u64::from(match special {
                Special::Thread(axis) => {
                    self.rank / block.size[..axis].iter().product::<u32>() % block.size[axis]
                }
                Special::Threads(axis) => block.size[axis],
                Special::Block(axis) => block.index[axis],
                Special::Blocks(axis) => block.grid[axis],
                Special::Lane => self.rank % 32,
                Special::DynamicShared => block.shared.len() as u32 - block.kernel.shared_bytes,
                Special::Nanoseconds => return UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64,
            }),
        }
    }

    pub(super) fn set(&mut self, operand: &Operand, value: u64) {
        match *operand {
            Operand::Register(index) => self.registers[index] = value,
            _ => abort(format!("{operand:?} cannot take a result")),
        }
    }

    /// The value of this type at a generic address.
    fn word(&mut self, block: &mut Block<'_>, address: u64, kind: Type) -> Result<Word> {
        let bytes = kind.bytes();
        Status::MISALIGNED_ADDRESS.unless(address.is_multiple_of(bytes as u64))?;
        let within = |space: &mut [u8], start: u64| {
            let rest = space.get_mut((address - start) as usize..)?;
            rest.get_mut(..bytes).map(<[u8]>::as_mut_ptr)
        };
        let pointer = match address {
            PARAMETERS.. => within(&mut block.parameters, PARAMETERS),
            LOCAL.. => within(&mut self.local, LOCAL),
            SHARED.. => within(&mut block.shared, SHARED),
            _ => (block
                .regions
                .iter()
                .find_map(|each| each.pointer(address, bytes)))
            .or_else(|| {
                block.regions.push(memory::find(address, bytes)?);
                block.regions.last()?.pointer(address, bytes)
            }),
        };
        let pointer = pointer.ok_or(Status::ILLEGAL_ADDRESS)?;
        Ok(Word { pointer, bytes })
    }
}

pub(super) fn elements(operand: &Operand) -> &[Operand] {
    match operand {
        Operand::List(elements) => elements,
        one => slice::from_ref(one),
    }
}

/// An aligned value that stays mapped during the instruction that found it.
struct Word {
    pointer: *mut u8,
    bytes: usize,
}

impl Word {
    fn load(&self) -> u64 {
        // SAFETY: it is mapped and aligned.
        unsafe {
            match self.bytes {
                1 => AtomicU8::from_ptr(self.pointer).load(SeqCst).into(),
                2 => AtomicU16::from_ptr(self.pointer.cast()).load(SeqCst).into(),
                4 => AtomicU32::from_ptr(self.pointer.cast()).load(SeqCst).into(),
                _ => AtomicU64::from_ptr(self.pointer.cast()).load(SeqCst),
            }
        }
    }

    fn store(&self, value: u64) {
        let order = atomic::Ordering::Release;
        // SAFETY: it is mapped and aligned.
        unsafe {
            match self.bytes {
                1 => AtomicU8::from_ptr(self.pointer).store(value as u8, order),
                2 => AtomicU16::from_ptr(self.pointer.cast()).store(value as u16, order),
                4 => AtomicU32::from_ptr(self.pointer.cast()).store(value as u32, order),
                _ => AtomicU64::from_ptr(self.pointer.cast()).store(value, order),
            }
        }
    }
}

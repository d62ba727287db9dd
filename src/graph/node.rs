//! One recorded step: its launch, its arguments, and the memory that those name.

use super::planner::{Footprint, Touch};
use super::transfer::Transfer;
use crate::error::{Error, LaunchProblem, Result};
use crate::kinds::Parameter;
use crate::launch::{Arguments, HeldResources, Hold, Kernel, Launch, Part, Value, for_each};
use crate::runtime::{AgentId, ResourceId};
use aql_packets::{Header, KernelDispatch, PacketType, Scope};
use aql_queue::Access;
use std::ops::Range;

/// Where the memory of a process and of its GPUs lies. Counts and sizes are seldom this large, and
/// the bits of a floating-point number seldom this small.
const ADDRESSES: Range<u64> = 1 << 32..1 << 48;

pub(super) struct Node {
    pub(super) kernel: Kernel,
    pub(super) launch: Launch,
    /// Checked, and without a header or arguments.
    packet: KernelDispatch,
    /// The argument block, less what depends on its place.
    pub(super) block: Box<[u8]>,
    pub(super) arguments: Vec<NodeArgument>,
    /// Whether the user has said that it touches only the buffers among its arguments.
    pub(super) is_declared: bool,
    pub(super) transfer: Option<Transfer>,
}

pub(super) struct NodeArgument {
    fills: Fills,
    pub(super) buffer: Option<BufferRange>,
}

/// The part of the argument block that an argument is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fills {
    Parameter(usize),
    All,
    Nothing,
}

#[derive(Clone)]
pub(super) struct BufferRange {
    pub(super) id: ResourceId,
    hold: Hold,
    pub(super) touch: Touch,
    /// A range of the same buffer, around `touch`, for which the plan's order is known to hold.
    pub(super) planned: Range<u64>,
    /// Whether it is the host's or a peer's memory.
    pub(super) is_remote: bool,
    pub(super) is_constant: bool,
}

/// Why a step is ordered against every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Alone {
    Cooperative,
    Globals,
    BareAddress { parameter: usize },
}

impl BufferRange {
    /// The range that `part` names, if any, which `held` then holds.
    fn hold(part: Part<'_>, agent: AgentId, held: &mut HeldResources) -> Option<Self> {
        let ((handle, access), [start, end]) = (part.touches?, part.bounds);
        Some(Self {
            id: handle.id(),
            hold: held.hold(handle, access),
            touch: Touch {
                addresses: start..end,
                access,
            },
            planned: start..end,
            is_remote: handle.memory().host().is_some() || handle.agent().id() != agent,
            is_constant: false,
        })
    }

    /// Whether an order that holds for this range holds for `other` too.
    fn covers(&self, other: &Self) -> bool {
        let Range { start, end } = other.touch.addresses;
        (self.id == other.id && self.planned.start <= start && end <= self.planned.end)
            && (self.touch.access == Access::Write || other.touch.access == Access::Read)
    }
}

impl Node {
    /// Checks a launch, and has `held` hold all that it uses.
    pub(super) fn new(
        agent: AgentId,
        kernel: &Kernel,
        launch: Launch,
        arguments: &impl Arguments,
        held: &mut HeldResources,
    ) -> Result<Self> {
        let packet = kernel.check(agent, launch, arguments)?;
        let mut block = vec![0; kernel.argument_size()].into_boxed_slice();
        kernel.write_parameters(&mut block, arguments);
        kernel.write_hidden(&mut block, launch);
        held.hold(kernel.code(), Access::Read);
        let (mut recorded, mut parameters) = (Vec::new(), 0);
        for_each(arguments, |part| {
            let fills = match part.value {
                Value::Bytes(_) | Value::Address(_) => Fills::Parameter(parameters),
                Value::Packed(_) => Fills::All,
                Value::Nothing => Fills::Nothing,
            };
            parameters += usize::from(matches!(fills, Fills::Parameter(_)));
            let buffer = BufferRange::hold(part, agent, held);
            recorded.push(NodeArgument { fills, buffer });
        });
        Ok(Self {
            kernel: kernel.clone(),
            launch,
            packet,
            block,
            arguments: recorded,
            is_declared: false,
            transfer: None,
        })
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &BufferRange> {
        self.arguments.iter().filter_map(|it| it.buffer.as_ref())
    }

    pub(super) fn footprint(&self) -> Footprint {
        let touch = |argument: &NodeArgument| match &argument.buffer {
            Some(buffer) => buffer.touch.clone(),
            None => Touch {
                addresses: 0..0,
                access: Access::Read,
            },
        };
        Footprint {
            touches: self.arguments.iter().map(touch).collect(),
            is_alone: self.alone().is_some(),
        }
    }

    pub(super) fn alone(&self) -> Option<Alone> {
        // Two cooperative launches that overlap may each get a part of the GPU, and wait for ever.
        (self.unknown_reach()).or(self.launch.cooperative.then_some(Alone::Cooperative))
    }

    /// Why it may touch memory that its arguments do not declare.
    fn unknown_reach(&self) -> Option<Alone> {
        if self.is_declared {
            return None;
        } else if self.kernel.may_use_globals() {
            return Some(Alone::Globals);
        }
        let is_bare = |&parameter: &usize| self.has_bare_address(parameter);
        let mut values = self.arguments.iter().flat_map(|it| match it.fills {
            Fills::Parameter(parameter) if it.buffer.is_none() => parameter..parameter + 1,
            Fills::All => 0..self.kernel.parameters().len(),
            _ => 0..0,
        });
        let parameter = values.find(is_bare)?;
        Some(Alone::BareAddress { parameter })
    }

    /// Whether a word of `parameter` looks like an address, and lies in no indirect range.
    fn has_bare_address(&self, parameter: usize) -> bool {
        let indirect = self
            .arguments
            .iter()
            .filter(|it| it.fills == Fills::Nothing);
        let ranges = indirect.filter_map(|it| Some(&it.buffer.as_ref()?.touch.addresses));
        let is_declared = |word| ranges.clone().any(|range| range.contains(&word));
        let (words, _) = self.block[self.bytes_of(parameter)].as_chunks();
        let mut words = words.iter().copied().map(u64::from_le_bytes);
        words.any(|word| ADDRESSES.contains(&word) && !is_declared(word))
    }

    fn bytes_of(&self, parameter: usize) -> Range<usize> {
        let Parameter { offset, size, .. } = self.kernel.parameters()[parameter];
        offset as usize..(offset + size) as usize
    }

    /// Whether each run needs its own copy of the arguments.
    pub(super) fn depends_on_place(&self) -> bool {
        self.kernel.depends_on_place(self.launch.cooperative)
    }

    /// Its packet, less the arguments. The queue widens the fences at the two ends of a plan.
    pub(super) fn packet(&self, begins_phase: bool) -> KernelDispatch {
        let is_local = self.unknown_reach().is_none() && !self.buffers().any(|it| it.is_remote);
        let scope = if is_local {
            Scope::Agent
        } else {
            Scope::System
        };
        let header = Header::new(PacketType::KernelDispatch).with_barrier(begins_phase);
        let header = header.with_acquire(scope).with_release(scope);
        KernelDispatch {
            header: self.kernel.seeing_arguments(header),
            ..self.packet
        }
    }

    pub(super) fn set_launch(&mut self, launch: Launch) -> Result<()> {
        if self.transfer.is_some() {
            return Err(Error::Invalid(
                "a copy or a fill has no grid or group memory",
            ));
        }
        (self.packet, self.launch) = (self.kernel.check_launch(launch)?, launch);
        self.kernel.write_hidden(&mut self.block, launch);
        Ok(())
    }

    /// Replaces an argument, and says whether any order that held for the old buffers surely holds
    /// for the new. After an error nothing has changed.
    pub(super) fn set_argument(
        &mut self,
        index: usize,
        part: Part<'_>,
        held: &mut HeldResources,
    ) -> Result<bool> {
        let agent = self.kernel.code().agent().id();
        if (part.touches).is_some_and(|(buffer, _)| !buffer.reachable_from(agent)) {
            let index = index as u32;
            return Err(self.kernel.refuse(LaunchProblem::ForeignBuffer { index }));
        }
        self.write_argument(index, part.value)?;
        let mut new = BufferRange::hold(part, agent, held);
        let covering = (new.as_ref()).and_then(|new| self.buffers().find(|old| old.covers(new)));
        let covering = covering.map(|old| (old.planned.clone(), old.is_constant));
        if let Some(old) = self.arguments[index].buffer.take() {
            held.release(old.hold);
        }
        let keeps_order = match (&mut new, covering) {
            (Some(new), Some(old)) => {
                (new.planned, new.is_constant) = old;
                true
            }
            (Some(new), None) => {
                new.is_constant = new.touch.access == Access::Read;
                !held.is_contended(new.id)
            }
            (None, _) => true,
        };
        self.arguments[index].buffer = new;
        Ok(keeps_order)
    }

    fn write_argument(&mut self, index: usize, value: Value<'_>) -> Result<()> {
        let (start, end, len) = (index, index.saturating_add(1), self.arguments.len());
        let old = (self.arguments.get(index)).ok_or(Error::OutOfRange { start, end, len })?;
        let address;
        let (place, bytes) = match (old.fills, value) {
            (Fills::Nothing, Value::Nothing) => return Ok(()),
            (Fills::All, Value::Packed(bytes)) => {
                (self.kernel.check_packed(bytes, &mut 0)).map_err(|it| self.kernel.refuse(it))?;
                let size = self.kernel.packed_size();
                (0..size, &bytes[..size])
            }
            (Fills::Parameter(parameter), Value::Bytes(bytes)) => (self.bytes_of(parameter), bytes),
            (Fills::Parameter(parameter), Value::Address(pointer)) => {
                address = pointer.get().to_le_bytes();
                (self.bytes_of(parameter), &address[..])
            }
            _ => {
                return Err(Error::Invalid(
                    "an `Indirect` or `Packed` argument and any other cannot replace one another",
                ));
            }
        };
        if place.len() != bytes.len() {
            return Err(self.kernel.refuse(LaunchProblem::ArgumentSize {
                index: index as u32,
                expected: place.len() as u32,
                given: bytes.len(),
            }));
        }
        self.block[place].copy_from_slice(bytes);
        Ok(())
    }
}

//! Copies and fills in a graph. They are kernels, so they stay on the graph's queue, and within the
//! device they reach the memory's full speed, which a copy engine does not.

use super::node::Node;
use super::record::Graph;
use crate::error::{Error, Result};
use crate::launch::{Arguments, Grid, Kernel, Part, Step, Value};
use crate::memory::{Slice, SliceMut};
use crate::program::Program;
use aql_cpu::{Global, Workgroup};
use aql_queue::Access;
use bytemuck::Pod;
use std::ops::Range;
use std::{array, ptr};

/// As in kernels/transfer.c, which is the source of the two compiled forms.
const WORKGROUP: usize = 256;
/// What a workgroup moves at a time.
const CHUNK: usize = 16 * WORKGROUP;
const MOST_WORKGROUPS: usize = 1 << 20;

/// What a step does, if it is not the user's kernel.
#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Copy,
    Fill { element_size: usize },
}

pub(super) struct Transfers {
    copy: Kernel,
    fill: Kernel,
}

impl Graph {
    /// Records a copy of `from` to `to`, which must be as long. They are its arguments 1 and 0.
    ///
    /// A graph's first copy or fill loads the kernels that do them.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the lengths differ or the ranges overlap, and those of
    /// [`launch`](Self::launch) and [`Agent::load`](crate::Agent::load).
    pub fn copy<'a, T: Pod>(
        &mut self,
        to: impl Into<SliceMut<'a, T>>,
        from: impl Into<Slice<'a, T>>,
    ) -> Result<Step> {
        let (to, from) = (to.into(), from.into());
        let bytes = to.len() * size_of::<T>();
        check_copy(addresses(to.0), addresses(from))?;
        let arguments = (to, from, bytes as u64, workgroups(bytes) as u32);
        self.transfer(Transfer::Copy, bytes, arguments)
    }

    /// Records the setting of every element of `to` to `value`, which has 1, 2 or 4 bytes. They are its
    /// arguments 0 and 1. It fails as [`copy`](Self::copy) does.
    pub fn fill<'a, T: Pod>(&mut self, to: impl Into<SliceMut<'a, T>>, value: T) -> Result<Step> {
        let element_size = const {
            assert!(
                matches!(size_of::<T>(), 1 | 2 | 4),
                "a fill repeats 1, 2 or 4 bytes"
            );
            size_of::<T>()
        };
        let (to, pattern) = (to.into(), pattern(bytemuck::bytes_of(&value)));
        let bytes = to.len() * element_size;
        let arguments = (to, pattern, bytes as u64, workgroups(bytes) as u32);
        self.transfer(Transfer::Fill { element_size }, bytes, arguments)
    }

    fn transfer(
        &mut self,
        kind: Transfer,
        bytes: usize,
        arguments: impl Arguments,
    ) -> Result<Step> {
        let kernels = match &self.transfers {
            Some(kernels) => kernels,
            None => {
                let module = self.agent.load(&program())?;
                let (copy, fill) = (module.kernel("copy")?, module.kernel("fill")?);
                self.transfers.insert(Transfers { copy, fill })
            }
        };
        let kernel = match kind {
            Transfer::Copy => kernels.copy.clone(),
            Transfer::Fill { .. } => kernels.fill.clone(),
        };
        let step = self.launch(
            &kernel,
            Grid::blocks(workgroups(bytes), WORKGROUP),
            arguments,
        )?;
        let index = self.index(step)?;
        (self.nodes[index].transfer, self.nodes[index].is_declared) = (Some(kind), true);
        Ok(step)
    }
}

impl Transfer {
    /// Checks that `part` can replace an argument of `node`, and gives it as the kernel takes it.
    pub(super) fn argument<'a>(
        self,
        node: &Node,
        index: usize,
        part: Part<'a>,
        new_pattern: &'a mut [u8; 4],
    ) -> Result<Part<'a>> {
        let old = |index: usize| {
            node.buffers()
                .nth(index)
                .map(|it| it.touch.addresses.clone())
        };
        let (new, access) = (part.bounds[0]..part.bounds[1], part.touches.map(|it| it.1));
        match (self, index, access, part.value, old(0), old(1)) {
            (Self::Copy, 0, Some(Access::Write), _, _, Some(from)) => check_copy(new, from)?,
            (Self::Copy, 1, Some(_), _, Some(to), _) => check_copy(to, new)?,
            (Self::Fill { .. }, 0, Some(Access::Write), _, Some(to), _)
                if length(&to) == length(&new) => {}
            (Self::Fill { element_size }, 1, _, Value::Bytes(value), ..)
                if value.len() == element_size =>
            {
                *new_pattern = pattern(value);
                let value = Value::Bytes(new_pattern);
                return Ok(Part { value, ..part });
            }
            _ => {
                return Err(Error::Invalid(
                    "argument 0 of a copy or a fill is a writable range as long as before; argument 1 \
                     is a copy's source, or a fill's value of the same size as before",
                ));
            }
        }
        Ok(part)
    }
}

fn addresses<T: Pod>(slice: Slice<'_, T>) -> Range<u64> {
    let start = slice.address().get();
    start..start + (slice.len() * size_of::<T>()) as u64
}

fn length(addresses: &Range<u64>) -> u64 {
    addresses.end - addresses.start
}

fn check_copy(to: Range<u64>, from: Range<u64>) -> Result<()> {
    if length(&to) != length(&from) {
        Err(Error::Invalid(
            "a copy's source and destination differ in length",
        ))
    } else if to.start < from.end && from.start < to.end {
        Err(Error::Invalid("a copy's source and destination overlap"))
    } else {
        Ok(())
    }
}

/// The first four bytes of a fill with `value`.
fn pattern(value: &[u8]) -> [u8; 4] {
    array::from_fn(|byte| value[byte % value.len()])
}

fn workgroups(bytes: usize) -> usize {
    bytes.div_ceil(CHUNK).clamp(1, MOST_WORKGROUPS)
}

fn program() -> Program<'static> {
    let compiled = Program::new().amdgpu(include_bytes!("transfer.bundle"));
    let compiled = compiled.ptx(include_str!("transfer.ptx"));
    compiled.cpu("copy", copy).cpu("fill", fill)
}

/// The parts of `bytes` that `group` moves.
fn chunks(group: &Workgroup, bytes: u64, workgroups: u32) -> impl Iterator<Item = Range<usize>> {
    let (bytes, stride) = (bytes as usize, workgroups as usize * CHUNK);
    let starts = (group.id(0) * CHUNK..bytes).step_by(stride);
    starts.map(move |start| start..bytes.min(start + CHUNK))
}

fn copy(group: &Workgroup, to: Global<u8>, from: Global<u8>, bytes: u64, workgroups: u32) {
    for chunk in chunks(group, bytes, workgroups) {
        let [to, from] = [to, from].map(|range| range.as_ptr().wrapping_add(chunk.start));
        // SAFETY: the step was recorded with two separate ranges of this many bytes.
        unsafe { ptr::copy_nonoverlapping(from, to, chunk.len()) };
    }
}

fn fill(group: &Workgroup, mut to: Global<u8>, pattern: [u8; 4], bytes: u64, workgroups: u32) {
    for chunk in chunks(group, bytes, workgroups) {
        // SAFETY: the step was recorded with a range of this many bytes, and each chunk is one group's.
        let (words, rest) = unsafe { to.slice_mut(chunk) }.as_chunks_mut();
        words.fill(pattern);
        rest.copy_from_slice(&pattern[..rest.len()]);
    }
}

//! One step of a graph, as a node of the driver's.

use crate::driver::KernelNode;
use crate::kernel::{Kernel, StepForm};
use crate::ptx::prologue::GridParameter;
use crate::ptx::step::{LINE, Order, PREFETCHES, StepParameter};
use crate::shape::{self, LARGEST_GRID, items};
use aql_packets::{DeviceAddress, KernelDispatch};
use std::cmp::Reverse;
use std::ops::Range;
use std::ptr;

/// Many steps prefetch at a time. Larger constant ranges would get in the way of the running one.
const LARGEST_CONSTANT: u64 = 4 << 20;
/// A large range that the graph writes is mostly there already. A small one is cheap to ask for, and may
/// be from the run before, as a model's cache of keys is.
const LARGEST_VARIABLE: u64 = 512 << 10;
/// A step that is given more for each work-item, as a look-up in a table is, will read only a part.
const MOST_FOR_EACH_ITEM: u64 = 1024;

/// One launch of a graph.
#[derive(Clone, Debug)]
pub struct Step {
    /// If it lacks the barrier bit, it may overlap the steps back to the last that has it.
    dispatch: KernelDispatch,
    arguments: Box<[u8]>,
    prefetches: [Range<u64>; PREFETCHES],
}

impl Step {
    /// A launch that reads `reads`, each of which says whether the graph leaves it as it is.
    pub fn new(
        dispatch: KernelDispatch,
        arguments: &[u8],
        reads: impl Iterator<Item = (Range<u64>, bool)>,
    ) -> Self {
        let most = items(&dispatch).saturating_mul(MOST_FOR_EACH_ITEM);
        let worthwhile = reads.filter(|(range, is_constant)| {
            let largest = if *is_constant {
                LARGEST_CONSTANT
            } else {
                LARGEST_VARIABLE
            };
            range.end - range.start <= largest.min(most)
        });
        let mut ranges: Vec<_> = worthwhile.map(|(range, _)| range).collect();
        ranges.sort_by_key(|range| Reverse(range.end - range.start));
        Self {
            dispatch,
            arguments: arguments.into(),
            prefetches: std::array::from_fn(|nth| ranges.get(nth).cloned().unwrap_or_default()),
        }
    }

    pub(crate) fn dispatch(&self) -> &KernelDispatch {
        &self.dispatch
    }
}

/// A step with its place in the chain.
#[derive(Debug)]
pub(super) struct Link {
    pub(super) kernel: Kernel,
    pub(super) step: Step,
    /// `None` for a kernel that runs as it was loaded.
    pub(super) order: Option<Order>,
}

impl Link {
    /// Puts a step after `previous`, which may have to open a gate for it.
    pub(super) fn after(previous: Option<&mut Self>, kernel: Kernel, step: Step) -> Self {
        let dispatch = &step.dispatch;
        let form = step_form(&kernel).filter(|_| !shape::is_cooperative(dispatch));
        let may_overlap = !dispatch.header.barrier() && shape::attributes(dispatch).count() == 0;
        let previous = previous.and_then(|link| link.order.as_mut());
        let order = form.map(|form| Order::after(previous, may_overlap && form.can_be_free));
        Self {
            kernel,
            step,
            order,
        }
    }

    pub(super) fn is_free(&self) -> bool {
        self.order == Some(Order::Free)
    }

    /// Whether it may be launched before `previous` has ended.
    pub(super) fn waits_for(&self, previous: &Self) -> bool {
        let is_cooperative = |link: &Self| shape::is_cooperative(&link.step.dispatch);
        self.kernel.0.waits && !is_cooperative(self) && !is_cooperative(previous)
    }

    /// Calls `then` with its node, which writes its times to `times` unless that is null.
    pub(super) fn with_node<T>(
        &self,
        gate: DeviceAddress,
        times: DeviceAddress,
        then: impl FnOnce(&KernelNode) -> T,
    ) -> T {
        let (kernel, dispatch) = (&self.kernel, &self.step.dispatch);
        let (grid, mut blocks) = (GridParameter::of(dispatch), shape::blocks(dispatch));
        let step = self.order.map(|order| self.parameter(order, gate, times));
        if self.is_free() {
            let with_room = (0..3).filter(|&axis| blocks[axis] < LARGEST_GRID[axis]);
            // The fewest blocks that make the grid longer.
            blocks[with_room
                .max_by_key(|&axis| (blocks[axis], Reverse(axis)))
                .unwrap_or(0)] += 1;
        }
        let own = kernel.pointers(self.step.arguments.as_ptr(), &grid);
        let added = step
            .as_ref()
            .map(|step| ptr::from_ref(step).cast_mut().cast());
        let mut pointers: Vec<_> = own.chain(added).collect();
        let form = step_form(kernel).filter(|_| step.is_some());
        then(&KernelNode {
            function: form.map_or(kernel.0.handle, |form| form.function.handle),
            grid: blocks,
            block: dispatch.workgroup.map(u32::from),
            shared: dispatch.group_size.saturating_sub(kernel.group_size()),
            parameters: pointers.as_mut_ptr(),
            extra: ptr::null_mut(),
        })
    }

    fn parameter(&self, order: Order, gate: DeviceAddress, times: DeviceAddress) -> StepParameter {
        let Step {
            dispatch,
            prefetches,
            ..
        } = &self.step;
        let prefetch_bytes = prefetches
            .clone()
            .map(|range| (range.end - range.start) as u32);
        let has_more = order != Order::Alone || !times.is_null() || prefetch_bytes[0] != 0;
        StepParameter {
            blocks: shape::blocks(dispatch),
            order,
            has_more: has_more.into(),
            stride: items(dispatch).saturating_mul(LINE.into()).min(1 << 30) as u32,
            times: times.get(),
            gate: gate.get(),
            prefetch_addresses: prefetches.clone().map(|range| range.start),
            prefetch_bytes,
        }
    }
}

fn step_form(kernel: &Kernel) -> Option<&StepForm> {
    kernel.0.step_form.get()?.as_deref()
}

//! The driver's graph of a chain of steps.

use super::step::Link;
use crate::clock::Clock;
use crate::context::{Context, Current};
use crate::driver::{EdgeData, Handle, KernelNode, output};
use crate::error::Error;
use crate::memory::{DeviceMemory, Heap};
use crate::ptx::step::{LINE, gate_numbers};
use crate::shape;
use aql_packets::DeviceAddress;
use std::ptr;
use std::sync::Arc;

/// What each step of a timed chain writes: when it started, and when its spare blocks ended. One more
/// follows the last step's.
pub(super) type Times = [u64; 2];

/// Keep it until its runs have finished. Dropping it waits no more than freeing memory does.
#[derive(Debug)]
pub(super) struct Chain {
    context: Arc<Context>,
    /// Kept because its nodes name those of `executable`.
    graph: Handle,
    pub(super) executable: Handle,
    /// One for each step, with its gate.
    nodes: Vec<(Handle, DeviceAddress)>,
    last: Option<Handle>,
    /// A line for each phase that has free steps, if any has.
    _gates: Option<DeviceMemory>,
}

impl Chain {
    /// A chain of `links`, which writes their [`Times`] if it is given a clock and room for them.
    pub(super) fn new(
        context: &Arc<Context>,
        heap: &Arc<Heap>,
        links: &[Link],
        timing: Option<(&Clock, DeviceAddress)>,
    ) -> Result<Self, Error> {
        let driver = &context.enter()?;
        let numbers = gate_numbers(links.iter().map(|link| link.order));
        let allocate = |last| heap.device_memory((last + 1) * LINE as usize);
        let gates = numbers.iter().flatten().max().map(allocate).transpose()?;
        let first_gate = gates.as_ref().map(DeviceMemory::address);
        let mut chain = Self {
            context: context.clone(),
            _gates: gates,
            // SAFETY: the pointer is to a local.
            graph: output(|graph| unsafe { driver.cuGraphCreate(graph, 0) })?,
            executable: Handle::default(),
            nodes: Vec::with_capacity(links.len()),
            last: None,
        };
        let times = |position: usize| {
            let offset = (position * size_of::<Times>()) as u64;
            timing.map_or(DeviceAddress::NULL, |(_, times)| times.offset(offset))
        };
        let stamp = |chain: &mut Self, position| match timing {
            Some((clock, _)) => clock.with_node(times(position), |node| {
                chain.append(driver, node, false).map(drop)
            }),
            None => Ok(()),
        };
        for (position, link) in links.iter().enumerate() {
            if link.order.is_none() {
                stamp(&mut chain, position)?;
            }
            let is_early = position > 0 && link.waits_for(&links[position - 1]);
            let gate = first_gate
                .zip(numbers[position])
                .map_or(DeviceAddress::NULL, |(first, nth)| {
                    first.offset(nth as u64 * u64::from(LINE))
                });
            let append = |node: &_| chain.append(driver, node, is_early);
            let node = link.with_node(gate, times(position), append)?;
            for attribute in shape::attributes(link.step.dispatch()) {
                // SAFETY: the node is live, and the value is of the attribute's kind.
                unsafe {
                    driver.cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value)
                }?;
            }
            chain.nodes.push((node, gate));
        }
        stamp(&mut chain, links.len())?;
        // SAFETY: the graph is live, and the pointer is to a field.
        unsafe { driver.cuGraphInstantiateWithFlags(&mut chain.executable, chain.graph, 0) }?;
        Ok(chain)
    }

    /// Adds a node after the last. If it `is_early`, it starts once that has triggered.
    fn append(
        &mut self,
        driver: &Current<'_>,
        node: &KernelNode,
        is_early: bool,
    ) -> Result<Handle, Error> {
        let edge = if is_early {
            EdgeData::PROGRAMMATIC
        } else {
            EdgeData::default()
        };
        // SAFETY: the handles are live, and the node has a pointer to each of its kernel's parameters.
        unsafe {
            let add = |added| driver.cuGraphAddKernelNode(added, self.graph, ptr::null(), 0, node);
            let added = output(add)?;
            if let Some(last) = self.last.replace(added) {
                driver.cuGraphAddDependencies_v2(self.graph, &last, &added, &edge, 1)?;
            }
            Ok(added)
        }
    }

    /// Has the launches of an untimed chain take `link` from now on. Earlier ones keep what they had.
    pub(super) fn update(
        &self,
        driver: &Current<'_>,
        position: usize,
        link: &Link,
    ) -> Result<(), Error> {
        let (handle, gate) = self.nodes[position];
        // SAFETY: as in `append`.
        link.with_node(gate, DeviceAddress::NULL, |node| unsafe {
            driver.cuGraphExecKernelNodeSetParams(self.executable, handle, node)
        })
    }
}

/// When each of `links` started, and when it and all before it had ended.
pub(super) fn spans(links: &[Link], times: &[Times]) -> Vec<[u64; 2]> {
    let span = |position: usize| {
        let is_next_free = links.get(position + 1).is_some_and(Link::is_free);
        let (start, end) = (
            times[position][0],
            times[position + 1][usize::from(is_next_free)],
        );
        [start, end.max(start)]
    };
    (0..links.len()).map(span).collect()
}

impl Drop for Chain {
    fn drop(&mut self) {
        let Ok(driver) = self.context.enter() else {
            return;
        };
        // SAFETY: neither is used again.
        unsafe {
            if self.executable != Handle::default() {
                let _ = driver.cuGraphExecDestroy(self.executable);
            }
            let _ = driver.cuGraphDestroy(self.graph);
        }
    }
}

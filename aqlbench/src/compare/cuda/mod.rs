//! The rows that only an NVIDIA GPU has: CUDA's, and ours that exist to be set beside them.

mod native;
mod peers;

use anyhow::{Result, ensure};
use aql::{Agent, Grid, Module, Wait};

use self::peers::Peers;
use super::Field;
use super::burst::Board;
use super::contender::{Contender, fill_turn, timed};
use crate::options::Global;

/// 1 GiB of each vector.
const ADD_ITEMS: usize = 1 << 28;
/// Too many for a queue's own block, so the launch goes to the workers.
const WIDE_ITEMS: usize = 1 << 15;
const ADD_WORKGROUP: usize = 256;
const ADDEND: f32 = Board::ADDEND;

pub(super) fn enter(field: &mut Field, agent: &Agent, global: &Global) -> Result<()> {
    let (module, peers) = (agent.load(&aql_kernels::program())?, Peers::new(agent)?);
    if field.wants("roundtrip/") {
        field.enter([
            changing(agent, &module, global)?,
            add("roundtrip/aql-add-device", 1, agent, &module, global)?,
            add("roundtrip/aql-add-wide", WIDE_ITEMS, agent, &module, global)?,
        ]);
        field.enter(peers.round_trips()?);
    }
    if field.wants("stream/cuda") {
        field.enter(peers.streams()?);
    }
    if field.wants("chain/cuda") {
        field.enter(peers.chains()?);
    }
    // A small card may not have the 6 GiB.
    let bandwidth = field.try_peer("bandwidth/", || {
        let ours = add("bandwidth/aql", ADD_ITEMS, agent, &module, global)?;
        Ok([ours, peers.add("bandwidth/cuda", ADD_ITEMS)?])
    });
    field.enter(bandwidth.into_iter().flatten());
    Ok(())
}

/// Round trips whose grid differs from the last, which the processor then cannot have prepared for.
fn changing<'a>(agent: &Agent, module: &Module, global: &Global) -> Result<Contender<'a>> {
    let mut queue = global
        .queue(agent)
        .wait(Wait::Spin)
        .wait_when_full(true)
        .build()?;
    let (empty, mut items) = (module.kernel("empty")?, 1);
    let mut round_trip = move || {
        items = 3 - items;
        // SAFETY: the kernel does nothing.
        Ok(unsafe { queue.launch(&empty, Grid::linear(items, items), ()) }?.wait()?)
    };
    Ok(Contender::ours("roundtrip/aql-changing", move |times| {
        fill_turn(times, 1, || timed(&mut round_trip))
    }))
}

/// Round trips of a vector add in device memory.
fn add<'a>(
    name: &str,
    items: usize,
    agent: &Agent,
    module: &Module,
    global: &Global,
) -> Result<Contender<'a>> {
    let mut queue = global
        .queue(agent)
        .wait(Wait::Spin)
        .wait_when_full(true)
        .build()?;
    let (fill, add) = (module.kernel("fill")?, module.kernel("vector_add")?);
    let (grid, count) = (Grid::linear(items, items.min(ADD_WORKGROUP)), items as u32);
    let mut vector = |value: f32| {
        let mut buffer = agent.buffer::<f32>(items)?;
        // SAFETY: the buffer has `count` elements.
        unsafe { queue.launch(&fill, grid, (&mut buffer, value, count)) }?
            .wait()
            .map(|()| buffer)
    };
    let (a, b, mut sum) = (vector(ADDEND)?, vector(ADDEND)?, vector(0.0)?);
    Ok(Contender::ours(name, move |times| {
        // SAFETY: each buffer has `count` elements.
        let mut launch = || unsafe { queue.launch(&add, grid, (&a, &b, &mut sum, count)) };
        fill_turn(times, 1, || timed(|| Ok(launch()?.wait()?)))?;
        let mut last = [0.0];
        sum.read(items - 1, &mut last)?;
        sum.write(items - 1, &[0.0])?;
        verify_sum(last[0])
    }))
}

fn verify_sum(sum: f32) -> Result<()> {
    ensure!(sum == 2.0 * ADDEND, "the sum is {sum}");
    Ok(())
}

//! The rows that only an NVIDIA GPU has: CUDA's, and ours that exist to be set beside them.

mod native;
mod peers;
mod turns;
mod workload;

use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use aql::{Agent, Buffer, CopyQueue, Grid, Module, Program, Queue, Wait};

use self::peers::{Peers, Way};
pub(super) use self::workload::Cuda;
use super::burst::Operands;
use super::contender::{Contender, fill_turn, timed};
use super::{Field, unless_broken};
use crate::options::Global;
use crate::report::QueueKind;

/// How many elements each vector add has, and how many adds come before one wait.
#[derive(Clone, Copy)]
struct Adds {
    items: usize,
    launches: u64,
}

const ONE_ITEM: Adds = Adds {
    items: 1,
    launches: 1,
};
/// Too many for a resident queue.
const WIDE: Adds = Adds {
    items: 1 << 15,
    launches: 1,
};
/// Each takes about 12 µs on an H100. A stream of much shorter ones would measure the host.
const STREAMED: Adds = Adds {
    items: 3 << 20,
    launches: 500,
};
/// 1 GiB of each vector.
const HUGE: Adds = Adds {
    items: 1 << 28,
    launches: 1,
};
const ADD_WORKGROUP: usize = 256;
const ADDEND: f32 = Operands::ADDEND;

const COPY_WORDS: usize = 64 << 20;
const COPIES: u64 = 8;
const COPIED: u32 = 0x1234_5678;
const LOADED_MODULES: usize = 200;

pub(super) fn enter(field: &mut Field, agent: &Agent, global: &Global) -> Result<()> {
    let (module, peers) = (agent.load(&aql_kernels::program())?, Peers::new(agent)?);
    let options = |kind| {
        global
            .queue_of(agent, kind)
            .wait(Wait::Spin)
            .wait_when_full(true)
    };
    let (chosen, default) = (
        options(global.own_queue_kind()),
        options(QueueKind::Default),
    );
    if field.wants("roundtrip/") {
        field.enter([
            changing(&module, chosen.build()?)?,
            add(
                "roundtrip/aql-add-device",
                ONE_ITEM,
                &module,
                chosen.build()?,
            )?,
            add("roundtrip/aql-add-wide", WIDE, &module, default.build()?)?,
        ]);
        field.enter(peers.round_trips()?);
    }
    if field.wants("idle/cuda") {
        field.enter([peers.after_idling()?]);
    }
    if field.wants("stream/cuda") {
        field.enter(peers.streams()?);
    }
    for (name, way) in [
        ("chain/cuda", Way::Launch),
        ("chain/cuda-graph", Way::Graph),
        ("chain/cuda-graph-pdl", Way::DependentGraph),
    ] {
        let row = field.try_peer(name, || peers.chain(name, way));
        field.enter(row);
    }
    if field.wants("handover/") {
        for length in turns::LENGTHS {
            let queue = default.build()?;
            field.enter(turns::contenders(&peers.native, &module, queue, length)?);
        }
    }
    for (section, adds) in [("kernels/", STREAMED), ("bandwidth/", HUGE)] {
        let ours = |name: &str| add(name, adds, &module, default.build()?);
        enter_pair(field, section, ours, |name| peers.add(name, adds))?;
    }
    let ours = |name: &str| copy(name, agent, default.build_copy()?);
    enter_pair(field, "copy/", ours, |name| peers.copy(name))?;
    if field.wants("load/") {
        let others = (0..LOADED_MODULES).map(|_| agent.load(&aql_kernels::program()));
        let others = others.collect::<Result<Rc<[_]>, _>>()?;
        for (ending, cached) in [("", false), ("-cached", true)] {
            let kernels = module.kernel_names().map(Into::into).collect();
            field.enter([
                load(&format!("load/aql{ending}"), agent, &others, cached),
                peers.load(&format!("load/cuda{ending}"), kernels, cached),
            ]);
        }
    }
    Ok(())
}

/// Enters the two rows of a `section` that a small card may not have the memory for.
fn enter_pair(
    field: &mut Field,
    section: &str,
    ours: impl FnOnce(&str) -> Result<Contender<'static>>,
    cudas: impl FnOnce(&str) -> Result<Contender<'static>>,
) -> Result<()> {
    let [aql, cuda] = ["aql", "cuda"].map(|way| format!("{section}{way}"));
    if field.wants_row(&aql) {
        let row = field.or_absent([&*aql], unless_broken(ours(&aql))?);
        field.enter(row);
    }
    let row = field.try_peer(&cuda, || cudas(&cuda));
    field.enter(row);
    Ok(())
}

/// Round trips whose grid differs from the last.
fn changing<'a>(module: &Module, mut queue: Queue) -> Result<Contender<'a>> {
    let (empty, mut items) = (module.kernel("empty")?, 1);
    queue.prepare(&empty)?;
    let mut round_trip = move || {
        items = 3 - items;
        // SAFETY: the kernel does nothing.
        Ok(unsafe { queue.launch(&empty, Grid::linear(items, items), ()) }?.wait()?)
    };
    Ok(Contender::ours("roundtrip/aql-changing", move |times| {
        fill_turn(times, 1, || timed(&mut round_trip))
    }))
}

/// Vector adds in device memory, and the wait for them.
fn add<'a>(
    name: &str,
    Adds { items, launches }: Adds,
    module: &Module,
    mut queue: Queue,
) -> Result<Contender<'a>> {
    let (agent, add) = (queue.agent().clone(), module.kernel("vector_add")?);
    queue.prepare(&add)?;
    let (grid, count) = (Grid::linear(items, items.min(ADD_WORKGROUP)), items as u32);
    let mut fills = agent.copy_queue()?;
    let mut vector = |value: f32| -> Result<Buffer<f32>> {
        let mut buffer = agent.buffer(items)?;
        fills.fill(&mut buffer, value)?.wait()?;
        Ok(buffer)
    };
    let (a, b, mut sum) = (vector(ADDEND)?, vector(ADDEND)?, vector(0.0)?);
    Ok(Contender::ours(name, move |times| {
        // SAFETY: each buffer has `count` elements.
        let mut launch = || unsafe { queue.launch(&add, grid, (&a, &b, &mut sum, count)) };
        let mut run = || {
            (1..launches).try_for_each(|_| launch().map(drop))?;
            Ok(launch()?.wait()?)
        };
        fill_turn(times, launches, || timed(&mut run))?;
        let mut last = [0.0];
        sum.read(items - 1, &mut last)?;
        sum.write(items - 1, &[0.0])?;
        verify_sum(last[0])
    }))
}

fn copy<'a>(name: &str, agent: &Agent, mut queue: CopyQueue) -> Result<Contender<'a>> {
    let (mut from, mut to) = (agent.buffer::<u32>(COPY_WORDS)?, agent.buffer(COPY_WORDS)?);
    queue.fill(&mut from, COPIED)?.wait()?;
    Ok(Contender::ours(name, move |times| {
        let mut run = || {
            (0..COPIES).try_for_each(|_| queue.copy(&mut to, &from).map(drop))?;
            Ok(queue.wait_idle()?)
        };
        fill_turn(times, COPIES, || timed(&mut run))?;
        let mut last = [0];
        to.read(COPY_WORDS - 1, &mut last)?;
        to.write(COPY_WORDS - 1, &[0])?;
        verify_copy(last[0])
    }))
}

/// The built-in PTX. Unless it is to be `cached`, a comment makes it new to the driver.
fn text_to_load(cached: bool) -> String {
    let time = (!cached).then(SystemTime::now);
    format!("{}\n// {time:?}\n", aql_kernels::PTX)
}

/// The `others` stay loaded meanwhile, in the context of CUDA's row too. Each load also unloads the
/// one before, which CUDA's row does not time.
fn load<'a>(name: &str, agent: &Agent, others: &Rc<[Module]>, cached: bool) -> Contender<'a> {
    let (agent, others) = (agent.clone(), others.clone());
    Contender::ours(name, move |times| {
        fill_turn(times, 1, || {
            let (text, mut loaded) = (text_to_load(cached), None);
            timed(|| {
                let module = loaded.insert(agent.load(&Program::new().ptx(&text))?);
                (others[0].kernel_names()).try_for_each(|name| Ok(module.kernel(name).map(drop)?))
            })
        })
    })
}

fn verify_copy(word: u32) -> Result<()> {
    ensure!(word == COPIED, "the copy ends in {word:#x}");
    Ok(())
}

fn verify_sum(sum: f32) -> Result<()> {
    ensure!(sum == 2.0 * ADDEND, "the sum is {sum}");
    Ok(())
}

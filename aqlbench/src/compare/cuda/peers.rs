//! CUDA's rows. Each does the work of one of ours, with the same kernel, grid and kind of memory.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aql::Agent;
use aql_cuda::Current;

use super::native::{Call, Edges, Native};
use super::{ADD_WORKGROUP, ADDEND, Adds, COPIED, COPIES, COPY_WORDS, ONE_ITEM, WIDE};
use crate::compare::contender::{Contender, fill_idle_turn, fill_turn, timed};
use crate::compare::launches::{CHAIN, MULTIPLIER, WORKGROUP, after_steps};
use crate::dispatch::verify_count;

/// The nodes of a graph, and the launches of a stream.
const LENGTH: u64 = 1000;
/// How long a turn that polls for the GPU may take.
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// How some launches reach the GPU.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Launch,
    /// A graph whose nodes are in a line, as stream capture makes them.
    Graph,
    /// A graph with no edges.
    WideGraph,
    /// A line of kernels that were edited for programmatic dependent launch.
    DependentGraph,
}

#[derive(Clone)]
pub(super) struct Peers {
    pub(super) native: Rc<Native>,
    multiprocessors: u32,
}

impl Peers {
    pub(super) fn new(agent: &Agent) -> Result<Self> {
        let native = Rc::new(Native::new(agent, aql_kernels::PTX)?);
        Ok(Self {
            native,
            multiprocessors: agent.compute_units(),
        })
    }

    /// Waits for our resident blocks to leave and our threads to nap, so that CUDA has the machine.
    fn take_over(&self) -> Result<Current<'_>> {
        thread::sleep(Duration::from_millis(3));
        Ok(self.native.context.enter()?)
    }

    /// Times `length` launches that cycle through `calls`, and the wait for them. After each turn,
    /// `check` is told how many it made.
    fn row(
        &self,
        name: &str,
        (calls, length, way): (Vec<Call>, u64, Way),
        mut check: impl FnMut(&Native, u64) -> Result<()> + 'static,
    ) -> Result<Contender<'static>> {
        let nodes = calls.iter().cycle().take(length as usize);
        let graph = match way {
            Way::Launch => None,
            Way::Graph => Some(self.native.graph(nodes, Edges::Line)?),
            Way::WideGraph => Some(self.native.graph(nodes, Edges::None)?),
            Way::DependentGraph => Some(self.native.graph(nodes, Edges::Programmatic)?),
        };
        let peers = self.clone();
        Ok(Contender::peer(name, move |times| {
            let (driver, native, mut launches) = (peers.take_over()?, &*peers.native, 0);
            // SAFETY: every call's kernel stays within memory that lives as long as the context.
            let run = || unsafe {
                match graph {
                    Some(graph) => driver.cuGraphLaunch(graph, native.stream)?,
                    None => (calls.iter().cycle().take(length as usize))
                        .try_for_each(|call| native.launch(&driver, call))?,
                }
                Ok(driver.cuStreamSynchronize(native.stream)?)
            };
            fill_turn(times, length, || {
                launches += length;
                timed(run)
            })?;
            check(native, launches)
        }))
    }

    pub(super) fn round_trips(&self) -> Result<Vec<Contender<'static>>> {
        let empty = || self.native.call("empty", 1, 1, &[]).map(|call| vec![call]);
        // SAFETY: the page is new, and this long.
        let page = unsafe {
            let page = self.native.host_page()?;
            page.write(ADDEND.to_bits());
            page.add(256).write(ADDEND.to_bits());
            page as u64
        };
        let add = self
            .native
            .call("vector_add", 1, 1, &[page, page + 1024, page + 2048, 1])?;
        let on_host = move |_: &Native, _| {
            // SAFETY: the word is in the page, and no kernel is running.
            let sum = unsafe { ((page + 2048) as *mut u32).replace(0) };
            super::verify_sum(f32::from_bits(sum))
        };
        Ok(vec![
            self.row("roundtrip/cuda", (empty()?, 1, Way::Launch), |_, _| Ok(()))?,
            self.row("roundtrip/cuda-graph", (empty()?, 1, Way::Graph), |_, _| {
                Ok(())
            })?,
            self.row("roundtrip/cuda-add", (vec![add], 1, Way::Launch), on_host)?,
            self.add("roundtrip/cuda-add-device", ONE_ITEM)?,
            self.add("roundtrip/cuda-add-wide", WIDE)?,
            self.polled()?,
            self.floor()?,
        ])
    }

    pub(super) fn add(
        &self,
        name: &str,
        Adds { items, launches }: Adds,
    ) -> Result<Contender<'static>> {
        let words = |value: f32| self.native.device_words(items, value.to_bits());
        let arguments = [words(ADDEND)?, words(ADDEND)?, words(0.0)?, items as u64];
        let threads = items.min(ADD_WORKGROUP);
        let call = self.native.call(
            "vector_add",
            (items / threads) as u32,
            threads as u32,
            &arguments,
        )?;
        self.row(
            name,
            (vec![call], launches, Way::Launch),
            move |native, _| {
                let last = native.read(arguments[2] + 4 * (items as u64 - 1), 1)?;
                super::verify_sum(f32::from_bits(last[0]))
            },
        )
    }

    /// CUDA's best round trip: the kernel sets a word that the host polls, and nothing synchronises.
    fn polled(&self) -> Result<Contender<'static>> {
        let (page, peers) = (self.native.host_page()?, self.clone());
        let call = self.native.call("store", 1, 1, &[page as u64, 1])?;
        Ok(Contender::peer("roundtrip/cuda-poll", move |times| {
            let (driver, deadline) = (peers.take_over()?, Instant::now() + ANSWER_TIME);
            // SAFETY: the word is in the page, which `peers` keeps.
            let word = unsafe { AtomicU32::from_ptr(page) };
            let round_trip = || {
                word.store(0, Ordering::Release);
                // SAFETY: the kernel writes only the word.
                unsafe { peers.native.launch(&driver, &call) }?;
                poll(word, 1, deadline)
            };
            fill_turn(times, 1, || timed(round_trip))?;
            peers.native.synchronize(&driver)
        }))
    }

    pub(super) fn after_idling(&self) -> Result<Contender<'static>> {
        let (call, peers) = (self.native.call("empty", 1, 1, &[])?, self.clone());
        Ok(Contender::peer("idle/cuda", move |times| {
            let driver = peers.take_over()?;
            // SAFETY: the kernel does nothing.
            let launch = || unsafe { peers.native.launch(&driver, &call) };
            fill_idle_turn(times, || {
                timed(|| launch().and_then(|()| peers.native.synchronize(&driver)))
            })
        }))
    }

    pub(super) fn copy(&self, name: &str) -> Result<Contender<'static>> {
        let words = |value| self.native.device_words(COPY_WORDS, value);
        let (from, to, peers) = (words(COPIED)?, words(0)?, self.clone());
        Ok(Contender::peer(name, move |times| {
            let (driver, native) = (peers.take_over()?, &*peers.native);
            // SAFETY: both allocations are this long, and live as long as the context.
            let copy = |_| unsafe { driver.cuMemcpyAsync(to, from, 4 * COPY_WORDS, native.stream) };
            let run = || {
                (0..COPIES).try_for_each(copy)?;
                native.synchronize(&driver)
            };
            fill_turn(times, COPIES, || timed(run))?;
            super::verify_copy(native.read(to + 4 * (COPY_WORDS as u64 - 1), 1)?[0])
        }))
    }

    /// Loads the built-in PTX, and gets each of `kernels` ready to launch.
    pub(super) fn load(
        &self,
        name: &str,
        kernels: Vec<String>,
        cached: bool,
    ) -> Contender<'static> {
        let peers = self.clone();
        Contender::peer(name, move |times| {
            let driver = peers.take_over()?;
            fill_turn(times, 1, || {
                let text = super::text_to_load(cached);
                let start = Instant::now();
                let module = driver.load(&text)?;
                // SAFETY: the module is loaded until its functions have been found, and never runs.
                unsafe {
                    (kernels.iter())
                        .try_for_each(|name| driver.function(module, name).map(drop))?;
                    let elapsed = start.elapsed();
                    driver.cuModuleUnload(module)?;
                    Ok(elapsed)
                }
            })
        })
    }

    pub(super) fn streams(&self) -> Result<Vec<Contender<'static>>> {
        let ways = [
            ("stream/cuda", Way::Launch),
            ("stream/cuda-graph", Way::Graph),
            ("stream/cuda-graph-wide", Way::WideGraph),
        ];
        let row = |(name, way)| {
            let (counter, mut counted) = (self.native.device_words(1, 0)?, 0);
            let calls = vec![self.native.call("count", 1, 1, &[counter])?];
            self.row(name, (calls, LENGTH, way), move |native, launches| {
                counted += launches;
                verify_count(native.read(counter, 1)?[0], counted)
            })
        };
        ways.into_iter().map(row).collect()
    }

    pub(super) fn chain(&self, name: &str, way: Way) -> Result<Contender<'static>> {
        let (native, groups) = (&self.native, self.multiprocessors);
        let items = groups as usize * WORKGROUP;
        let module = match way {
            Way::DependentGraph => native.load_with_dependent_launch(aql_kernels::PTX)?,
            _ => native.module,
        };
        // SAFETY: the module is this context's.
        let function = unsafe { native.context.enter()?.function(module, "scale_add") }?;
        let (x, y) = (
            native.device_words(items, 0)?,
            native.device_words(items, 0)?,
        );
        let step = |from, to| {
            let arguments = [from, to, MULTIPLIER.into(), 1, items as u64];
            Call::new(function, groups, WORKGROUP as u32, &arguments)
        };
        let (calls, mut value) = (vec![step(x, y), step(y, x)], 0);
        self.row(name, (calls, CHAIN, way), move |native, steps| {
            value = after_steps(value, steps);
            let right = native.read(x, items)?.iter().all(|&found| found == value);
            ensure!(right, "the chain's result is wrong");
            Ok(())
        })
    }

    /// One word to a resident kernel and one back, with no fence and no work.
    fn floor(&self) -> Result<Contender<'static>> {
        let (page, driver) = (self.native.host_page()?, self.native.context.enter()?);
        // SAFETY: the module is this context's.
        let echo = unsafe { driver.function(driver.load(include_str!("floor.ptx"))?, "echo") }?;
        let (call, peers) = (
            Call::new(echo, 1, 1, &[page as u64, page as u64 + 256, 0]),
            self.clone(),
        );
        Ok(Contender::peer("roundtrip/floor", move |times| {
            let (driver, sent) = (peers.take_over()?, Cell::new(0));
            // SAFETY: both words are in the page, which `peers` keeps, and the kernel uses no others.
            let (ping, pong) = unsafe {
                page.write(0);
                peers.native.launch(&driver, &call)?;
                (AtomicU32::from_ptr(page), AtomicU32::from_ptr(page.add(64)))
            };
            let deadline = Instant::now() + ANSWER_TIME;
            let exchange = || {
                sent.set(sent.get() + 1);
                ping.store(sent.get(), Ordering::Release);
                poll(pong, sent.get(), deadline)
            };
            let measured = fill_turn(times, 1, || timed(exchange));
            ping.store(u32::MAX, Ordering::Release);
            peers.native.synchronize(&driver)?;
            measured
        }))
    }
}

#[inline(always)]
fn poll(word: &AtomicU32, wanted: u32, deadline: Instant) -> Result<()> {
    while !(0..1 << 20).any(|_| word.load(Ordering::Acquire) == wanted) {
        ensure!(Instant::now() < deadline, "the GPU does not answer");
    }
    Ok(())
}

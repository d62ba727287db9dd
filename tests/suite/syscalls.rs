//! Dispatch makes no syscall and no allocation. The kernel counts the one, the allocator the other.

use crate::rig::{Gate, MOMENT, RING, Rig, assert_error, over, step};
use aql::packets::Barrier;
use aql::{Buffer, Completion, Error, Grid, Indirect, QueueBuilder, Result, Wait};
use aql_kernels::checksum;
use aql_syscalls::{CountingAllocator, Probe, Threads, allocations};
use std::alloc::System;
use std::{env, thread};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new(System);

/// Runs `code` in the harness, and asserts that what it [`watch`]es makes no syscall.
fn assert_no_syscalls(code: impl FnOnce(&Probe) + Send) {
    let ((), report) = aql_syscalls::count(Threads::Chosen, code).unwrap();
    assert_eq!(report.syscalls().total(), 0, "{}", report.syscalls());
}

/// Has the harness count this thread's syscalls in `code`, and asserts that it does not allocate.
fn watch(probe: &Probe, code: impl FnOnce() -> Result<()>) {
    let (result, allocated) = allocations(|| probe.watch(code)).unwrap();
    result.unwrap().unwrap();
    assert_eq!(allocated, 0);
}

fn launches() -> u64 {
    env::var("AQL_TEST_LAUNCHES").map_or(1_000_000, |count| count.parse().unwrap())
}

/// A spinning queue's capacity, such that the launches go round it many times.
fn capacity() -> u64 {
    (launches() / 32)
        .next_power_of_two()
        .clamp(RING.into(), 8192)
}

fn spinning(rig: &Rig) -> QueueBuilder {
    rig.options().wait(Wait::Spin).capacity(capacity() as u32)
}

/// One thread's launches of the `checksum` kernel.
struct Stream {
    totals: Buffer<u64>,
    seen: Buffer<u32>,
    seed: u64,
}

type ChecksumArguments<'s> = (&'s mut Buffer<u64>, &'s mut Buffer<u32>, u64, u64, u64, u64);

impl Stream {
    fn new(rig: &Rig, launches: u64, seed: u64) -> Self {
        Self {
            totals: rig.agent.buffer(3).unwrap(),
            seen: rig.agent.buffer(launches as usize).unwrap(),
            seed,
        }
    }

    /// Waits rarely enough for the ring to fill in between.
    fn run(
        &mut self,
        period: u64,
        mut launch: impl FnMut(ChecksumArguments<'_>) -> Result<Completion>,
    ) -> Result<()> {
        for id in (0..self.seen.len() as u64).rev() {
            let (a, b) = (self.seed, !id);
            let done = launch((
                &mut self.totals,
                &mut self.seen,
                id,
                a,
                b,
                checksum(id, a, b),
            ))?;
            if id % period == 0 {
                done.wait()?;
            }
        }
        Ok(())
    }

    /// Checks that each launch ran once, with its own arguments.
    fn verify(&self) {
        let launches = self.seen.len() as u64;
        let checks = (0..launches).map(|id| checksum(id, self.seed, !id));
        let sum = checks.fold(0, u64::wrapping_add);
        assert_eq!(self.totals.to_vec().unwrap(), [launches, sum, 0]);
        assert!(self.seen.to_vec().unwrap().iter().all(|&times| times == 1));
    }
}

#[test]
fn a_million_launches_from_one_thread() -> Result<()> {
    let rig = Rig::new();
    let (kernel, mut queue) = (rig.kernel("checksum"), spinning(&rig).build()?);
    let (mut stream, period) = (Stream::new(&rig, launches(), 1), 3 * capacity());
    // SAFETY: `seen` has an element for each id.
    let launch = |arguments: ChecksumArguments<'_>| unsafe {
        queue.launch(&kernel, Grid::SINGLE, arguments)
    };
    assert_no_syscalls(|probe| watch(probe, || stream.run(period, launch)));
    stream.verify();
    Ok(())
}

#[test]
fn a_million_launches_from_several_threads() -> Result<()> {
    let rig = Rig::new();
    let (kernel, queue) = (rig.kernel("checksum"), spinning(&rig).build_shared()?);
    let mut streams = [1, 2, 3].map(|seed| Stream::new(&rig, launches().div_ceil(3), seed));
    let period = 3 * capacity();
    // SAFETY: `seen` has an element for each id.
    let launch = |arguments: ChecksumArguments<'_>| unsafe {
        queue.launch(&kernel, Grid::SINGLE, arguments)
    };
    assert_no_syscalls(|probe| {
        thread::scope(|scope| {
            for stream in &mut streams {
                scope.spawn(move || watch(probe, || stream.run(period, launch)));
            }
        });
    });
    streams.iter().for_each(Stream::verify);
    Ok(())
}

#[test]
fn the_first_launch_on_a_queue_and_the_first_after_a_pause() -> Result<()> {
    let rig = Rig::new();
    let (kernel, mut queue) = (rig.kernel("fill"), spinning(&rig).build()?);
    let mut out = rig.agent.host_buffer::<u32>(8)?;
    assert_no_syscalls(|probe| {
        for value in [1u32, 2] {
            watch(probe, || {
                // SAFETY: the buffer has 8 elements.
                unsafe { queue.launch(&kernel, over(8), (&mut out, value, 8u32)) }?;
                assert_eq!(*out.view()?, [value; 8]);
                Ok(())
            });
            thread::sleep(15 * MOMENT);
        }
    });
    Ok(())
}

#[test]
fn batches_raw_packets_and_dependencies_between_queues() -> Result<()> {
    let rig = Rig::new();
    let [mut first, mut second] = [(); 2].map(|()| rig.options().wait(Wait::Spin).build().unwrap());
    let ([mut a, mut b], mut batch) = (rig.pair(1), rig.agent.batch());
    batch.push(
        &rig.kernel("scale_add"),
        over(1),
        (&b, &mut a, 3u32, 1u32, 1u32),
    )?;
    let mut round = || {
        rig.step(&mut first, &a, &mut b)?;
        // SAFETY: the packet does nothing, and the batch's buffers have the one element.
        let done = unsafe {
            second
                .submit_packet(Barrier::DRAIN)
                .and_then(|_| second.submit(&batch))
        }?;
        first.after([done])
    };
    assert_no_syscalls(|probe| watch(probe, || (0..RING).try_for_each(|_| round())));
    assert_eq!(a.to_vec()?, [step(0, 2 * RING)]);
    Ok(())
}

#[test]
fn refusals() -> Result<()> {
    let rig = Rig::new();
    let mut queue = rig.options().wait_when_full(false).build()?;
    let mut buffer = rig.agent.host_buffer::<u32>(1)?;
    let _closed = Gate::close(&mut queue);
    rig.prepare(&["empty", "fill"]);
    let mut refusals = || {
        rig.launch(&mut queue, "empty", Grid::SINGLE, (Indirect(&mut buffer),))?;
        assert_error!(buffer.try_view(), Error::Busy);
        assert_error!(
            rig.launch(&mut queue, "fill", over(1), ()),
            Error::Launch { .. }
        );
        assert_error!(
            (0..=RING).try_for_each(|_| rig.empty(&mut queue).map(drop)),
            Error::Full
        );
        Ok(())
    };
    assert_no_syscalls(|probe| watch(probe, &mut refusals));
    Ok(())
}

/// Shows that the harness would have seen a syscall in the tests above.
#[test]
fn a_sleeping_wait_is_seen_to_enter_the_kernel() -> Result<()> {
    let rig = Rig::new();
    let mut queue = rig.queue();
    let _closed = Gate::close(&mut queue);
    let held = rig.empty(&mut queue)?;
    let wait = |probe: &Probe| probe.watch(|| held.wait_timeout(10 * MOMENT)).unwrap();
    let (waited, report) = aql_syscalls::count(Threads::Chosen, wait).unwrap();
    assert_error!(waited, Error::Timeout(_));
    assert_ne!(report.syscalls().total(), 0);
    Ok(())
}

/// A page fault enters the kernel too, and no syscall count shows it.
#[test]
fn the_first_lap_of_a_ring_takes_no_page_fault() {
    fn page_faults() -> i64 {
        // SAFETY: the structure is integers, and the call only fills it in.
        unsafe {
            let mut usage = std::mem::zeroed();
            assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &mut usage), 0);
            usage.ru_minflt
        }
    }

    let rig = Rig::new();
    let (kernel, mut counter) = (rig.kernel("count"), rig.agent.buffer::<u32>(1).unwrap());
    let mut queue = rig.options().capacity(1024).build().unwrap();
    // SAFETY: the kernel adds to its one word.
    let mut launch = || unsafe { queue.launch(&kernel, Grid::SINGLE, (&mut counter,)) }.unwrap();
    launch();
    let before = page_faults();
    (0..1000).for_each(|_| _ = launch());
    // The arguments span 125 pages. Another test's `fork` can cost a few faults on stack and heap.
    let faults = page_faults() - before;
    assert!(faults < 60, "{faults} page faults");
    assert_eq!(counter.to_vec().unwrap(), [1001]);
}

#[test]
fn running_a_plan() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut graph) = (rig.pair(1), rig.agent.graph());
    let first = rig.record(
        &mut graph,
        "scale_add",
        over(1),
        (&a, &mut b, 0u32, 1u32, 1u32),
    )?;
    graph.copy(&mut a, &b)?;
    let (mut plan, mut queue) = (graph.compile()?, spinning(&rig).resident(false).build()?);
    let runs = launches() as u32 / 50;
    plan.set_argument(first, 2, 3u32)?;
    assert_no_syscalls(|probe| {
        watch(probe, || {
            // SAFETY: the kernel reads one element, and writes another.
            (1..runs).try_for_each(|_| unsafe { queue.run(&plan) }.map(drop))?;
            // SAFETY: as above.
            unsafe { queue.run(&plan) }?.wait()
        });
    });
    assert_eq!(a.to_vec()?, [step(0, runs)]);
    Ok(())
}

#[test]
fn changing_a_plan_within_its_order() -> Result<()> {
    let rig = Rig::new();
    let ([mut arena, mut spare], mut graph) = (rig.pair(4), rig.agent.graph());
    graph.fill(&mut arena, 1)?;
    let (low, high) = arena.split_at_mut(2)?;
    let arguments = (low.as_slice(), high, 3u32, 1u32, 1u32);
    let second = rig.record(&mut graph, "scale_add", over(1), arguments)?;
    let mut plan = graph.compile()?;
    let mut change = || {
        plan.set_argument(second, 0, arena.slice(1..2)?)?;
        plan.set_argument(second, 1, &mut spare)?;
        plan.set_argument(second, 3, 4u32)?;
        plan.set_grid(second, over(2))
    };
    assert_no_syscalls(|probe| {
        // A thread's first allocations map its heap.
        drop(std::hint::black_box(vec![0u8; 1 << 16]));
        probe.watch(&mut change).unwrap().unwrap();
    });
    // SAFETY: the kernel reads one element, and writes another.
    unsafe { rig.plan_options().build()?.run(&plan) }?;
    assert_eq!(spare.to_vec()?, [7, 0, 0, 0]);
    Ok(())
}

//! Resident queues.

use crate::rig::{LongKernel, ONE, assert_early_returns, dispatch, language, open, open_with};
use aql::packets::{Barrier, KernelDispatch};
use aql::{Agent, DeviceAddress, Error, Grid, Launch, LaunchProblem, Program, Queue, Result};
use aql_cuda::{Device, QueueOptions};
use aql_queue::{Capacity, Producer};
use std::thread::sleep;
use std::time::{Duration, Instant};

fn resident(agent: &Agent) -> Result<Queue> {
    agent
        .queue_builder()
        .resident(true)
        .capacity(64)
        .wait_when_full(true)
        .build()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn workgroups_have_their_own_ids_group_memory_and_barriers() -> Result<()> {
    let (agent, module) = open_with(&["reduce", "reduce_dynamic", "grid3d", "hidden"])?;
    let (mut queue, input) = (
        resident(&agent)?,
        agent.buffer_from(&Vec::from_iter(0..1024_u32))?,
    );
    for name in ["reduce", "reduce_dynamic"] {
        for (items, size) in [(1, 1), (33, 7), (500, 100), (1000, 256), (1024, 1024)] {
            let mut sums = agent.buffer::<u32>(usize::div_ceil(items, size))?;
            let launch = Launch::new(Grid::linear(items, size)).group_memory(4 * size as u32);
            // SAFETY: there is a sum for each workgroup, and a word of group memory for each work-item.
            unsafe {
                queue.launch(
                    &module.kernel(name)?,
                    launch,
                    (&input, &mut sums, items as u32),
                )
            }?;
            let expected = Vec::from_iter(
                input.to_vec()?[..items]
                    .chunks(size)
                    .map(|part| part.iter().sum::<u32>()),
            );
            assert_eq!(sums.to_vec()?, expected, "{name}, {items}, {size}");
        }
    }
    let (mut places, mut sizes) = (agent.buffer::<u32>(9 * 5 * 3)?, agent.buffer::<u32>(10)?);
    let grid = Grid::new([9, 5, 3], [4, 2, 2]);
    // SAFETY: the first keeps within the sizes that it is told, and the second writes ten words.
    unsafe {
        queue.launch(
            &module.kernel("grid3d")?,
            grid,
            (&mut places, 9_u32, 5_u32, 3_u32),
        )?;
        queue.launch(&module.kernel("hidden")?, grid, (&mut sizes,))?;
    }
    assert!(
        places
            .to_vec()?
            .into_iter()
            .eq((0..135).map(|i| (i % 9) | (i / 9 % 5) << 10 | (i / 45) << 20))
    );
    assert_eq!(sizes.to_vec()?, [2, 2, 1, 4, 2, 2, 1, 1, 1, 3]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn threads_that_have_returned_hold_up_no_barrier() -> Result<()> {
    let (agent, _) = open()?;
    let shapes = [(1, 1), (2, 15), (33, 15), (100, 3), (1024, 1)];
    assert_early_returns(&mut resident(&agent)?, &shapes)
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_mixed_stream_loses_repeats_and_reorders_nothing() -> Result<()> {
    let (agent, module) = open_with(&["count", "scale_add"])?;
    let (count, step, mut queue) = (
        module.kernel("count")?,
        module.kernel("scale_add")?,
        resident(&agent)?,
    );
    let (mut counter, mut from, mut to) = (
        agent.buffer::<u32>(1)?,
        agent.buffer::<u32>(1)?,
        agent.buffer(1)?,
    );
    let (mut counted, mut value) = (0, 0_u32);
    for n in 0..1000_u32 {
        let items = if n % 200 < 100 {
            [1, 32, 1, 100][n as usize % 4]
        } else {
            1
        };
        // SAFETY: the first adds atomically to one word, and the second keeps to one element.
        unsafe {
            queue.launch(
                &count,
                Launch::new(Grid::linear(items, 64)).barrier(false),
                (&mut counter,),
            )?;
            if n % 200 < 100 && n % 7 == 0 {
                queue.launch(&step, ONE, (&from, &mut to, 3_u32, n, 1_u32))?;
                (from, to, value) = (to, from, value.wrapping_mul(3).wrapping_add(n));
            }
        }
        counted += items as u32;
    }
    queue.wait_idle()?;
    assert_eq!([counter.to_vec()?, from.to_vec()?], [[counted], [value]]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_packet_that_looks_like_a_free_slot_still_runs() -> Result<()> {
    let (agent, module) = open_with(&["empty"])?;
    let (mut queue, signal) = (resident(&agent)?, agent.signal(200)?);
    let packet = KernelDispatch {
        private_size: 0xA5C3_0001,
        completion: signal.address(),
        ..dispatch(&module, "empty")?
    };
    for _ in 0..200 {
        // SAFETY: the kernel does nothing, and the signal outlives it.
        unsafe { queue.submit_packet(packet) }?;
        queue.wait_idle()?;
    }
    assert_eq!(signal.value()?, 0);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn it_waits_for_other_queues_and_they_for_it_and_it_keeps_time() -> Result<()> {
    let (agent, module) = open_with(&["scale_add"])?;
    let options = agent.queue_builder().profiling(true);
    let mut queues = [options.build()?, options.resident(true).build()?];
    let (step, mut from, mut to) = (
        module.kernel("scale_add")?,
        agent.buffer::<u32>(1)?,
        agent.buffer(1)?,
    );
    let (mut trace, mut last) = (aql::Trace::new(), Vec::new());
    for n in 0..20 {
        // SAFETY: the kernel keeps to one element.
        last.push(unsafe {
            queues[n % 2].launch(&step, ONE, (&from, &mut to, 2_u32, 1_u32, 1_u32))
        }?);
        (from, to) = (to, from);
    }
    assert_eq!(from.to_vec()?, [(1 << 20) - 1]);
    trace.collect(last[19])?;
    let spans = trace.spans();
    assert_eq!(spans.len(), 10);
    assert!(
        spans
            .iter()
            .flat_map(|span| [span.start, span.end])
            .is_sorted()
            && spans[0].start < spans[9].end
    );
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn what_it_cannot_run_is_refused_with_the_reason_and_the_cure() -> Result<()> {
    let (agent, module) = open()?;
    let (mut queue, cuda, count) = (
        resident(&agent)?,
        language(&agent)?,
        module.kernel("count")?,
    );
    for (kernel, launch, words) in [
        (
            cuda.kernel("warp_sum")?,
            Grid::blocks(1, 32).into(),
            "it uses `shfl.sync.bfly.b32`",
        ),
        (
            cuda.kernel("early_return")?,
            Grid::blocks(16, 32).into(),
            "more than 15 workgroups",
        ),
        (
            count.clone(),
            Grid::blocks(33, 1).into(),
            "more than 1024 work-items",
        ),
        (
            count.clone(),
            Launch::new(ONE).group_memory(33 << 10),
            "32 KiB",
        ),
        (
            count.clone(),
            Launch::new(ONE).cooperative(true),
            "cooperatively",
        ),
    ] {
        let mut batch = agent.batch();
        batch.push(&kernel, launch, (DeviceAddress::NULL,))?;
        // SAFETY: nothing runs.
        for refused in unsafe {
            [
                queue.launch(&kernel, launch, (DeviceAddress::NULL,)),
                queue.submit(&batch),
            ]
        } {
            let error = refused.unwrap_err();
            assert!(matches!(
                error,
                Error::Launch {
                    problem: LaunchProblem::NeedsDefaultQueue { .. },
                    ..
                }
            ));
            assert!(
                [words, "default queue"]
                    .iter()
                    .all(|words| error.to_string().contains(words)),
                "{error}"
            );
        }
    }
    assert_eq!(queue.ring()?.write_index().get(), 0);

    // SAFETY: the block leaves the packet alone.
    unsafe {
        queue.submit_packet(KernelDispatch {
            grid: [2000, 1, 1],
            ..dispatch(&module, "empty")?
        })
    }?;
    assert!(
        queue
            .wait_idle()
            .unwrap_err()
            .to_string()
            .contains("more than 1024 work-items")
    );
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn no_packet_waits_for_a_load_so_an_unprepared_kernel_is_refused() -> Result<()> {
    let (agent, module) = open()?;
    let (mut queue, mut busy) = (resident(&agent)?, agent.queue()?);
    let (empty, mut batch) = (module.kernel("empty")?, agent.batch());
    batch.push(&empty, ONE, ())?;
    let long = LongKernel::start(&module, &mut busy)?;
    // SAFETY: the kernel does nothing.
    for refused in unsafe { [queue.launch(&empty, ONE, ()), queue.submit(&batch)] } {
        assert!(matches!(
            refused,
            Err(Error::Launch {
                problem: LaunchProblem::Unprepared,
                ..
            })
        ));
    }
    queue.wait_idle()?;
    // SAFETY: as above.
    unsafe { queue.submit_packet(dispatch(&module, "empty")?) }?;
    let error = queue.wait_idle().unwrap_err();
    assert!(error.to_string().contains("`prepare`"), "{error}");
    long.assert_running();
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn more_kernels_than_one_image_holds_run_in_any_order() -> Result<()> {
    const KERNELS: u32 = 18;
    let (agent, _) = open()?;
    let text = |n| {
        format!(
            ".entry k{n}(.param .u64 out) {{ .reg .b64 %at; .reg .b32 %r; ld.param.u64 %at, [out];
            ld.u32 %r, [%at]; mad.lo.u32 %r, %r, 3, {n}; st.u32 [%at], %r; }}\n"
        )
    };
    let ptx = ".version 7.0\n.target sm_70\n.address_size 64\n".to_owned()
        + &String::from_iter((0..KERNELS).map(text));
    let (module, mut queue) = (agent.load(&Program::new().ptx(&ptx))?, resident(&agent)?);
    let kernel = |n| module.kernel(&format!("k{n}"));
    (0..KERNELS).try_for_each(|n| queue.prepare(&kernel(n)?))?;
    let (mut out, mut expected) = (agent.buffer::<u32>(1)?, 0_u32);
    for n in (0..2 * KERNELS).map(|turn| turn * 7 % KERNELS) {
        // SAFETY: the kernel keeps to one element.
        unsafe { queue.launch(&kernel(n)?, ONE, (&mut out,)) }?;
        expected = expected.wrapping_mul(3).wrapping_add(n);
    }
    assert_eq!(out.to_vec()?, [expected]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_queue_that_has_drained_has_its_slots_back() -> Result<()> {
    let (agent, module) = open_with(&["empty"])?;
    let (empty, mut queue) = (module.kernel("empty")?, resident(&agent)?);
    for launches in (0..60).map(|round| round % 12) {
        for _ in 0..launches {
            // SAFETY: the kernel does nothing.
            unsafe { queue.launch(&empty, ONE, ()) }?;
        }
        let (before, drained) = (queue.ring()?.write_index(), queue.barrier()?);
        while !drained.poll()? {}
        assert!(queue.ring()?.read_index() >= before);
    }
    Ok(())
}

#[track_caller]
fn eventually(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(20));
        sleep(Duration::from_micros(100));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_block_leaves_when_idle_or_parked_and_a_packet_brings_it_back()
-> Result<(), Box<dyn std::error::Error>> {
    let device = Device::open(0)?;
    let queue = device.queue(QueueOptions::new(Capacity::new(64).unwrap()).resident(true))?;
    // SAFETY: this is the only producer, and its packets name nothing.
    let mut producer = unsafe { Producer::new(queue.ring()) };
    producer.submit(Barrier::DRAIN)?;
    eventually(|| queue.ring().read_index().get() == 1 && !device.is_resident());

    device.set_idle_timeout(Duration::MAX);
    producer.submit(Barrier::DRAIN)?;
    eventually(|| queue.ring().read_index().get() == 2);
    sleep(Duration::from_millis(250));
    eventually(|| device.is_resident());
    // The driver waits for every kernel to load this.
    device.load(aql_kernels::PTX)?;
    device.park()?;
    sleep(Duration::from_millis(20));
    assert!(!device.is_resident());
    Ok(())
}

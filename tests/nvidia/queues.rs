//! What holds for default queues, and for both kinds.

use crate::rig::{LongKernel, ONE, both_kinds, dispatch, language, open, open_with};
use aql::packets::{Barrier, Header, KernelDispatch, Packet, PacketType};
use aql::{DeviceAddress, Error, FaultKind, Grid, Launch, LaunchProblem, Program, Result};
use memmap2::MmapMut;
use std::thread::{self, sleep};
use std::time::Duration;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_launch_completes_while_the_next_one_runs() -> Result<()> {
    let (agent, module) = open()?;
    let (empty, spin) = (module.kernel("empty")?, module.kernel("spin_until")?);
    for (options, barrier) in both_kinds(&agent)
        .into_iter()
        .flat_map(|it| [(it.clone(), true), (it, false)])
    {
        let (mut queue, gate, flag) = (options.build()?, agent.signal(1)?, agent.signal(0)?);
        queue.prepare(&empty).and(queue.prepare(&spin))?;
        let mut closed = [DeviceAddress::NULL; 5];
        closed[0] = gate.address();
        let arguments = (flag.address().offset(8), 20_000_000_u32);
        // SAFETY: the packets name only signals, which outlive them. The gate lets both go at once.
        let (short, long) = unsafe {
            queue.submit_packet(Barrier::all(closed))?;
            (
                queue.launch(&empty, ONE, ())?,
                queue.launch(&spin, Launch::new(ONE).barrier(barrier), arguments)?,
            )
        };
        gate.set(0)?;
        short.wait()?;
        assert!(!long.poll()?);
        flag.set(1)?;
        long.wait()?;
    }
    Ok(())
}

/// Each kernel ends when the host lets it, and only the last has a signal.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn closing_sees_progress_in_a_batch_that_outlasts_the_timeout() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let (agent, module) = open()?;
    let spin = module.kernel("spin_until")?;
    for options in both_kinds(&agent) {
        let (mut queue, mut batch) = (options.timeout(TIMEOUT).build()?, agent.batch());
        let flags = (0..60).map(|_| agent.signal(0));
        let flags = flags.collect::<Result<Vec<_>>>()?;
        for flag in &flags {
            batch.push(&spin, ONE, (flag.address().offset(8), 20_000_000_u32))?;
        }
        queue.prepare(&spin)?;
        // SAFETY: each kernel reads the low half of a signal's value, which outlives it.
        unsafe { queue.submit(&batch) }?;
        thread::scope(|scope| {
            let closing = scope.spawn(|| queue.close());
            for flag in &flags {
                sleep(TIMEOUT / 25);
                flag.set(1)?;
            }
            closing.join().unwrap()
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn globals_are_the_same_on_both_kinds_of_queue_and_outlast_other_loads() -> Result<()> {
    let (agent, module) = open_with(&["global_add"])?;
    let (add, mut out) = (module.kernel("global_add")?, agent.host_buffer::<u32>(1)?);
    let mut queues = both_kinds(&agent).map(|options| options.build().unwrap());
    agent.set_idle_timeout(Duration::ZERO)?;
    for round in 1..=60 {
        // SAFETY: the kernel writes one element.
        unsafe { queues[round as usize % 2].launch(&add, ONE, (&mut out, 1_u32)) }?;
        if round % 25 == 0 {
            language(&agent)?;
        }
        assert_eq!(out.view()?[0], 100 + round);
        sleep(Duration::from_micros(u64::from(round) * 40));
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn set_up_and_other_queues_go_on_beside_a_running_kernel() -> Result<()> {
    let (agent, module) = open()?;
    let fill = module.kernel("fill")?;
    for options in both_kinds(&agent) {
        let (unused, mut busy) = (language(&agent)?, options.build()?);
        let long = LongKernel::start(&module, &mut busy)?;
        drop(unused);
        for value in 1..4_u32 {
            let (mut queue, mut buffer) = (agent.queue()?, agent.buffer::<u32>(1 << 22)?);
            let mut ends = agent.host_buffer::<u32>(2)?;
            // New pages, at what is likely to be the address of the last round's.
            let mut import = agent.import::<u8, _>(MmapMut::map_anon(1 << 20).unwrap())?;
            buffer.write(999, &[9])?;
            // SAFETY: both buffers are longer than the count.
            unsafe {
                queue.launch(
                    &fill,
                    Grid::linear(1000, 256),
                    (&mut buffer, value, 999_u32),
                )?;
                queue.launch(&fill, ONE, (&mut import, value, 1_u32))?;
            }
            buffer.read(998, &mut ends.view_mut()?)?;
            assert_eq!(*ends.view()?, [value, 9]);
            assert_eq!(import.into_inner()?[..4], value.to_le_bytes());
        }
        long.assert_running();
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_queue_works_and_one_more_is_refused() -> Result<()> {
    let (agent, module) = open_with(&["count"])?;
    let (count, counter) = (module.kernel("count")?, agent.buffer::<u32>(1)?);
    let (kinds, mut queues) = (both_kinds(&agent), Vec::new());
    for n in 0..31 {
        queues.push(kinds[usize::from(n % 8 == 7)].build()?);
    }
    for round in 0..5 * queues.len() {
        // SAFETY: the kernel adds atomically, and all queues finish before the buffer is read.
        unsafe { queues[round % 31].launch(&count, Grid::linear(100, 64), (counter.address(),)) }?;
    }
    assert!(
        agent
            .queue()
            .unwrap_err()
            .to_string()
            .contains("at most 31 queues")
    );
    drop(queues);
    assert_eq!(counter.to_vec()?, [5 * 31 * 100]);
    agent.queue().map(drop)
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_bad_packet_ends_only_its_queue() -> Result<()> {
    let (agent, module) = open_with(&["empty"])?;
    let good = dispatch(&module, "empty")?;
    let packets: [(Packet, &str); 6] = [
        (
            Packet::from(Barrier::DRAIN).with_header(Header::new(PacketType::AgentDispatch)),
            "only kernel dispatch",
        ),
        (
            KernelDispatch::default().into(),
            "not that of a loaded kernel",
        ),
        (
            KernelDispatch {
                workgroup: [1024, 2, 1],
                ..good
            }
            .into(),
            "too large",
        ),
        (
            KernelDispatch {
                grid: [1, 0, 1],
                ..good
            }
            .into(),
            "empty",
        ),
        (
            KernelDispatch {
                group_size: 1 << 20,
                ..good
            }
            .into(),
            "too much group memory",
        ),
        (dispatch(&module, "fill")?.into(), "arguments are missing"),
    ];
    let mut bystander = agent.queue()?;
    for options in both_kinds(&agent) {
        for (packet, words) in packets {
            let mut queue = options.build()?;
            // SAFETY: the first does nothing, and the processor refuses the second.
            unsafe { queue.submit_packets(&[good.into(), packet]) }?;
            let error = queue.wait_idle().unwrap_err();
            assert!(
                matches!(&error, Error::Fault(fault) if fault.kind() == FaultKind::Queue),
                "{error}"
            );
            assert!(error.to_string().contains(words), "{error}");
            bystander.wait_idle()?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_raw_packet_may_have_its_arguments_in_device_memory() -> Result<()> {
    let (agent, module) = open_with(&["count"])?;
    let counter = agent.buffer::<u32>(1)?;
    let block = agent.buffer_from(&[counter.address().get(), 0])?;
    for options in both_kinds(&agent) {
        let mut queue = options.build()?;
        // SAFETY: the kernel adds to the counter, and both buffers outlive the wait.
        unsafe {
            queue.submit_packet(KernelDispatch {
                kernarg: block.address(),
                ..dispatch(&module, "count")?
            })
        }?;
        queue.wait_idle()?;
    }
    assert_eq!(counter.to_vec()?, [2]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_packet_completes_while_a_later_one_waits_to_fetch_its_arguments() -> Result<()> {
    let (agent, module) = open()?;
    let (mut queue, gate, flag) = (agent.queue()?, agent.signal(1)?, agent.signal(0)?);
    let counter = agent.buffer::<u32>(1)?;
    let block = agent.buffer_from(&[counter.address().get(), 0])?;
    let mut closed = [DeviceAddress::NULL; 5];
    closed[0] = gate.address();
    let arguments = (flag.address().offset(8), 20_000_000_u32);
    // SAFETY: all that the packets name outlives the last wait. The gate lets them go at once.
    let (short, long) = unsafe {
        queue.submit_packet(Barrier::all(closed))?;
        let short = queue.launch(&module.kernel("empty")?, ONE, ())?;
        let long = queue.launch(&module.kernel("spin_until")?, ONE, arguments)?;
        queue.submit_packet(KernelDispatch {
            kernarg: block.address(),
            ..dispatch(&module, "count")?
        })?;
        (short, long)
    };
    gate.set(0)?;
    let outcome = short
        .wait_timeout(Duration::from_secs(5))
        .and_then(|()| long.poll());
    flag.set(1)?;
    queue.wait_idle()?;
    assert!(!outcome?);
    assert_eq!(counter.to_vec()?, [1]);
    Ok(())
}

/// There are more such queues than the driver has connections.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn profiling_queues_with_running_kernels_hold_up_no_other() -> Result<()> {
    let (agent, module) = open()?;
    let options = agent.queue_builder().profiling(true);
    let mut queues = (0..12)
        .map(|_| options.build())
        .collect::<Result<Vec<_>>>()?;
    let long = queues
        .iter_mut()
        .map(|queue| LongKernel::start(&module, queue));
    let long = long.collect::<Result<Vec<_>>>()?;
    let mut other = agent.queue()?;
    // SAFETY: the kernel does nothing.
    let short = unsafe { other.launch(&module.kernel("empty")?, ONE, ()) }?;
    short.wait()?;
    long.iter().for_each(LongKernel::assert_running);
    let running = Vec::from_iter(long.iter().map(|long| long.running));
    drop(long);
    for completion in running {
        let mut trace = aql::Trace::new();
        trace.collect(completion)?;
        let span = &trace.spans()[0];
        assert!(span.end - span.start > Duration::from_millis(1));
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn new_device_memory_of_any_size_is_zero() -> Result<()> {
    let (agent, _) = open()?;
    // The pool then reuses its memory.
    let _kept = agent.buffer::<u8>(1)?;
    for bytes in [1, (1 << 20) - 4095, (3 << 20) + 5, (32 << 20) + 1] {
        drop(agent.buffer_from(&vec![0xFF_u8; bytes])?);
        assert!(
            agent.buffer::<u8>(bytes)?.to_vec()? == vec![0; bytes],
            "{bytes}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_first_launch_of_a_kernel_with_a_large_frame_waits_for_no_other() -> Result<()> {
    let (agent, module) = open()?;
    for (bytes, needs_prepare) in [(4096, false), (20_480, true)] {
        let ptx = format!(
            ".version 7.0\n.target sm_70\n.address_size 64\n.entry k(.param .u64 out, .param .u32 index) {{
            .local .align 4 .b8 frame[{bytes}]; .reg .b64 %at, %out; .reg .b32 %r;
            ld.param.u64 %out, [out]; ld.param.u32 %r, [index]; mov.u64 %at, frame;
            st.local.u32 [%at], 0; st.local.u32 [%at+8], 7; mad.wide.u32 %at, %r, 4, %at;
            ld.local.u32 %r, [%at]; st.u32 [%out], %r; }}"
        );
        let kernel = agent.load(&Program::new().ptx(&ptx))?.kernel("k")?;
        let (mut busy, mut queue, mut out) =
            (agent.queue()?, agent.queue()?, agent.buffer::<u32>(1)?);
        if needs_prepare {
            queue.prepare(&kernel)?;
        }
        let long = LongKernel::start(&module, &mut busy)?;
        // SAFETY: the kernel writes one element.
        unsafe { queue.launch(&kernel, ONE, (&mut out, 2_u32)) }?;
        assert_eq!(out.to_vec()?, [7]);
        long.assert_running();
    }
    Ok(())
}

/// Writes `%ntid.x * 1000 + %nctaid.x` for each work-item, with no check of its bounds.
const SIZES: &str = "\u{FEFF}.version 7.0\r\n.target sm_70\r\n.address_size 64\r\n.visible .entry k(.param .u64 out) .maxntid 256 {
    .reg .b32 %r<4>; .reg .b64 %at;
    ld.param.u64 %at, [out];
    mov.u32 %r0, %tid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %ctaid.x; mov.u32 %r3, %nctaid.x;
    mad.lo.u32 %r0, %r2, %r1, %r0; mad.lo.u32 %r1, %r1, 1000, %r3;
    mad.wide.u32 %at, %r0, 4, %at; st.u32 [%at], %r1;
}";

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn cuda_sees_whole_workgroups_on_a_ragged_grid_and_only_the_grid_runs() -> Result<()> {
    let (agent, _) = open()?;
    let kernel = agent.load(&Program::new().ptx(SIZES))?.kernel("k")?;
    assert!(kernel.assumes_whole_workgroups());
    agent
        .queue_builder()
        .resident(true)
        .build()?
        .prepare(&kernel)?;
    for options in both_kinds(&agent) {
        for (items, expected) in [(100, 100_001), (700, 256_003)] {
            let mut out = agent.buffer::<u32>(768)?;
            // SAFETY: there is an element for each work-item.
            unsafe {
                options
                    .build()?
                    .launch(&kernel, Grid::linear(items, 256), (&mut out,))
            }?;
            assert!(out.to_vec()?.into_iter().eq((0..768).map(|i| if i < items {
                expected
            } else {
                0
            })));
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn only_the_grid_runs_whichever_axes_are_ragged() -> Result<()> {
    let (agent, module) = open_with(&["count"])?;
    let count = module.kernel("count")?;
    for options in both_kinds(&agent) {
        let mut queue = options.build()?;
        for items in [[8, 6, 4], [7, 6, 4], [8, 4, 4], [8, 6, 3], [5, 7, 5]] {
            let mut counter = agent.buffer::<u32>(1)?;
            // SAFETY: the kernel adds atomically to one word.
            unsafe { queue.launch(&count, Grid::new(items, [4, 3, 2]), (&mut counter,)) }?;
            assert_eq!(counter.to_vec()?, [items.iter().product::<usize>() as u32]);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn what_cuda_would_refuse_or_get_wrong_is_refused_before_it_is_published() -> Result<()> {
    let (agent, module) = open()?;
    let (cuda, bounded) = (
        language(&agent)?,
        agent.load(&Program::new().ptx(SIZES))?.kernel("k")?,
    );
    let (count, mut queue) = (module.kernel("count")?, agent.queue()?);
    let four = Launch::new(Grid::blocks(4, 32));
    for (kernel, launch, words) in [
        (&bounded, Grid::blocks(1, 512).into(), "1 to 256 work-items"),
        (
            &cuda.kernel("warp_sum")?,
            Grid::linear(100, 64).into(),
            "round the grid up",
        ),
        (
            &cuda.kernel("early_return")?,
            Grid::linear(100, 256).into(),
            "round the grid up",
        ),
        (
            &count,
            Grid::new([1, 1, 65], [1, 1, 65]).into(),
            "64 work-items along its third",
        ),
        (
            &count,
            Grid::new([1, 65_536], [1, 1]).into(),
            "at most 65535 workgroups",
        ),
        (
            &count,
            Grid::linear(1 << 31, 1).into(),
            "along its first axis",
        ),
        (
            &count,
            Grid::linear(u32::MAX as usize, 100).into(),
            "at most 42949672 workgroups",
        ),
        (&count, four.group_memory(1 << 20), "group memory"),
        (&count, four.cluster([3, 1, 1]), "whole clusters"),
        (&count, four.cluster([0, 1, 1]), "1 to 16"),
        (
            &count,
            Launch::new(Grid::blocks(1 << 20, 32)).cooperative(true),
            "fit on the GPU at once",
        ),
    ] {
        // SAFETY: nothing runs.
        let error = unsafe { queue.launch(kernel, launch, (DeviceAddress::NULL,)) }.unwrap_err();
        assert!(
            matches!(error, Error::Launch { problem, .. } if problem != LaunchProblem::Unprepared)
        );
        assert!(error.to_string().contains(words), "{error}");
    }
    assert_eq!(queue.ring()?.write_index().get(), 0);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn code_that_cannot_be_loaded_is_refused_with_the_reason() -> Result<()> {
    let (agent, _) = open()?;
    let fatbin = [
        &0xBA55_ED50_u32.to_le_bytes()[..],
        &[1, 0, 16, 0],
        &1000_u64.to_le_bytes(),
    ]
    .concat();
    for (program, words) in [
        (Program::new(), "no PTX, cubin or fatbin"),
        (Program::new().ptx("int main() {}"), "not 64-bit PTX"),
        (Program::new().ptx(&SIZES[..150]), "never closed"),
        (
            Program::new().ptx(&format!("{SIZES} nonsense")),
            "cannot compile",
        ),
        (Program::new().cubin(SIZES.as_bytes()), "it is neither"),
        (Program::new().cubin(&fatbin), "cut short"),
    ] {
        let error = agent.load(&program).unwrap_err();
        assert!(
            matches!(error, Error::Program(_)) && error.to_string().contains(words),
            "{error}"
        );
    }
    Ok(())
}

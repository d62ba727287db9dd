//! What is particular to the NVIDIA agent: translated CUDA, and a processor that comes and goes.

use aql::packets::{Barrier, Header, KernelDispatch, Packet, PacketType};
use aql::{
    Agent, AgentKind, Error, FaultKind, Grid, Launch, MemoryKind, Module, Program, Result, Wait,
};
use aql_syscalls::{Probe, Threads};
use std::thread::{self, sleep};
use std::time::Duration;

const ONE: Grid = Grid::linear(1, 1);

fn open() -> Result<(Agent, Module)> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let module = agent.load(&Program::new().ptx(aql_kernels::PTX))?;
    Ok((agent, module))
}

fn object(module: &Module, name: &str) -> Result<aql::DeviceAddress> {
    let kernel = module.kernel(name)?;
    let zeros = aql::Packed(&[0; 16][..kernel.argument_size()]);
    Ok(kernel.packet(ONE, (zeros,), &mut [0; 16])?.kernel_object)
}

/// `cuda/tests/language.cu` as clang compiled it, or as another compiler did.
fn language(agent: &Agent) -> Result<Module> {
    let path = std::env::var("AQL_TEST_LANGUAGE_PTX");
    let ptx = path.map(|path| std::fs::read_to_string(path).unwrap());
    agent.load(
        &Program::new().ptx(
            ptx.as_deref()
                .unwrap_or(include_str!("../cuda/tests/language.ptx")),
        ),
    )
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn called_functions_have_ids_group_memory_and_barriers() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let (rotate, mut queue) = (language(&agent)?.kernel("rotate")?, agent.queue()?);
    for (size, groups) in [
        ([5, 3, 2], [1, 1, 1]),
        ([7, 5, 3], [40, 30, 5]),
        ([32, 32, 1], [9, 1, 70]),
    ] {
        let items = [0, 1, 2].map(|d| size[d] * groups[d]);
        let (width, n): (usize, usize) = (size.iter().product(), items.iter().product());
        let input = agent.buffer_from(&Vec::from_iter(0..n as u32))?;
        let mut out = agent.buffer::<u32>(n)?;
        // SAFETY: both buffers have an element for each work-item.
        unsafe { queue.launch(&rotate, Grid::new(items, size), (&input, &mut out)) }?;
        let expected = (0..n)
            .map(|i| ((i / width * width + (i + 1) % width) * 10_usize.pow(i as u32 % 4)) as u32);
        assert!(out.to_vec()?.into_iter().eq(expected), "{size:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn threads_that_have_returned_hold_up_no_barrier() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let (kernel, mut queue) = (language(&agent)?.kernel("early_return")?, agent.queue()?);
    for (size, groups) in [
        (1, 1),
        (2, 9000),
        (33, 5000),
        (100, 3),
        (1000, 700),
        (1024, 1),
    ] {
        let mut out = agent.buffer::<u32>(groups)?;
        // SAFETY: there is an element for each workgroup.
        unsafe { queue.launch(&kernel, Grid::linear(size * groups, size), (&mut out,)) }?;
        let sum = |group| {
            (0..size)
                .step_by(2)
                .map(|item| (group + item) as u32)
                .sum::<u32>()
        };
        assert!(out.to_vec()?.into_iter().eq((0..groups).map(sum)), "{size}");
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn parameters_of_any_size_and_warp_shuffles_work() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let (module, mut queue) = (language(&agent)?, agent.queue()?);
    let (by_value, warp_sum) = (module.kernel("by_value")?, module.kernel("warp_sum")?);
    queue.prepare(&by_value)?;
    let table: [u32; 1000] = std::array::from_fn(|i| (i * i) as u32);
    for n in [64, 1 << 20] {
        let (mut out, grid) = (agent.buffer::<u32>(n)?, Grid::linear(n, 64));
        for times in 1..=40_u16 {
            // SAFETY: there is an element for each work-item.
            unsafe { queue.launch(&by_value, grid, (7_u8, &mut out, times, table)) }?;
        }
        assert!(
            out.to_vec()?
                .into_iter()
                .eq((0..n).map(|i| table[i % 1000] * 40 + 7))
        );
        // SAFETY: as above.
        unsafe { queue.launch(&warp_sum, grid, (&mut out,)) }?;
        assert!(
            out.to_vec()?
                .into_iter()
                .eq((0..n as u32).map(|i| i / 32 * 1024 + 496))
        );
    }
    Ok(())
}

/// Each step reads what another multiprocessor, or the host, has just overwritten, at addresses
/// that it has read before.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn no_cache_serves_a_kernel_stale_data() -> Result<()> {
    let (agent, module) = open()?;
    let (step, mut queue) = (module.kernel("scale_add")?, agent.queue()?);
    for n in [256, 40_000] {
        let mut host = agent.host_buffer::<u32>(n)?;
        let (mut a, mut b) = (agent.buffer::<u32>(n)?, agent.buffer::<u32>(n)?);
        for round in 0..1000 {
            host.view_mut()?.fill(round);
            let grid = |step: u32| Grid::linear(n, 32 << ((round + step) % 4));
            // SAFETY: every buffer has `n` elements.
            unsafe {
                queue.launch(&step, grid(0), (&host, &mut a, 1_u32, 1_u32, n as u32))?;
                queue.launch(&step, grid(1), (&a, &mut b, 3_u32, 0_u32, n as u32))?;
                queue.launch(&step, grid(2), (&b, &mut a, 1_u32, 2_u32, n as u32))?;
                queue.launch(&step, grid(3), (&a, &mut host, 2_u32, 0_u32, n as u32))?;
            }
            assert!(
                host.view()?.iter().all(|&value| value == 6 * round + 10),
                "{n}, {round}"
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_packet_that_looks_like_a_free_slot_still_runs() -> Result<()> {
    let (agent, module) = open()?;
    let mut queue = agent.queue_builder().capacity(64).build()?;
    let signal = agent.signal(200)?;
    let packet = KernelDispatch {
        kernel_object: object(&module, "empty")?,
        private_size: 0xA5C3_0001,
        completion: signal.address(),
        ..KernelDispatch::default()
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
fn the_processor_comes_back_and_globals_survive_its_rebuilding() -> Result<()> {
    let (agent, module) = open()?;
    let (add, mut queue) = (module.kernel("global_add")?, agent.queue()?);
    let mut out = agent.host_buffer::<u32>(1)?;
    agent.set_idle_timeout(Duration::ZERO)?;
    for round in 1..=300 {
        // SAFETY: the kernel writes one element.
        unsafe { queue.launch(&add, ONE, (&mut out, 1_u32)) }?;
        if round % 100 == 50 {
            language(&agent)?;
        }
        assert_eq!(out.view()?[0], 100 + round);
        sleep(Duration::from_micros(u64::from(round) * 20));
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn set_up_and_other_queues_go_on_beside_a_running_kernel() -> Result<()> {
    let (agent, module) = open()?;
    let (gate, fill) = (module.kernel("spin_until")?, module.kernel("fill")?);
    let (mut blocked, flag) = (agent.queue()?, agent.signal(0)?);
    // SAFETY: the kernel reads the low half of the signal's value.
    let running =
        unsafe { blocked.launch(&gate, ONE, (flag.address().offset(8).get(), 5_000_000_u32)) }?;
    sleep(Duration::from_millis(300));

    let n = 1 << 25;
    for value in 1..4_u32 {
        let (mut queue, mut buffer) = (agent.queue()?, agent.buffer::<u32>(n)?);
        let mut ends = agent.host_buffer::<u32>(2)?;
        buffer.write(n - 1, &[9])?;
        // SAFETY: the buffer is longer than the count.
        unsafe {
            queue.launch(
                &fill,
                Grid::linear(n, 256),
                (&mut buffer, value, n as u32 - 1),
            )
        }?;
        buffer.read(n - 2, &mut ends.view_mut()?)?;
        assert_eq!(*ends.view()?, [value, 9]);
    }
    assert!(!running.poll()?, "something waited for the running kernel");
    flag.set(1)?;
    running.wait()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn dropped_memory_can_be_allocated_again_while_the_processor_stays() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    agent.set_idle_timeout(Duration::MAX)?;
    let mut queue = agent.queue()?;
    let before = agent.budget(MemoryKind::Device)?.free;
    for _ in 0..3 {
        let buffer = agent.buffer::<u8>(1 << 30)?;
        queue.wait_idle()?;
        assert!(agent.budget(MemoryKind::Device)?.free <= before - (1 << 30));
        drop(buffer);
    }
    assert!(agent.budget(MemoryKind::Device)?.free > before - (1 << 28));
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_seat_works_and_one_more_queue_is_refused() -> Result<()> {
    let (agent, module) = open()?;
    let (count, counter) = (module.kernel("count")?, agent.buffer::<u32>(1)?);
    let mut queues = Vec::new();
    for _ in 0..31 {
        queues.push(agent.queue()?);
        for queue in &mut queues {
            let launch = Launch::new(Grid::linear(100_000, 128));
            // SAFETY: the kernel adds atomically, and all queues finish before the buffer is read.
            unsafe { queue.launch(&count, launch, (counter.address().get(),)) }?;
        }
    }
    assert!(
        agent
            .queue()
            .unwrap_err()
            .to_string()
            .contains("at most 31 queues")
    );
    drop(queues);
    assert_eq!(counter.to_vec()?, [31 * 32 / 2 * 100_000]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_bad_packet_ends_only_its_queue() -> Result<()> {
    let (agent, module) = open()?;
    let good = KernelDispatch {
        kernel_object: object(&module, "empty")?,
        ..KernelDispatch::default()
    };
    let packets: [Packet; 5] = [
        Packet::from(Barrier::DRAIN).with_header(Header::new(PacketType::AgentDispatch)),
        KernelDispatch::default().into(),
        KernelDispatch {
            workgroup: [1024, 2, 1],
            ..good
        }
        .into(),
        KernelDispatch {
            group_size: 1 << 20,
            ..good
        }
        .into(),
        KernelDispatch {
            kernel_object: object(&module, "fill")?,
            ..good
        }
        .into(),
    ];
    let mut bystander = agent.queue()?;
    for packet in packets {
        let mut queue = agent.queue()?;
        // SAFETY: the processor refuses the packet.
        unsafe { queue.submit_packet(packet) }?;
        let error = queue.wait_idle().unwrap_err();
        assert!(
            matches!(&error, Error::Fault(fault) if fault.kind() == FaultKind::Queue),
            "{error}"
        );
        bystander.wait_idle()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_hundred_million_dispatches_from_eight_threads_lose_repeat_and_tear_nothing() -> Result<()> {
    const THREADS: u64 = 8;
    const TOTAL: u64 = 100_000_000;
    let (agent, module) = open()?;
    let kernel = module.kernel("checksum")?;
    let options = agent.queue_builder().capacity(8192).wait(Wait::Spin);
    let queue = options.wait_when_full(true).build_shared()?;
    let (totals, seen) = (
        agent.buffer::<u64>(3)?,
        agent.buffer::<u32>(TOTAL as usize)?,
    );
    let (launch, buffers) = (
        Launch::new(ONE).barrier(false),
        (totals.address(), seen.address()),
    );

    let submit = |first: u64| -> Result<u64> {
        let mut sum = 0_u64;
        for id in (first..TOTAL).step_by(THREADS as usize) {
            let (a, b) = (id.wrapping_mul(0xD1B5_4A32_D192_ED03), !id);
            let check = aql_kernels::checksum(id, a, b);
            sum = sum.wrapping_add(check);
            // SAFETY: the kernel adds atomically within the buffers, which outlive the work.
            unsafe { queue.launch(&kernel, launch, (buffers.0, buffers.1, id, a, b, check)) }?;
        }
        Ok(sum)
    };
    let run = |probe: &Probe| {
        thread::scope(|scope| {
            let spawn = |first| scope.spawn(move || probe.watch(|| submit(first)));
            let threads = Vec::from_iter((0..THREADS).map(spawn));
            let sums = threads
                .into_iter()
                .map(|thread| thread.join().unwrap().unwrap().unwrap());
            sums.fold(0, u64::wrapping_add)
        })
    };
    let (sum, report) = aql_syscalls::count(Threads::Chosen, run).unwrap();
    assert_eq!(report.syscalls().total(), 0, "{}", report.syscalls());
    queue.wait_idle()?;
    assert_eq!(totals.to_vec()?, [TOTAL, sum, 0]);
    assert_eq!(seen.to_vec()?.iter().position(|&times| times != 1), None);
    Ok(())
}

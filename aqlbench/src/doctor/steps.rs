//! The self-test, from opening the driver to provoking faults. Each step adds one thing.

use std::process;

use anyhow::{anyhow, bail, ensure};
use aql::{
    Agent, AgentKind, Buffer, Completion, Error, FaultKind, Feature, Grid, Launch, Trace, Wait,
};
use aql_kfd::Ioctl;

use super::message::{Message, Status, send};
use super::patient::{self, Patient, Verdict, kernel, passed, verify};
use super::{assumptions, facts, fences, nvidia};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Grade {
    /// Later steps mean nothing without it.
    Foundation,
    Independent,
    /// Runs only with `--faults`.
    Risky,
}

pub(super) struct Step {
    pub(super) name: &'static str,
    pub(super) grade: Grade,
    pub(super) run: fn(&Patient) -> Verdict,
}

const fn step(name: &'static str, grade: Grade, run: fn(&Patient) -> Verdict) -> Step {
    Step { name, grade, run }
}

#[rustfmt::skip]
const AMD: &[Step] = &[
    step("discover",       Grade::Foundation,  facts::discover),
    step("open",           Grade::Foundation,  facts::bring_up),
    step("queue",          Grade::Foundation,  queue),
    step("empty-kernel",   Grade::Foundation,  empty_kernel),
    step("host-memory",    Grade::Independent, host_memory),
    step("device-memory",  Grade::Independent, device_memory),
    step("ring-laps",      Grade::Independent, ring_laps),
    step("group-memory",   Grade::Independent, group_memory),
    step("scratch",        Grade::Independent, scratch),
    step("copy-engine",    Grade::Independent, copy_engine),
    step("import",         Grade::Independent, import),
    step("dma-buf",        Grade::Independent, dma_buf),
    step("timestamps",     Grade::Independent, timestamps),
    step("interrupt",      Grade::Independent, assumptions::interrupt),
    step("late-mailbox",   Grade::Independent, assumptions::late_mailbox),
    step("no-mailbox",     Grade::Independent, assumptions::no_mailbox),
    step("code-reload",    Grade::Independent, assumptions::code_reload),
    step("address-reuse",  Grade::Independent, assumptions::address_reuse),
    step("visible-memory", Grade::Independent, assumptions::visible_memory),
    step("vram-arguments", Grade::Independent, fences::vram_arguments),
    step("graph-fences",   Grade::Independent, fences::graph),
    step("few-waves",      Grade::Independent, assumptions::few_waves),
    step("printf",         Grade::Independent, super::services::printf),
    step("trap",           Grade::Risky,       trap),
    step("page-fault",     Grade::Risky,       page_fault),
];

#[rustfmt::skip]
const NVIDIA: &[Step] = &[
    step("discover",       Grade::Foundation,  nvidia::discover),
    step("open",           Grade::Foundation,  facts::bring_up),
    step("queue",          Grade::Foundation,  queue),
    step("empty-kernel",   Grade::Foundation,  empty_kernel),
    step("host-memory",    Grade::Independent, host_memory),
    step("device-memory",  Grade::Independent, device_memory),
    step("ring-laps",      Grade::Independent, ring_laps),
    step("group-memory",   Grade::Independent, group_memory),
    step("copy-engine",    Grade::Independent, copy_engine),
    step("import",         Grade::Independent, import),
    step("timestamps",     Grade::Independent, timestamps),
    step("graph-fences",   Grade::Independent, fences::graph),
    step("resident-queue", Grade::Independent, resident_queue),
    step("trap",           Grade::Risky,       trap),
    step("page-fault",     Grade::Risky,       page_fault),
];

pub(super) fn of(patient: &Patient) -> &'static [Step] {
    match patient.selector.kind() {
        AgentKind::Cuda => NVIDIA,
        _ => AMD,
    }
}

/// Runs the step called `name`, telling the supervisor as it goes, and exits.
pub(super) fn perform(patient: &Patient, name: &str) -> ! {
    let observe = |ioctl| match ioctl {
        Ioctl::Started(name) => send(Message::IoctlStarted(name.into())),
        Ioctl::Ended(errno) => send(Message::IoctlEnded(errno.unwrap_or(0))),
        _ => {}
    };
    let verdict = match of(patient).iter().find(|step| step.name == name) {
        Some(step) => aql_kfd::observe(observe, || (step.run)(patient)),
        None => Err(anyhow!("there is no such step")),
    };
    let (status, detail) = verdict.unwrap_or_else(|error| {
        facts::diagnose(&error);
        (Status::Failed, format!("{error:#}"))
    });
    send(Message::Verdict(status, detail));
    process::exit(0)
}

/// Not a multiple of the workgroup size, so that the last workgroup is partial.
const ELEMENTS: usize = 1000;
const GRID: Grid = Grid::linear(ELEMENTS, 64);

fn ramp() -> Vec<u32> {
    (0..ELEMENTS as u32).collect()
}

fn queue(patient: &Patient) -> Verdict {
    let mut queue = patient.queue(&patient.open()?).wait(Wait::Spin).build()?;
    queue.wait_idle()?;
    passed("the doorbell was heard, and a barrier completed")
}

fn empty_kernel(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    let (empty, mut queue) = (kernel(&agent, "empty")?, patient.queue(&agent).build()?);
    // SAFETY: the kernel does nothing.
    unsafe { queue.launch(&empty, Grid::SINGLE, ()) }?.wait_with(Wait::Spin)?;
    passed("code was loaded, caches were invalidated, and it ran")
}

/// Has a kernel compute `y` from `x`, which holds the [`ramp`], and checks it.
fn compute<X, Y>(
    patient: &Patient,
    x: &Buffer<u32, X>,
    mut y: Buffer<u32, Y>,
) -> anyhow::Result<()> {
    let agent: &Agent = x.agent();
    let (scale, mut queue) = (kernel(agent, "scale_add")?, patient.queue(agent).build()?);
    // SAFETY: the kernel keeps to the first `ELEMENTS` of each buffer, and writes only `y`.
    unsafe { queue.launch(&scale, GRID, (x, &mut y, 3u32, 5u32, ELEMENTS as u32)) }?;
    verify(&y.to_vec()?, |i| 3 * i + 5)
}

fn host_memory(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    compute(
        patient,
        &agent.host_buffer_from(&ramp())?,
        agent.host_buffer(ELEMENTS)?,
    )?;
    passed("a kernel read and wrote it")
}

fn device_memory(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    let (x, y) = (agent.buffer_from(&ramp())?, agent.buffer(ELEMENTS)?);
    verify(&x.to_vec()?, |i| i)?;
    verify(&y.to_vec()?, |_| 0)?;
    compute(patient, &x, y)?;
    passed("it was cleared, and the host and a kernel read and wrote it")
}

fn ring_laps(patient: &Patient) -> Verdict {
    laps(patient, false)
}

fn resident_queue(patient: &Patient) -> Verdict {
    laps(patient, true)
}

/// Every launch has other arguments, so one that is lost, repeated or stale changes the totals.
fn laps(patient: &Patient, resident: bool) -> Verdict {
    const LAUNCHES: u64 = 200;
    let agent = patient.open()?;
    let (checksum, mut totals) = (kernel(&agent, "checksum")?, agent.host_buffer::<u64>(3)?);
    let mut queue = patient
        .queue(&agent)
        .capacity(64)
        .resident(resident)
        .wait_when_full(true)
        .build()?;
    queue.prepare(&checksum)?;
    let mut sum = 0u64;
    for id in 0..LAUNCHES {
        let check = aql_kernels::checksum(id, !id, id << 7);
        sum = sum.wrapping_add(check);
        let arguments = (&mut totals, aql::Null, id, !id, id << 7, check);
        // SAFETY: with a null table, the kernel writes only the three totals.
        unsafe { queue.launch(&checksum, Grid::SINGLE, arguments) }?;
    }
    let totals = totals.to_vec()?;
    ensure!(
        totals == [LAUNCHES, sum, 0],
        "good launches, their sum and torn ones: {totals:?}"
    );
    passed(format!(
        "{LAUNCHES} launches through 64 slots each ran once"
    ))
}

fn group_memory(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    let (reduce, mut queue) = (
        kernel(&agent, "reduce_dynamic")?,
        patient.queue(&agent).build()?,
    );
    let (input, mut sums) = (agent.host_buffer_from(&ramp())?, agent.host_buffer(4)?);
    let launch = Launch::new(Grid::linear(ELEMENTS, 250)).group_memory(4 * 250);
    // SAFETY: there is a sum for each workgroup, and a word of group memory for each work-item.
    unsafe { queue.launch(&reduce, launch, (&input, &mut sums, ELEMENTS as u32)) }?;
    verify(&sums.to_vec()?, |group| {
        (250 * group..250 * (group + 1)).sum()
    })?;
    passed("workgroups added up their inputs in it")
}

fn scratch(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    let (scratch, builder) = (kernel(&agent, "scratch")?, patient.queue(&agent));
    let size = scratch.private_size();
    for (first_size, how) in [(size, "given at creation"), (0, "added later")] {
        let mut queue = builder.clone().private_memory(first_size).build()?;
        let mut out = agent.host_buffer(ELEMENTS)?;
        let run = || {
            queue.prepare(&scratch)?;
            // SAFETY: the kernel writes the first `ELEMENTS`.
            unsafe { queue.launch(&scratch, GRID, (&mut out, ELEMENTS as u32)) }?;
            verify(&out.to_vec()?, |i| {
                2 * i + (i % 64).pow(2) + ((7 * i + 3) % 64).pow(2)
            })
        };
        patient::stage(&format!("with scratch {how}"), run)?;
    }
    passed(format!(
        "{size} bytes a work-item, given at creation and added later"
    ))
}

fn copy_engine(patient: &Patient) -> Verdict {
    patient.with(Feature::CopyEngine, |agent| {
        let (scale, builder) = (kernel(agent, "scale_add")?, patient.queue(agent));
        let (mut queue, mut copies) = (builder.build()?, builder.build_copy()?);
        let (mut x, mut y) = (agent.buffer(ELEMENTS)?, agent.buffer(ELEMENTS)?);
        let mut host = agent.host_buffer_from(&ramp())?;
        // Whether the host waits after the upload and after the kernel, or leaves it to the device.
        let stages = [
            ([true, true], "with the host waiting between"),
            ([false, true], "with a kernel waiting for a copy"),
            ([false, false], "with a copy waiting for a kernel"),
        ];
        for (round, (host_waits, stage)) in (1..).zip(stages) {
            let settle = |work: Completion, step: usize| match host_waits[step] {
                true => work.wait(),
                false => Ok(()),
            };
            let run = || {
                settle(copies.copy(&mut x, &host)?, 0)?;
                let arguments = (&x, &mut y, 1u32, 1u32, ELEMENTS as u32);
                // SAFETY: the kernel keeps to the first `ELEMENTS` of each, and writes only `y`.
                settle(unsafe { queue.launch(&scale, GRID, arguments) }?, 1)?;
                copies.copy(&mut host, &y)?;
                verify(&host.to_vec()?, |i| i + round)
            };
            patient::stage(stage, run)?;
        }
        passed("copies and kernels waited for each other on the device")
    })
}

fn import(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    let import = |elements| agent.import(elements).map_err(Error::from);
    compute(patient, &import(ramp())?, import(vec![0; ELEMENTS])?)?;
    passed("a kernel used the heap in place")
}

fn dma_buf(patient: &Patient) -> Verdict {
    patient.with(Feature::DmaBufImport, |agent| {
        let original = agent.buffer_from(&ramp())?;
        let imported = agent.import_dma_buf(original.export_dma_buf()?)?;
        compute(patient, &imported, agent.host_buffer(ELEMENTS)?)?;
        passed("a kernel read an export of this GPU's through its import")
    })
}

fn timestamps(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    let (empty, mut trace) = (kernel(&agent, "empty")?, Trace::new());
    let mut queue = patient.queue(&agent).profiling(true).build()?;
    let before = std::time::Instant::now();
    // SAFETY: the kernel does nothing.
    trace.collect(unsafe { queue.launch(&empty, Grid::SINGLE, ()) }?)?;
    let slack = std::time::Duration::from_millis(50);
    let plausible = before - slack..std::time::Instant::now() + slack;
    match trace.spans() {
        [span] if plausible.contains(&span.start) && plausible.contains(&span.end) => {
            passed(format!("the empty kernel took {:?}", span.end - span.start))
        }
        spans => bail!("a launch within {plausible:?} was timed as {spans:?}"),
    }
}

fn expect_fault(result: aql::Result<()>, kind: FaultKind) -> Verdict {
    match result {
        Err(Error::Fault(fault)) if fault.kind() == kind => passed(fault.to_string()),
        Err(error) => Err(error.into()),
        Ok(()) => bail!("the kernel completed as if nothing had happened"),
    }
}

fn trap(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    if let Some(reason) = patient::lacks_traps(&agent)? {
        return Ok((Status::Skipped, reason.into()));
    }
    let (trap, mut queue) = (kernel(&agent, "trap")?, patient.queue(&agent).build()?);
    // SAFETY: the kernel touches no memory.
    expect_fault(
        unsafe { queue.launch(&trap, Grid::SINGLE, ()) }?.wait(),
        FaultKind::Kernel,
    )
}

fn page_fault(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    let (store, mut queue) = (kernel(&agent, "store")?, patient.queue(&agent).build()?);
    let buffer = agent.host_buffer::<u8>(4096)?;
    // On AMD a guard page follows each buffer. NVIDIA's driver packs them, but keeps off page 1.
    let unmapped = match agent.kind() {
        AgentKind::Cuda => 4096,
        _ => buffer.address().get() + 4096,
    };
    // SAFETY: the page is never mapped, so the store changes nothing.
    let stored = unsafe { queue.launch(&store, Grid::SINGLE, (unmapped, 1u32)) }?;
    expect_fault(stored.wait(), FaultKind::Memory)
}

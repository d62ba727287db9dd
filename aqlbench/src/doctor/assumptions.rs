//! Questions that only hardware can answer, because firmware is closed and no source settles them.

use std::mem::offset_of;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use aql::packets::SignalBlock;
use aql::{Feature, Grid, MemoryKind, Program, Wait};
use aql_codeobj::{CodeObject, Reader};

use super::message::Status;
use super::patient::{self, Patient, Verdict, kernel, passed, verify};

/// Long enough for a kernel to have started, or for an interrupt to have reached the driver.
const SETTLE: Duration = Duration::from_millis(100);

/// When a signal's mailbox is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mailbox {
    BeforeSubmission,
    WhileRunning,
    Never,
}

/// Whether a kernel's completion raises an interrupt.
fn interrupts(patient: &Patient, mailbox: Mailbox) -> Result<bool> {
    let agent = patient.open()?;
    let (gpu, spin) = (patient::gpu(&agent)?, kernel(&agent, "spin_until")?);
    let (flag, done) = (agent.signal(0)?, agent.signal(1)?);
    let mut arguments = agent.host_buffer::<u8>(spin.argument_size())?;
    // Declared last, so that it stops before what its packet points at is freed.
    let mut queue = patient.queue(&agent).wait(Wait::Spin).build()?;
    queue.prepare(&spin)?;
    queue.wait_idle()?;

    let word = flag.address().get() + offset_of!(SignalBlock, value) as u64;
    let mut packet = spin.packet(Grid::SINGLE, (word, u32::MAX), &mut arguments.view_mut()?)?;
    (packet.kernarg, packet.completion) = (arguments.address(), done.address());
    // SAFETY: the host sees an AMD GPU's signals at the same address, and `done` keeps this one.
    let signal = unsafe { &*done.address().as_ptr::<aql_doorbell::Signal>() };
    let write_if = |moment| {
        if mailbox == moment {
            signal.request_interrupt(gpu.interrupt());
        }
    };

    write_if(Mailbox::BeforeSubmission);
    // SAFETY: the kernel is prepared and only reads `flag`; all three outlive the queue.
    unsafe { queue.submit_packet(packet) }?;
    thread::sleep(SETTLE);
    ensure!(done.value()? == 1, "the kernel ended before it was told to");
    write_if(Mailbox::WhileRunning);
    // This uses up any earlier wake-up.
    gpu.sleep(gpu.age(), Duration::ZERO)?;
    let age = gpu.age();
    flag.set(1)?;
    queue.wait_for(&done)?;
    thread::sleep(SETTLE);

    // Before interface 1.14 the driver keeps no count, and only an early return tells.
    let (counts, started) = (gpu.kfd().version().1 >= 14, Instant::now());
    let patience = if counts { Duration::ZERO } else { 10 * SETTLE };
    gpu.sleep(age, patience)?;
    Ok(match counts {
        true => gpu.age() != age,
        false => started.elapsed() < patience - SETTLE,
    })
}

pub(super) fn interrupt(patient: &Patient) -> Verdict {
    let raised = interrupts(patient, Mailbox::BeforeSubmission)?;
    ensure!(
        raised,
        "a mailbox written before submission raised no interrupt"
    );
    passed("a mailbox written before submission raises an interrupt")
}

/// Waits ask for their interrupt only as they fall asleep.
pub(super) fn late_mailbox(patient: &Patient) -> Verdict {
    if interrupts(patient, Mailbox::WhileRunning)? {
        return passed("so does one written while the kernel runs");
    }
    let warning = "one written while the kernel runs does not: sleeping waits end up to an eighth \
                   late, unless the queue is built with `always_interrupt`";
    Ok((Status::Warning, warning.into()))
}

pub(super) fn no_mailbox(patient: &Patient) -> Verdict {
    if interrupts(patient, Mailbox::Never)? {
        return Ok((
            Status::Warning,
            "a signal with no mailbox woke a sleeper".into(),
        ));
    }
    passed("a signal with no mailbox wakes nobody")
}

/// The file of `object`, in which `fill` ends at its first instruction.
fn with_idle_fill(object: &CodeObject, end_program: u32) -> Result<Vec<u8>> {
    let (image, descriptor) = (object.image(0)?, object.kernel("fill")?.descriptor_offset());
    let entry: i64 = bytemuck::pod_read_unaligned(&image[descriptor as usize + 16..][..8]);
    let code = &image[descriptor.wrapping_add_signed(entry) as usize..][..256];
    let mut file = object.as_bytes().to_vec();
    let at = file.windows(code.len()).position(|bytes| bytes == code);
    file[at.context("`fill` is not in its file")?..][..4]
        .copy_from_slice(&end_program.to_le_bytes());
    Ok(file)
}

/// Loads two versions of a kernel in turn. Without an invalidation that works, code at a reused
/// address would run as the version before.
pub(super) fn code_reload(patient: &Patient) -> Verdict {
    const ROUNDS: u32 = 6;
    let agent = patient.open()?;
    let gpu = patient::gpu(&agent)?;
    let (major, minor, stepping) = gpu.node().target().version();
    let version = major * 10000 + minor * 100 + stepping;
    let target =
        aql_codeobj::Target::from_kfd(version, gpu.kfd().xnack(), gpu.node().has_sram_ecc());
    let objects = Reader::new(aql_kernels::AMDGPU).select(target.context("unknown target")?)?;
    let end_program = if major < 11 { 0xBF81_0000 } else { 0xBFB0_0000 };
    let versions = [
        objects[0].as_bytes(),
        &with_idle_fill(&objects[0], end_program)?,
    ];

    // Enough workgroups to reach the caches of every compute unit.
    let count = 64 * agent.compute_units() as usize;
    let (mut queue, mut out) = (patient.queue(&agent).build()?, agent.host_buffer(count)?);
    let mut addresses = Vec::new();
    for round in 0..ROUNDS {
        let module = agent.load(&Program::new().amdgpu(versions[round as usize % 2]))?;
        addresses.push(module.global("accumulator")?.0);
        let (fill, arguments) = (module.kernel("fill")?, (&mut out, round + 1, count as u32));
        // SAFETY: either version writes at most `count` elements.
        unsafe { queue.launch(&fill, Grid::linear(count, 64), arguments) }?;
        verify(&out.to_vec()?, |_| round / 2 * 2 + 1).with_context(|| format!("load {round}"))?;
    }
    match addresses
        .windows(2)
        .filter(|pair| pair[0] == pair[1])
        .count()
    {
        0 => Ok((
            Status::Warning,
            "no address was reused, so nothing was shown".into(),
        )),
        reused => passed(format!(
            "new code ran at the old code's address, {reused} times"
        )),
    }
}

/// Makes queues and buffers where others have just been. The library flushes no TLB itself, and
/// uses memory as soon as the driver has mapped it.
pub(super) fn address_reuse(patient: &Patient) -> Verdict {
    const ROUNDS: u32 = 8;
    let agent = patient.open()?;
    let fill = kernel(&agent, "fill")?;
    for round in 1..=ROUNDS {
        let (mut queue, mut out) = (patient.queue(&agent).build()?, agent.buffer(1)?);
        // SAFETY: the kernel writes one element.
        unsafe { queue.launch(&fill, Grid::SINGLE, (&mut out, round, 1u32)) }?;
        verify(&out.to_vec()?, |_| round).with_context(|| format!("queue {round}"))?;
    }
    passed(format!(
        "{ROUNDS} queues and buffers in turn saw no stale mapping"
    ))
}

/// The host reaches VRAM through a cache, the HDP. ROCr flushes that, and the library does not. Each
/// round writes new values where the last round's may still be cached.
pub(super) fn visible_memory(patient: &Patient) -> Verdict {
    const ROUNDS: u32 = 8;
    const COUNT: usize = 256;
    patient.with(Feature::VisibleDeviceMemory, |agent| {
        let (scale, mut queue) = (kernel(agent, "scale_add")?, patient.queue(agent).build()?);
        let allocate = || agent.buffer_in::<u32>(MemoryKind::VisibleDevice, COUNT);
        let (mut x, mut y, mut copied) = (allocate()?, allocate()?, agent.host_buffer(COUNT)?);
        let has_engine = agent.support(Feature::CopyEngine).is_yes();
        let mut copies = has_engine
            .then(|| patient.queue(agent).build_copy())
            .transpose()?;
        for round in 1..=ROUNDS {
            x.write(0, &[round; COUNT])?;
            if let Some(copies) = &mut copies {
                copies.copy(&mut copied, &x)?;
                verify(&copied.to_vec()?, |_| round)
                    .with_context(|| format!("a copy of the host's write {round}"))?;
            }
            let arguments = (&x, &mut y, 3u32, 0u32, COUNT as u32);
            // SAFETY: the kernel keeps to the first `COUNT` of each buffer, and writes only `y`.
            unsafe { queue.launch(&scale, Grid::linear(COUNT, 64), arguments) }?;
            verify(&y.to_vec()?, |_| 3 * round)
                .with_context(|| format!("the host's read {round}"))?;
        }
        passed("the host read and wrote VRAM in place, with no stale data and no HDP flush")
    })
}

/// ROCr gives scratch fewer slots than the GPU has waves for one dispatch at a time. The library
/// keeps such scratch, and counts on further waves waiting for a slot.
pub(super) fn few_waves(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    let (scratch, mut queue) = (
        kernel(&agent, "scratch")?,
        patient.queue(&agent).scratch_budget(0).build()?,
    );
    queue.prepare(&scratch)?;
    // At least four times the waves that there are slots for.
    let count = 2048 * patient::gpu(&agent)?.node().shader_engines();
    for _ in 0..2 {
        let mut out = agent.host_buffer(count as usize)?;
        // SAFETY: the kernel writes the first `count` elements.
        unsafe {
            queue.launch(
                &scratch,
                Grid::linear(count as usize, 64),
                (&mut out, count),
            )
        }?;
        verify(&out.to_vec()?, |i| {
            2 * i + (i % 64).pow(2) + ((7 * i + 3) % 64).pow(2)
        })?;
    }
    passed("a large grid ran with the least scratch that a queue can have")
}

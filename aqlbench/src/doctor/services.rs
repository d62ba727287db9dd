//! The steps in which a kernel calls the host.

use std::io::Read;

use anyhow::ensure;
use aql::{Grid, Program};

use super::message::Status;
use super::patient::{self, Patient, Verdict, passed};

/// Takes atomics on host memory, an interrupt from a running wave, and the listener's answer.
pub(super) fn printf(patient: &Patient) -> Verdict {
    const EXPECTED: &str = "a line of more than one hostcall's 56 bytes, with a number in it: 42\n";
    let agent = patient.open()?;
    if let Some(reason) = patient::gpu(&agent)?.lacks(aql_kfd::Feature::HostAtomics) {
        return Ok((Status::Skipped, reason.into()));
    }
    let (mut output, sink) = std::io::pipe()?;
    agent.print_to(sink)?;
    let program = Program::new().amdgpu(aql_kernels::AMDGPU_HOST_CALLS);
    let (print, mut queue) = (
        agent.load(&program)?.kernel("print")?,
        patient.queue(&agent).build()?,
    );
    let message = aql_kernels::printf_message(false, &EXPECTED.replace("42", "%d"), &[42]);
    let (words, mut result) = (
        agent.host_buffer_from(&message)?,
        agent.host_buffer::<i64>(1)?,
    );
    let arguments = (&words, &mut result, message.len() as u32, 0u32);
    // SAFETY: the kernel reads the message, and writes one result.
    unsafe { queue.launch(&print, Grid::SINGLE, arguments) }?.wait()?;

    // This closes the pipe.
    agent.print_to(std::io::sink())?;
    let (mut printed, result) = (String::new(), result.to_vec()?[0]);
    output.read_to_string(&mut printed)?;
    ensure!(
        printed == EXPECTED && result == EXPECTED.len() as i64,
        "the kernel printed {printed:?}, and printf returned {result}"
    );
    passed("a kernel printed through the host, and got its answer")
}

//! Keeping a measuring thread on one CPU.

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The CPUs that this thread may run on.
pub(crate) fn allowed() -> Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD).context("cannot read the CPU affinity")?;
    Ok((0..CpuSet::count())
        .filter(|&cpu| set.is_set(cpu) == Ok(true))
        .collect())
}

/// Pins this thread for good. Threads inherit that, so open agents and queues on another one.
pub(crate) fn to(cpu: usize) -> Result<()> {
    let allowed = allowed()?;
    ensure!(
        allowed.contains(&cpu),
        "cannot pin to CPU {cpu}: this process may use {allowed:?}"
    );
    let mut set = CpuSet::new();
    set.set(cpu)
        .and_then(|()| sched_setaffinity(THIS_THREAD, &set))
        .with_context(|| format!("cannot pin to CPU {cpu}"))
}

//! Keeping a measuring thread on one CPU.

use anyhow::{Context, Result, bail};
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The CPUs that this thread may run on.
pub(crate) fn allowed() -> Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD).context("cannot read the CPU affinity")?;
    Ok((0..CpuSet::count())
        .filter(|&cpu| set.is_set(cpu) == Ok(true))
        .collect())
}

/// The CPU that this thread is on now.
pub(crate) fn current() -> Result<usize> {
    sched_getcpu().context("cannot tell which CPU this is")
}

/// Sets `cpus` aside for threads that will pin themselves [`to`] them: this thread, and those that
/// it starts from now on, keep to the other CPUs if there are any.
pub(crate) fn reserve(cpus: &[usize]) -> Result<()> {
    let mut allowed = allowed()?;
    if let Some(cpu) = cpus.iter().find(|cpu| !allowed.contains(cpu)) {
        bail!("cannot pin to CPU {cpu}: this process may use {allowed:?}");
    }
    allowed.retain(|cpu| !cpus.contains(cpu));
    if allowed.is_empty() {
        Ok(())
    } else {
        to(&allowed)
    }
}

/// Keeps this thread to `cpus` for good. Threads that it starts inherit that.
pub(crate) fn to(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    (cpus.iter().try_for_each(|&cpu| set.set(cpu)))
        .and_then(|()| sched_setaffinity(THIS_THREAD, &set))
        .with_context(|| format!("cannot pin to CPUs {cpus:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_cpu_is_left_to_the_thread_that_pins_itself() {
        let check = || {
            let all = allowed().unwrap();
            let (first, rest) = all.split_at(1);
            reserve(first).unwrap();
            assert_eq!(
                allowed().unwrap(),
                if rest.is_empty() { first } else { rest }
            );
            to(first).unwrap();
            assert_eq!(allowed().unwrap(), first);
        };
        std::thread::spawn(check).join().unwrap();
    }
}

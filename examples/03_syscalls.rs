//! Lesson 3: where the kernel is entered.
//!
//! Does allocating memory enter the operating system's kernel? Yes. Memory that a GPU can reach
//! must be in the GPU's page tables, which only the driver may write. Whatever changes what the
//! device is *allowed* to do takes a system call; using what it is already allowed takes none. So
//! you allocate once and cut the memory up yourself, which is all that a pool is.
//!
//! Nothing here is taken on trust: a seccomp filter has Linux report each call of this thread.
//! The CPU agent's set-up is files, threads and `mmap`; a GPU's is mostly `ioctl`, as lesson 4 shows.

use aql::packets::Barrier;
use aql::{Agent, Error, Grid, Wait};
use aql_syscalls::{Probe, Threads};
use std::io::{self, Read, Write};
use std::thread;
use std::time::Duration;

const JOBS: usize = 1000;

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (agent, ours) = aql_syscalls::count(Threads::Caller, with_a_user_mode_queue)?;
    let (jobs_done, model) = aql_syscalls::count(Threads::Caller, with_a_call_for_each_job)?;
    assert_eq!(jobs_done?, JOBS);

    for (title, report) in [
        (&*agent?, &ours),
        ("a model of a driver that is called for each job", &model),
    ] {
        println!("System calls on {title}:");
        for phase in report.phases() {
            let calls = phase.syscalls();
            println!("  {:28}{:5}  {calls}", phase.name(), calls.total());
        }
        println!();
    }

    assert!(ours["allocate a buffer"].syscalls().total() > 0);
    assert_eq!(ours["take 1000 from the pool"].syscalls().total(), 0);
    assert_eq!(ours["submit 1000 jobs"].syscalls().total(), 0);
    assert_eq!(
        model["submit 1000 jobs"].syscalls().get("write"),
        JOBS as u64
    );
    println!("Allocating enters the kernel. Taking from a pool and submitting never do.");
    println!("Waiting does only if you choose to sleep: only the kernel can give your core away.");
    Ok(())
}

/// Lives one whole life of an agent, and returns its name.
fn with_a_user_mode_queue(probe: &Probe) -> aql::Result<String> {
    probe.phase("open");
    let agent = Agent::best()?;
    probe.phase("load a program");
    let count = agent.load(&aql_kernels::program())?.kernel("count")?;
    probe.phase("allocate a buffer");
    let mut counter = agent.host_buffer::<u32>(1)?;
    probe.phase("make a pool");
    let mut pool = agent.host_pool(1024, 4)?;
    probe.phase("take 1000 from the pool");
    for _ in 0..JOBS {
        drop(pool.take::<u8>(1024)?);
    }
    probe.phase("make a queue");
    let (gate, mut queue) = (agent.signal(1)?, agent.queue()?);

    probe.phase("submit 1000 jobs");
    for _ in 0..JOBS {
        // SAFETY: the kernel adds 1 to the buffer's one element.
        unsafe { queue.launch(&count, Grid::SINGLE, (&mut counter,)) }?;
    }
    probe.phase("wait for them, spinning");
    queue.barrier()?.wait_with(Wait::Spin)?;
    assert_eq!(*counter.view()?, [JOBS as u32]);

    // A wait spins for 200 µs before it sleeps, so we need a job that takes longer than that. It
    // sleeps in slices, a call each, so that a lost interrupt could only ever delay it.
    probe.phase("wait 20 ms, sleeping");
    let mut slow = Barrier::DRAIN;
    slow.dependencies[0] = gate.address();
    // SAFETY: the packet only reads the signal, which outlives the queue.
    unsafe { queue.submit_packet(slow) }?;
    let waited = queue.barrier()?.wait_timeout(Duration::from_millis(20));
    assert!(matches!(waited, Err(Error::Timeout(_))));

    probe.phase("close");
    gate.set(0)?;
    Ok(agent.to_string())
}

/// The older design, in which the ring belongs to the kernel. A pipe stands in for the driver and a
/// thread for the device. Returns how many jobs arrived.
fn with_a_call_for_each_job(probe: &Probe) -> io::Result<usize> {
    probe.phase("open");
    let (mut ring, mut driver) = io::pipe()?;
    let device = thread::spawn(move || ring.read_to_end(&mut Vec::new()));
    probe.phase("submit 1000 jobs");
    for _ in 0..JOBS {
        driver.write_all(&[0; 64])?;
    }
    probe.phase("close");
    drop(driver);
    Ok(device.join().expect("the thread only reads")? / 64)
}

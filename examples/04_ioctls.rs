//! Lesson 4: the set-up ioctls, one by one.
//!
//! Lesson 3 counted the system calls. This one names them, with `aql-kfd`, the crate that talks to
//! AMD's driver through `/dev/kfd`. Each step prints the ioctls that it really made. Watch for the
//! two that make the trick of lesson 2 possible: `ACQUIRE_VM` and `CREATE_QUEUE`.
//!
//! Without an AMD GPU, the program runs itself again on the simulator in sim/.

use aql_doorbell::Signal;
use aql_kfd::{Kfd, MemoryKind, QueueOptions};
use aql_packets::{Barrier, Packet};
use aql_queue::Producer;
use kfd_sim::{Gpu, Sim};
use std::error::Error;
use std::process::Command;
use std::time::Duration;

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    if kfd_sim::Inside::get().is_none() && !std::path::Path::new("/dev/kfd").exists() {
        println!("There is no AMD GPU here, so the driver below is the simulator's.");
        let again = &mut Command::new(std::env::current_exe()?);
        Sim::new(Gpu::Gfx942).status(again)?.assert_clean();
        return Ok(());
    }

    let kfd = step("1. Open /dev/kfd, and find the GPUs in sysfs", Kfd::open)?;
    let node = kfd.topology().best()?;
    let title = format!("2. Take up the {} (once for each process)", node.target());
    let gpu = step(&title, || kfd.gpu(node))?;
    let page = step("3. Allocate a page, for a signal", || {
        gpu.allocate(MemoryKind::Host, 4096)
    })?;
    let queue = step(
        "4. Make a queue: its ring, its indices, and room to be pre-empted into",
        || gpu.queue(&QueueOptions::new()),
    )?;

    // The page has one address for the CPU and the GPU, so a pointer is all that a packet needs.
    // SAFETY: the page is ours, aligned, and outlives the queue.
    let signal = unsafe {
        let signal = page.address().as_ptr::<Signal>();
        signal.write(Signal::new(1, gpu.interrupt()));
        &*signal
    };
    // SAFETY: this is the ring's only producer, and our one packet touches only the signal.
    let mut producer = unsafe { Producer::new(queue.ring()) };
    let packet = Packet::from(Barrier::DRAIN).with_completion(page.address());
    let (submitted, ioctls) = aql_kfd::trace(|| producer.submit(packet));
    submitted?;
    assert!(ioctls.is_empty());
    explain("5. Submit a packet", &ioctls);

    step("6. Wait for it: spin briefly, then sleep", || {
        queue.wait(signal, Duration::from_secs(30))
    })?;
    assert_eq!(signal.value(), 0);
    step("7. Destroy the queue", || drop(queue));
    step("8. Free the page", || page.release())?;
    println!("\nThe GPU took the signal from 1 to 0, and the driver never saw the packet.");
    Ok(())
}

fn step<T>(title: &str, work: impl FnOnce() -> T) -> T {
    let (result, ioctls) = aql_kfd::trace(work);
    explain(title, &ioctls);
    result
}

/// Prints each kind of ioctl once, in the order of its first use.
fn explain(title: &str, ioctls: &[&str]) {
    println!("\n{title}");
    if ioctls.is_empty() {
        println!("   no ioctl");
    }
    for (at, name) in ioctls.iter().enumerate() {
        if !ioctls[..at].contains(name) {
            let times = ioctls.iter().filter(|other| *other == name).count();
            println!("   {times} × {name:27}{}", meaning(name));
        }
    }
}

fn meaning(ioctl: &str) -> &'static str {
    match ioctl {
        "GET_VERSION" => "which interface does the driver speak?",
        "SET_XNACK_MODE" => "only a question: does the GPU retry page faults?",
        "GET_PROCESS_APERTURES_NEW" => "which addresses may the GPU use?",
        "ACQUIRE_VM" => "give this process GPU page tables of its own",
        "SET_MEMORY_POLICY" => "choose how the GPU caches memory by default",
        "RUNTIME_ENABLE" => "announce a runtime, to be told of queue errors",
        "ALLOC_MEMORY_OF_GPU" => "find pages",
        "MAP_MEMORY_TO_GPU" => "enter them in the GPU's page tables",
        "CREATE_EVENT" => "something to sleep on, or to learn of faults by",
        "SET_TRAP_HANDLER" => "the code to run when a kernel traps",
        "CREATE_QUEUE" => "tell the GPU where the ring is; get a doorbell to mmap",
        "WAIT_EVENTS" => "sleep until the GPU interrupts",
        "DESTROY_QUEUE" => "make the GPU forget the ring",
        "DESTROY_EVENT" => "give an event back",
        "UNMAP_MEMORY_FROM_GPU" => "take pages out of the GPU's page tables",
        "FREE_MEMORY_OF_GPU" => "give them back",
        _ => "see linux/kfd_ioctl.h",
    }
}

//! What the tests share.

use aql_doorbell::Signal;
use aql_kfd::{CopyJob, Gpu, Kfd, Memory, MemoryKind};
use aql_packets::DeviceAddress;
use std::thread;
use std::time::Duration;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn gpu() -> &'static Gpu {
    let kfd = Kfd::open().unwrap();
    kfd.gpu(kfd.topology().best().unwrap()).unwrap()
}

/// A signal that holds 1. It is leaked, so that no queue can outlive it.
pub(crate) fn signal() -> (&'static Signal, DeviceAddress) {
    let memory = Box::leak(Box::new(gpu().allocate(MemoryKind::Host, 64).unwrap()));
    let signal = memory.address().as_ptr::<Signal>();
    // SAFETY: the page is new, and never freed.
    unsafe {
        signal.write(Signal::new(1, gpu().interrupt()));
        (&*signal, memory.address())
    }
}

pub(crate) fn pattern(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at % 251) as u8).collect()
}

pub(crate) fn contents(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0xEE; memory.size()];
    memory.read(0, &mut bytes).unwrap();
    bytes
}

/// Runs jobs whose memory the caller keeps until this returns.
pub(crate) fn run<'a>(jobs: impl IntoIterator<Item = CopyJob<'a>>) {
    let (queue, (done, address)) = (gpu().copy_queue().unwrap(), signal());
    let last = CopyJob::nothing().completing(address).interrupting();
    for job in jobs.into_iter().chain([last]) {
        while !queue.has_room(&job) {
            gpu().check().unwrap();
            thread::yield_now();
        }
        // SAFETY: the queue is drained or destroyed before this returns.
        unsafe { queue.submit(&job) }.unwrap();
    }
    queue.wait(done, PATIENCE).unwrap();
}

//! The packet processor, driven by raw packets.

mod faults;
mod kernels;
mod ordering;

use aql_cpu::{Fault, Global, Kernel, Module, Processor, Queue, QueueOptions, Workgroup};
use aql_doorbell::Signal;
use aql_packets::{DeviceAddress, KernelDispatch, Packet};
use aql_queue::Producer;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A processor with three threads for each dispatch, whatever the machine has.
struct Rig {
    processor: Processor,
    modules: Vec<Module>,
}

impl Rig {
    fn new() -> Self {
        Self {
            processor: Processor::with_threads(3.try_into().unwrap()).unwrap(),
            modules: Vec::new(),
        }
    }

    fn queue(&self) -> Queue {
        self.processor.queue(QueueOptions::new()).unwrap()
    }

    /// Loads `kernel` and returns a dispatch of one work-item.
    fn load(&mut self, kernel: Kernel) -> KernelDispatch {
        let module = self.processor.load([&kernel]);
        let kernel_object = module.kernel_objects()[0];
        self.modules.push(module);
        KernelDispatch {
            kernel_object,
            group_size: kernel.group_size(),
            ..KernelDispatch::default()
        }
    }

    /// A dispatch that runs until its gate is opened.
    fn gated(&mut self) -> (KernelDispatch, Arc<Gate>) {
        let gate = Arc::<Gate>::default();
        let held = Arc::clone(&gate);
        (
            self.load(Kernel::new(move |_: &Workgroup| held.pass())),
            gate,
        )
    }

    /// A dispatch that leaves the queue's thread free, and one workgroup on each of the two helpers
    /// until its gate is opened.
    fn straggling(&mut self) -> (KernelDispatch, Arc<Gate>) {
        let gate = Arc::<Gate>::default();
        let held = Arc::clone(&gate);
        let mut packet = self.load(Kernel::new(move |_: &Workgroup| {
            match thread::current().name() {
                Some("aql-cpu-pool") => held.pass(),
                _ => held.await_arrivals(2),
            }
        }));
        packet.grid[0] = 3;
        (packet, gate)
    }

    fn signal(&self, value: i64) -> &'static Signal {
        Box::leak(Signal::new(value, self.processor.event().interrupt()).into())
    }

    /// Submits `packet` with a new completion signal.
    fn submit(&self, queue: &Queue, packet: impl Into<Packet>) -> &'static Signal {
        let signal = self.signal(1);
        submit(queue, packet.into().with_completion(address(signal)));
        signal
    }

    /// Runs `packet` on a new queue, sleeping until it completes or faults.
    fn run(&self, packet: impl Into<Packet>) -> Result<(), Fault> {
        let (queue, event) = (self.queue(), self.processor.event());
        let signal = self.submit(&queue, packet);
        signal.request_interrupt(event.interrupt());
        loop {
            let age = event.age();
            match (signal.value(), queue.fault()) {
                (0, None) => return Ok(()),
                (1, Some(fault)) => return Err(fault.clone()),
                _ => assert_ne!(event.sleep(age, PATIENCE), age, "no interrupt came"),
            }
        }
    }
}

#[derive(Default)]
struct Gate {
    arrived: AtomicU32,
    open: AtomicBool,
}

impl Gate {
    fn pass(&self) {
        self.arrived.fetch_add(1, Ordering::SeqCst);
        until(|| self.open.load(Ordering::SeqCst));
    }

    fn await_arrivals(&self, count: u32) {
        until(|| self.arrived.load(Ordering::SeqCst) == count);
    }

    fn open(&self) {
        self.open.store(true, Ordering::SeqCst);
    }
}

fn submit(queue: &Queue, packet: impl Into<Packet>) {
    let packet = packet.into();
    // SAFETY: each test submits from one thread, and what its packets name outlives its queues.
    let mut producer = unsafe { Producer::new(queue.ring()) };
    until(|| producer.submit(packet).is_ok());
}

fn address<T>(value: &T) -> DeviceAddress {
    DeviceAddress::from_ptr(value)
}

#[track_caller]
fn until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
}

#[track_caller]
fn completes(signal: &Signal) {
    until(|| signal.value() == 0);
}

/// Gives the processor time to do wrong, and checks that it has not.
#[track_caller]
fn stays_pending(signal: &Signal) {
    thread::sleep(Duration::from_millis(30));
    assert_eq!(signal.value(), 1);
}

fn increment(_: &Workgroup, counter: Global<u32>) {
    counter.atomic(0).fetch_add(1, Ordering::Relaxed);
}

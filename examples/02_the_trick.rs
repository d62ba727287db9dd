//! Lesson 2: the trick.
//!
//! HSA says that a job reaches the GPU with no transition into the operating system's kernel. The
//! trick is that the kernel did its part in advance. When the queue was made, the driver told the
//! GPU where in *your* address space the ring is, and mapped one register of the GPU, the
//! *doorbell*, into that address space too. From then on a job is four writes to memory.
//!
//! This is safe for everyone else because the GPU, like the CPU, translates each address through
//! page tables that only the driver can change. A wild packet faults only its own process.
//!
//! A real device is too quick to watch and its doorbell cannot be read, so this lesson lays out a
//! ring of its own and moves both sides one step at a time.

use aql::Agent;
use aql_doorbell::Doorbell;
use aql_packets::{Header, KernelDispatch, Packet, PacketType};
use aql_queue::{Capacity, Consumer, RingMemory};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// All that a queue is. This one has a single slot; packet `n` goes in slot `n % slots`.
#[derive(Default)]
#[repr(C, align(64))]
struct Ring {
    slot: [AtomicU32; 16],
    write_index: AtomicU64,
    read_index: AtomicU64,
    doorbell: AtomicU64,
}

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent = Agent::best()?;
    let fill = agent.load(&aql_kernels::program())?.kernel("fill")?;
    let (out, mut arguments) = (
        agent.host_buffer::<u32>(100)?,
        agent.host_buffer::<u8>(512)?,
    );
    let signal = agent.signal(1)?;
    let mut queue = agent.queue()?;
    queue.prepare(&fill)?;

    // A packet holds only sizes and addresses. The arguments of `fill(out, 7, 100)` go in a block of
    // their own, laid out as the compiler says; the library does that and knows where the code is.
    let grid = aql::Grid::linear(100, 64);
    let laid_out = fill.packet(
        grid,
        (out.address(), 7_u32, 100_u32),
        &mut arguments.view_mut()?,
    )?;
    let packet = Packet::from(KernelDispatch {
        header: Header::new(PacketType::KernelDispatch),
        dimensions: 1,
        workgroup: [64, 1, 1],
        reserved0: 0,
        grid: [100, 1, 1],
        private_size: 0,
        group_size: 0,
        kernel_object: laid_out.kernel_object,
        kernarg: arguments.address(),
        reserved1: 0,
        completion: signal.address(),
    });
    println!("A job for {agent} is these 64 bytes:\n");
    annotate(packet);

    let ring = Ring::default();
    ring.slot[0].store(Header::INVALID.bits().into(), Relaxed);
    ring.doorbell.store(Doorbell::SILENT, Relaxed);
    // SAFETY: the ring is laid out as `RingMemory` asks, is empty, and outlives its only consumer.
    let mut device = unsafe {
        let (slots, one) = (NonNull::from(&ring.slot).cast(), Capacity::new(1).unwrap());
        let (write, read) = ((&ring.write_index).into(), (&ring.read_index).into());
        let doorbell = Doorbell::new((&ring.doorbell).into());
        Consumer::new(RingMemory::new(slots, one, write, read, doorbell))
    };
    let show = |step| signal.value().map(|signal| ring.show(step, signal));

    println!("\n{:34}header          write  doorbell  read  signal", "");
    show("at rest")?;
    let words: [u32; 16] = bytemuck::cast(packet);
    for (cell, &word) in ring.slot.iter().zip(&words).skip(1) {
        cell.store(word, Relaxed);
    }
    show("host   1. writes bytes 4 to 63")?;
    // The header goes last, and in one store: a device that sees it valid must see the rest.
    ring.slot[0].store(words[0], Release);
    show("host   2. writes the header")?;
    ring.write_index.store(1, Release);
    show("host   3. counts the packet")?;
    assert_eq!(device.pop(), None, "nobody has told the device yet");
    // On a GPU this store crosses the bus and wakes the packet processor. It is still just a store.
    ring.doorbell.store(0, Release);
    show("host   4. rings with its index")?;

    let fetched = device.pop().expect("the doorbell has rung");
    show("device 5. fetches, frees the slot")?;
    // Our slow-motion device cannot run kernels, so the real one runs the very bytes it fetched.
    // `submit_packet` is steps 1 to 4, on the agent's own ring.
    // SAFETY: the kernel writes the 100 elements of `out`. All that the packet names outlives the
    // queue, and we leave it alone until the signal is 0.
    unsafe { queue.submit_packet(fetched) }?;
    queue.wait_for(&signal)?;
    show("device 6. runs it, and signals")?;

    assert_eq!(*out.view()?, [7; 100]);
    println!(
        "\nThe kernel filled 100 words with 7. Steps 1 to 4 are stores: none is a system call."
    );
    println!(
        "The read index says only that the slot is free. The signal says that the job is done."
    );
    Ok(())
}

impl Ring {
    fn show(&self, step: &str, signal: i64) {
        let header = Header::from_bits(self.slot[0].load(Acquire) as u16);
        let header = format!(
            "{:?}",
            header.packet_type().expect("a type that HSA defines")
        );
        let (write, read) = (
            self.write_index.load(Acquire),
            self.read_index.load(Acquire),
        );
        let doorbell = match self.doorbell.load(Acquire) {
            Doorbell::SILENT => "-".into(),
            index => index.to_string(),
        };
        println!("{step:34}{header:16}{write:5}{doorbell:>10}{read:6}{signal:8}");
    }
}

fn annotate(packet: Packet) {
    let header = format!("header: {:?}", packet.header());
    let fields = [
        (2, &*header),
        (2, "dimensions: 1"),
        (6, "work-items in a workgroup: 64, 1, 1"),
        (2, "reserved"),
        (12, "work-items in the grid: 100, 1, 1"),
        (4, "private memory for each work-item"),
        (4, "group memory for each workgroup"),
        (8, "address of the kernel"),
        (8, "address of its arguments"),
        (8, "reserved"),
        (8, "address of the signal to take from 1 to 0"),
    ];
    let mut offset = 0;
    for (size, meaning) in fields {
        let bytes = &packet.as_bytes()[offset..offset + size];
        let bytes: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        println!("{offset:4}  {:37}{meaning}", bytes.join(" "));
        offset += size;
    }
    assert_eq!(offset, Packet::SIZE);
}

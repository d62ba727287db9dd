//! The buffer through which a wave calls the host, as AMD's device library expects it.
//!
//! A wave pops a packet off the free stack, fills in eight words for each active lane, pushes it on
//! the ready stack and adds 1 to a signal. It spins until the host has answered and cleared the
//! packet's flag, and then pushes the packet back on the free stack. A stack entry holds a packet's
//! index below a tag, and 0 ends a stack.
//!
//! Kernels can write all of this, so the host follows no pointer in it and checks every index.

use super::shared_words;
use aql_doorbell::Signal;
use aql_kfd::{self as kfd, Gpu, Memory, MemoryKind};
use aql_packets::DeviceAddress;
use std::sync::atomic::{AtomicU64, Ordering};

// Places in the buffer, in words of 64 bits. It starts with the addresses of the headers, the
// payloads and the signal.
const FREE_STACK: usize = 3;
const READY_STACK: usize = 4;
const INDEX_MASK: usize = 5;
const SIGNAL: usize = 8;
const HEADERS: usize = 16;

/// The next entry of its stack, the active lanes, and the service below the flag.
const HEADER_WORDS: usize = 3;
const LANES: usize = 64;
const LANE_WORDS: usize = 8;

/// What one lane asks.
pub(super) struct Request {
    pub(super) service: u32,
    pub(super) words: [u64; LANE_WORDS],
}

pub(super) struct HostcallBuffer {
    memory: Memory,
    packets: usize,
}

impl HostcallBuffer {
    /// A wave does not check that the free stack has a packet, so there is one for each that can run.
    pub(super) fn new(gpu: &'static Gpu) -> kfd::Result<Self> {
        let node = gpu.node();
        let packets = (node.compute_units() * node.waves_per_compute_unit()) as usize;
        let words = payloads(packets) + packets * LANES * LANE_WORDS;
        let memory = gpu.allocate(MemoryKind::Host, words * size_of::<u64>())?;
        let buffer = Self { memory, packets };

        let signal = Signal::new(1, gpu.interrupt());
        signal.request_interrupt(gpu.interrupt());
        // SAFETY: the memory is new, the host sees it at the device's address, and the signal's place
        // lies inside it at a multiple of 64 bytes.
        unsafe { buffer.address_of(SIGNAL).as_ptr::<Signal>().write(signal) };
        buffer.reset();
        Ok(buffer)
    }

    pub(super) fn address(&self) -> DeviceAddress {
        self.memory.address()
    }

    fn address_of(&self, word: usize) -> DeviceAddress {
        self.address().offset((word * size_of::<u64>()) as u64)
    }

    fn words(&self) -> &[AtomicU64] {
        shared_words(&self.memory)
    }

    fn header(&self, index: usize) -> &[AtomicU64; HEADER_WORDS] {
        &self.words()[HEADERS..].as_chunks().0[index]
    }

    fn index_mask(&self) -> usize {
        self.packets.next_power_of_two() - 1
    }

    /// Makes every packet free. No wave may be running.
    pub(super) fn reset(&self) {
        let set = |word: usize, value| self.words()[word].store(value, Ordering::Release);
        for (word, part) in [HEADERS, payloads(self.packets), SIGNAL]
            .into_iter()
            .enumerate()
        {
            set(word, self.address_of(part).get());
        }
        // With a tag of 1, the entry of packet 0 is not taken for the end.
        let mut top = 0;
        for index in 0..self.packets {
            self.header(index)[0].store(top, Ordering::Relaxed);
            top = (self.index_mask() + 1 + index) as u64;
        }
        set(INDEX_MASK, self.index_mask() as u64);
        set(READY_STACK, 0);
        set(FREE_STACK, top);
    }

    pub(super) fn has_requests(&self) -> bool {
        self.words()[READY_STACK].load(Ordering::Acquire) != 0
    }

    /// Gives each waiting lane the word that `answer` returns, and lets its wave go on.
    pub(super) fn serve(&self, mut answer: impl FnMut(Request) -> u64) {
        let (lanes, _) = self.words()[payloads(self.packets)..].as_chunks::<LANE_WORDS>();
        let mut entry = self.words()[READY_STACK].swap(0, Ordering::Acquire);
        // A damaged stack could be a circle.
        for _ in 0..self.packets {
            let index = entry as usize & self.index_mask();
            if entry == 0 || index >= self.packets {
                return;
            }
            let header = self.header(index);
            let [next, active, control] =
                header.each_ref().map(|word| word.load(Ordering::Relaxed));
            let service = control as u32;
            for lane in (0..LANES).filter(|lane| active >> lane & 1 == 1) {
                let slot = &lanes[index * LANES + lane];
                let words = slot.each_ref().map(|word| word.load(Ordering::Relaxed));
                slot[0].store(answer(Request { service, words }), Ordering::Relaxed);
            }
            header[2].store(service.into(), Ordering::Release);
            entry = next;
        }
    }
}

/// Where the payloads start: after the headers, on a cache line of their own.
fn payloads(packets: usize) -> usize {
    (HEADERS + packets * HEADER_WORDS).next_multiple_of(16)
}

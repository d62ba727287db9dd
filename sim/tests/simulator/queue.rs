//! The client's AQL queue.

use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;

use crate::client::*;
use crate::{making, unless};

pub(crate) type Packet = [u64; 8];

pub(crate) const SLOTS: u64 = 64;
/// Header bits: the barrier bit, and acquire and release at either scope.
pub(crate) const BARRIER: u64 = 1 << 8;
pub(crate) const AGENT: u64 = 0x0a00;
pub(crate) const SYSTEM: u64 = 0x1400;

/// One work-item.
pub(crate) fn dispatch(header: u64, kernel: u64, kernarg: u64) -> Packet {
    [
        2 | header | 1 << 16 | 1 << 32 | 1 << 48,
        pair(1, 1),
        pair(1, 1),
        0,
        kernel,
        kernarg,
        0,
        0,
    ]
}

pub(crate) fn barrier(after: u64) -> Packet {
    [3 | BARRIER | SYSTEM, after, 0, 0, 0, 0, 0, 0]
}

/// Why a wait ended early.
#[derive(Debug, PartialEq)]
pub(crate) enum Failure {
    PageFault { address: u64, cause: [u64; 3] },
    Reset,
    ErrorWord(u64),
    Inactive(u64),
}

pub(crate) struct Queue<'a> {
    pub(crate) client: &'a Client,
    pub(crate) id: u64,
    pub(crate) ring: u64,
    pub(crate) descriptor: u64,
    /// The completion signal of `run`; the inactive signal and the error word follow it.
    pub(crate) signal: u64,
    pub(crate) written: u64,
    doorbells: u64,
    doorbell: u64,
    buffers: Vec<Buffer>,
}

/// Control stack, context and debug bytes of a die, worked out from the driver's source.
fn save_area(client: &Client) -> [u64; 3] {
    match client.property("gfx_target_version") {
        90_010 => [0x9000, 0x3c9_1000, 0x2_0000],
        90_402 => [0x3000, 0x162_1000, 0xbe00],
        90_500 => [0x3000, 0x15a_3000, 0xa000],
        100_300 => [0x7000, 0x1a9_7000, 0x1_4000],
        110_000 => [0xa000, 0x2be_a000, 0x1_8000],
        110_501 => [0x4000, 0x124_c000, 0xa000],
        _ => [0x7000, 0x1d4_7000, 0x1_0000],
    }
}

impl<'a> Queue<'a> {
    pub(crate) fn new(client: &'a Client) -> Self {
        Self::with(client, |_| {}).unwrap()
    }

    /// Lets `prepare` add to the descriptor before the queue is created.
    pub(crate) fn with(client: &'a Client, prepare: impl FnOnce(u64)) -> Result<Self> {
        let mut buffers = Vec::new();
        let mut alloc = |size, flags| {
            client
                .alloc(size, flags)
                .inspect(|&buffer| buffers.push(buffer))
                .map(|buffer| buffer.address)
        };
        let ring_flags = HOST & !unless("ring not executable", EXECUTABLE, 0);
        let mut ring = match making("ring oversized") || making("ring suballocated") {
            true => alloc(128 * SLOTS, ring_flags)? + unless("ring suballocated", 4096, 0),
            false => alloc(64 * SLOTS, ring_flags)?,
        };
        if making("ring not mapped") {
            ring = client.unmapped(64 * SLOTS, HOST)?.address;
        }
        (0..SLOTS).for_each(|slot| put(ring + 64 * slot, &[unless("ring of zeros", 0, 1)]));
        let signal = alloc(
            4096,
            HOST & !unless(
                "signal not coherent",
                COHERENT,
                unless("signal read-only", WRITABLE, 0),
            ),
        )?;
        put(signal, &[1]);
        put(signal + 64, &[1]);

        let place = unless(
            "pointers in VRAM",
            VRAM | PUBLIC,
            unless("pointers in a userptr", USERPTR, HOST),
        );
        let descriptor = alloc(unless("pointers in two pages", 8192, 4096), place)?;
        let last_unit = client.property("simd_count") / client.property("simd_per_cu") - 1;
        put(
            descriptor,
            &[
                pair(0, 1),
                ring,
                0,
                SLOTS,
                0,
                0,
                0,
                0,
                pair(0x1_0000, 0x2_0000),
                pair(last_unit, 31),
            ],
        );
        put(descriptor + 136, &[unless("field 136 left 0", 0, 128)]);
        put(descriptor + 176, &[pair(0, 2), 0, signal + 64]);
        prepare(descriptor);

        let dies = client.property("num_xcc").max(1);
        let [mut stack, mut context, debug] = save_area(client);
        assert!([0, context].contains(&client.property("cwsr_size")));
        stack -= unless("control stack too small", 4096, 0);
        context -= unless("context too small", 0x10_0000, 0);
        let area = alloc(
            ((context + unless("no debug area", 0, debug)) * dies).next_multiple_of(4096),
            HOST,
        )?;
        for die in 0..unless("only the first header", 1, dies) {
            put(
                area + die * context + 16,
                &[pair((dies - die) * context, debug * dies), signal + 128],
            );
        }
        context *= unless("context size of all dies", dies, 1);
        let eop = unless("no EOP buffer", 0, alloc(4096, VRAM | EXECUTABLE)?);

        let [write, read] =
            unless("bare counters", [2048, 2056], [56, 128]).map(|offset| descriptor + offset);
        let (size, kind) = (pair(64 * SLOTS, client.gpu_id), pair(2, 100));
        let created = client.call(
            0x02,
            [
                ring,
                write,
                read,
                0,
                size,
                kind,
                7,
                eop,
                4096,
                area,
                pair(context, stack),
            ],
        )?;
        let (id, offset) = (created[6] >> 32, created[3]);
        let doorbells = mmap(
            0,
            unless("one page of doorbells", 4096, 8192),
            client.kfd.as_raw_fd(),
            offset & !0x1fff,
        )?;
        let doorbell = doorbells + unless("doorbell by queue id", 8 * id, offset & 0x1fff);
        if making("runtime enabled after a queue") {
            client.call(0x25, [0, 1])?;
        }
        Ok(Self {
            client,
            id,
            ring,
            descriptor,
            signal,
            written: 0,
            doorbells,
            doorbell,
            buffers,
        })
    }

    pub(crate) fn read_index(&self) -> u64 {
        get(self.descriptor + 128)
    }

    /// Writes a packet into the next slot, header last.
    pub(crate) fn write(&mut self, packet: Packet) {
        until(|| self.written - self.read_index() < SLOTS);
        let slot = self.ring + self.written % SLOTS * 64;
        put(slot + 8, &packet[1..]);
        put(slot, &packet[..1]);
        self.written += 1;
    }

    /// Publishes the packets before index `end`.
    pub(crate) fn ring(&self, end: u64) {
        put(self.descriptor + 56, &[end]);
        let index = unless("masked index rung", (end - 1) % SLOTS, end - 1);
        put(
            self.doorbell,
            &[unless(
                "write index rung",
                end,
                unless("byte count rung", 64 * end, index),
            )],
        );
    }

    /// Submits a batch whose last packet has the queue's signal.
    pub(crate) fn submit(&mut self, packets: &[Packet]) {
        let (first, (last, rest)) = (self.written, packets.split_last().unwrap());
        put(self.signal + 8, &[1]);
        rest.iter().for_each(|&packet| self.write(packet));
        self.write(std::array::from_fn(|index| {
            if index == 7 { self.signal } else { last[index] }
        }));
        if making("first of a batch rung") {
            put(self.descriptor + 56, &[self.written]);
            return put(self.doorbell, &[first]);
        }
        self.ring(self.written);
    }

    pub(crate) fn is_done(&self) -> bool {
        quad(self.signal + 8).load(SeqCst) == 0
    }

    fn failure(&self) -> Option<Failure> {
        let poll = |event| {
            self.client
                .wait(event, 0, 0)
                .unwrap()
                .filter(|_| !making("timeout read as success"))
        };
        if let Some([cause, no_execute, address, ..]) = poll(self.client.fault_event) {
            return Some(Failure::PageFault {
                address,
                cause: [cause & 1, cause >> 32, no_execute],
            });
        }
        match (
            poll(self.client.reset_event),
            get(self.signal + 128),
            get(self.signal + 72),
        ) {
            (Some(_), ..) => Some(Failure::Reset),
            (_, 0, 0) => None,
            (_, 0, code) => Some(Failure::Inactive(code)),
            (_, word, _) => Some(Failure::ErrorWord(word)),
        }
    }

    pub(crate) fn finish(&self) -> std::result::Result<(), Failure> {
        until(|| self.is_done() || self.failure().is_some());
        self.failure().map_or(Ok(()), Err)
    }

    pub(crate) fn run(&mut self, packets: &[Packet]) -> std::result::Result<(), Failure> {
        self.submit(packets);
        self.finish()
    }

    /// A packet that invalidates the instruction cache.
    pub(crate) fn invalidation(&self) -> Packet {
        let words: &[u32] = match self.client.generation() {
            9 => &[0xc005_5800, 0x2884_0000, !0, 0xff, 0, 0, 0],
            _ => &[0xc006_5800, 0, !0, 0xff, 0, 0, 0, 0x4381],
        };
        let buffer = self
            .client
            .page(HOST & !unless("PM4 buffer not executable", EXECUTABLE, 0));
        put_words(buffer, words);
        [
            pair(1 << 16 | BARRIER, 0xc002_3f00),
            buffer,
            pair(words.len() as u64 | 1 << 23, 0xa),
            0,
            0,
            0,
            0,
            0,
        ]
    }

    pub(crate) fn destroy(self) -> Result {
        if !making("buffers freed before the queue") {
            self.client.call(0x03, [self.id])?;
        }
        munmap(self.doorbells, 8192);
        self.buffers
            .iter()
            .try_for_each(|&buffer| self.client.release(buffer))
    }
}

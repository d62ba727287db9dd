//! The copy engines.

use std::os::fd::AsRawFd;

use kfd_sim::Severity::{Fault, Violation};
use kfd_sim::{Gpu, Inside, Rule, Sim};

use crate::client::*;
use crate::{catches, gfx942, making, unless};

const RING: u64 = 4096;

struct Engine {
    ring: u64,
    pointers: u64,
    doorbell: u64,
    written: u64,
}

impl Engine {
    fn new(client: &Client) -> Result<Self> {
        let (ring, pointers) = (client.page(HOST), client.page(HOST));
        let offset = client.call(
            0x02,
            [
                ring,
                pointers,
                pointers + 8,
                0,
                pair(RING, client.gpu_id),
                pair(1, 100),
                7,
            ],
        )?[3];
        let doorbell = mmap(0, 8192, client.kfd.as_raw_fd(), offset & !0x1fff)? + (offset & 0x1fff);
        Ok(Self {
            ring,
            pointers,
            doorbell,
            written: 0,
        })
    }

    fn submit(&mut self, packets: &[&[u64]]) {
        let mut words: Vec<u32> = packets.concat().iter().map(|&word| word as u32).collect();
        let room = (RING - self.written % RING) as usize / 4;
        if words.len() > room && !making("packet split") {
            words.splice(..0, vec![0; room]);
        }
        for word in words {
            put_words(self.ring + self.written % RING, &[word]);
            self.written += 4;
        }
        let end = self.written - unless("packet cut short", 4, 0);
        put(self.pointers, &[unless("write pointer not stored", 0, end)]);
        put(self.doorbell, &[end - unless("doorbell less one", 1, 0)]);
    }
}

/// Fills, copies, counts and signals, behind a gate, for several laps of the ring.
fn transfers(sim: Inside) {
    let client = Client::new();
    let (mut engine, event) = (Engine::new(&client).unwrap(), client.event(0).unwrap());
    let (vram, host, gate) = (client.page(VRAM), client.page(HOST), client.page(HOST));
    let (count, stamp, mailbox) = (gate + 8, gate + 32, client.event_page + 8 * event);
    let rdna = client.generation() >= 10;
    let gcr = |mistake, control| {
        if rdna != making(mistake) {
            vec![0x111, 0, control, 0, 0]
        } else {
            vec![0]
        }
    };
    let (target, mut age) = (unless("unmapped", 0x10_0000, host + 1), 1);
    for round in 1..=50 {
        engine.submit(&[
            &[
                8 | 3 << 28 | 1 << 31,
                gate,
                gate >> 32,
                round,
                !0,
                0xfff_0004,
            ],
            &[8, 0, 0x8000_0000, 0, 0, 0],
            &[1 << 16, 0xdead],
            &gcr("invalidation wrong", 0xc3c0_0000),
            &[11 | 2 << 30, vram, vram >> 32, round * 0x0101_0101, 4092],
            &[
                1,
                unless("count too large", 1 << 30, 4),
                0,
                vram,
                vram >> 32,
                target,
                target >> 32,
            ],
            &gcr("write-back wrong", 0x8040_0000),
            &[13 | 2 << 8, stamp, stamp >> 32],
            &[10 | 47 << 25, count, count >> 32, 1, 0, 0, 0, 0],
            &[
                5 | if rdna && !making("cached fence") {
                    3 << 16
                } else {
                    0
                },
                mailbox,
                mailbox >> 32,
                event,
            ],
            &[6, event],
        ]);
        assert_eq!(get(count), round - 1, "the gate is shut");
        put(gate, &[round]);
        until(|| {
            assert_eq!(sim.report().findings, 0);
            let woken = client
                .wait(event, age, 10)
                .unwrap()
                .inspect(|entry| age = entry[0]);
            woken.is_some() && get(count) == round
        });
        assert_eq!(get(host), round * 0x0101_0101_0100);
        assert_ne!(get(stamp), 0);
    }
    until(|| get(engine.pointers + 8) == engine.written);
    assert_eq!(sim.report().sdma_bytes, 50 * (4096 + 5));
}

#[test]
fn gfx9_has_rules_for_pointers_and_packets() {
    let forms = [
        "packet split",
        "packet cut short",
        "doorbell less one",
        "count too large",
        "invalidation wrong",
    ];
    catches(
        gfx942(),
        transfers,
        &forms.map(|form| (form, Rule::Sdma, Violation)),
    );
    catches(
        gfx942(),
        transfers,
        &[
            ("write pointer not stored", Rule::Doorbell, Violation),
            ("unmapped", Rule::Mapping, Fault),
        ],
    );
    assert!(
        gfx942()
            .no_atomics()
            .test(transfers)
            .found(Rule::Sdma, Violation)
    );
}

#[test]
fn later_generations_need_cache_control() {
    let forms = ["invalidation wrong", "write-back wrong", "cached fence"];
    catches(
        Sim::new(Gpu::Gfx1100),
        transfers,
        &forms.map(|form| (form, Rule::Sdma, Violation)),
    );
}

#[test]
fn queues_run_out() {
    let body = |_| {
        let client = Client::new();
        let results = [(); 7].map(|()| Engine::new(&client).err());
        assert_eq!(results[5..], [None, Some(libc::ENOMEM)]);
    };
    Sim::new(Gpu::Gfx1151).test(body).assert_clean();
}

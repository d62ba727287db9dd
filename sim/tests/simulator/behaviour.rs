//! What the packet processor and the events do for a client that makes no mistake.

use std::collections::BTreeSet;
use std::os::fd::AsRawFd;

use kfd_sim::{Gpu, Interface, Processor, Rule, Severity, Sim, Trace, Trouble};

use crate::client::*;
use crate::code::{self, adding, arguments};
use crate::gfx942;
use crate::mistakes::life;
use crate::queue::*;

#[test]
fn every_profile_runs_the_empty_kernel_on_every_interface() {
    for gpu in Gpu::ALL {
        for interface in Interface::ALL {
            let outcome = Sim::new(gpu).interface(interface).test(life);
            assert_eq!(outcome.assert_clean().report().dispatches, 128);
            assert!(outcome.findings.is_empty(), "{outcome}");
        }
    }
}

#[test]
fn code_that_cannot_be_run_fails_the_run() {
    let body = |_| {
        let client = Client::new();
        let data = client.page(HOST);
        let kernel = code::load(
            &client,
            &crate::unless("unknown opcode", vec![0xd3c0_8000, 0], adding(7)),
        );
        _ = Queue::new(&client).run(&[dispatch(SYSTEM, kernel, arguments(&client, &[data, data]))]);
        print!("{}", get(data));
    };
    for gpu in Gpu::ALL {
        let outcome = Sim::new(gpu).test(body);
        assert_eq!(
            outcome.found(Rule::Unmodelled, Severity::Violation),
            !gpu.executes()
        );
        assert_eq!(outcome.stdout == "7", gpu.executes());
    }
    assert!(
        gfx942()
            .env("MISTAKE", "unknown opcode")
            .test(body)
            .found(Rule::Unmodelled, Severity::Violation)
    );
    for processor in [Processor::Check, Processor::Drain] {
        let outcome = Sim::new(Gpu::Gfx1100).processor(processor).test(body);
        assert_eq!(
            (outcome.assert_clean().report().dispatches, &*outcome.stdout),
            (1, "0")
        );
    }
}

#[test]
fn kernels_without_the_barrier_bit_finish_in_any_order() {
    let body = |_| {
        let client = Client::new();
        let (mut queue, kernel, last) = (
            Queue::new(&client),
            code::load(&client, &adding(0)),
            client.page(HOST),
        );
        let writing = |value| {
            dispatch(
                SYSTEM,
                kernel,
                arguments(&client, &[arguments(&client, &[value]), last]),
            )
        };
        let packets = [writing(1), writing(2), writing(3), barrier(0)];
        let winners: BTreeSet<_> = (0..100)
            .map(|_| queue.run(&packets).map(|()| get(last)).unwrap())
            .collect();
        print!("{winners:?}");
    };
    assert_eq!(
        gfx942().seed(5).test(body).assert_clean().stdout,
        "{1, 2, 3}"
    );
    assert_eq!(gfx942().calm().test(body).assert_clean().stdout, "{3}");
}

#[test]
fn the_read_index_sometimes_lags_behind_completion() {
    let body = |_| {
        let client = Client::new();
        let (mut queue, kernel) = (Queue::new(&client), code::load(&client, &adding(0)));
        // Each kernel reports the read index as it runs.
        let seen = client.page(HOST);
        let packet = dispatch(
            BARRIER | SYSTEM,
            kernel,
            arguments(&client, &[queue.descriptor + 128, seen]),
        );
        let lags: BTreeSet<_> = (0..100)
            .map(|_| {
                queue
                    .run(&[packet; 3])
                    .map(|()| get(seen) < queue.written - 1)
                    .unwrap()
            })
            .collect();
        assert_eq!(lags.len(), 2);
    };
    gfx942().test(body).assert_clean();
}

#[test]
fn a_barrier_holds_its_queue_for_another() {
    let body = |sim: kfd_sim::Inside| {
        let client = Client::new();
        let (mut first, mut second) = (Queue::new(&client), Queue::new(&client));
        put(first.signal + 8, &[1]);
        second.submit(&[barrier(0), barrier(first.signal)]);
        until(|| sim.report().packets == 1);
        assert!(!second.is_done());
        first.run(&[barrier(0)]).unwrap();
        second.finish().unwrap();
    };
    gfx942().test(body).assert_clean();
}

#[test]
fn completion_interrupts_only_with_a_mailbox_and_some_wake_ups_are_spurious() {
    let body = |sim: kfd_sim::Inside| {
        let client = Client::new();
        let (mut queue, event) = (Queue::new(&client), client.event(0).unwrap());
        queue.run(&[barrier(0)]).unwrap();
        assert_eq!(
            (sim.report().interrupts, client.wait(event, 1, 1)),
            (0, Ok(None))
        );
        put(queue.signal + 16, &[client.event_page + 8 * event, event]);
        queue.submit(&[barrier(0)]);
        let [mut age, ..] = client.wait(event, 1, 60_000).unwrap().unwrap();
        assert!(age == 2 && queue.is_done());
        assert!(
            client.wait(event, 1, 0).unwrap().is_some(),
            "an old age returns at once"
        );
        let spurious = (0..100).filter_map(|_| {
            client
                .wait(event, age, 1)
                .unwrap()
                .inspect(|entry| age = entry[0])
        });
        print!("{}", spurious.count() > 0);
    };
    assert_eq!(gfx942().test(body).assert_clean().stdout, "true");
    assert_eq!(gfx942().calm().test(body).assert_clean().stdout, "false");
}

#[test]
fn timestamps_lie_between_clock_readings() {
    let body = |_| {
        let client = Client::new();
        let mut queue =
            Queue::with(&client, |descriptor| put_words(descriptor + 180, &[2 | 8])).unwrap();
        let clocks = || client.call(0x05, [0, 0, 0, 0, client.gpu_id]).unwrap();
        let packet = dispatch(
            SYSTEM,
            code::load(&client, &code::empty(&client)),
            arguments(&client, &[]),
        );
        let before = clocks();
        queue.run(&[packet]).unwrap();
        assert!(
            [
                before[0],
                get(queue.signal + 32),
                get(queue.signal + 40),
                clocks()[0]
            ]
            .is_sorted()
        );
        let mut info = [0u32; 8];
        ioctl(
            client.render.as_raw_fd(),
            b'd',
            0x45,
            [info.as_mut_ptr() as u64, pair(32, 0x16)],
        )
        .unwrap();
        assert_eq!((info[7], before[3]), (100_000, 1_000_000_000));
    };
    gfx942().test(body).assert_clean();
}

#[test]
fn trouble_reaches_the_client() {
    let body = |_| {
        let client = Client::new();
        let packet = dispatch(
            BARRIER | SYSTEM,
            code::load(&client, &code::empty(&client)),
            arguments(&client, &[]),
        );
        let mut queue = Queue::new(&client);
        queue.run(&[packet]).unwrap();
        print!("{:x?}", queue.run(&[packet]).unwrap_err());
        assert!(!queue.is_done());
    };
    for (interface, trouble, heard) in [
        (Interface::Linux6_12, Trouble::Reset, "Reset"),
        (Interface::Linux6_1, Trouble::Reset, "Reset"),
        (
            Interface::Linux6_12,
            Trouble::QueueError(21),
            "ErrorWord(100000)",
        ),
        (Interface::Linux6_1, Trouble::QueueError(21), "Inactive(40)"),
        (
            Interface::Current,
            Trouble::PageFault(0x5123),
            "PageFault { address: 5000, cause: [1, 0, 0] }",
        ),
    ] {
        assert_eq!(
            gfx942()
                .interface(interface)
                .trouble(2, trouble)
                .test(body)
                .assert_clean()
                .stdout,
            heard
        );
    }
}

#[test]
fn a_bad_packet_is_a_queue_error() {
    let body = |_| {
        let client = Client::new();
        let good = dispatch(
            SYSTEM,
            code::load(&client, &code::empty(&client)),
            arguments(&client, &[]),
        );
        for (index, value, code) in [
            (1, 1, 16),
            (3, pair(0, 1 << 20), 17),
            (4, 0, 18),
            (0, 9, 20),
            (0, good[0] | 2048 << 32, 21),
            (0, 9 << 16, 23),
        ] {
            let mut packet = good;
            packet[index] = value;
            assert_eq!(
                Queue::new(&client).run(&[packet]),
                Err(Failure::ErrorWord(1 << (code - 1)))
            );
        }
    };
    gfx942().test(body).assert_clean();
}

#[test]
fn a_paused_processor_reads_nothing() {
    let body = |sim: kfd_sim::Inside| {
        let client = Client::new();
        let mut queue = Queue::new(&client);
        sim.pause();
        queue.submit(&[barrier(0); 10]);
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert_eq!(sim.report().packets, 0);
        sim.resume();
        queue.finish().unwrap();
    };
    assert_eq!(gfx942().test(body).assert_clean().report().packets, 10);
}

#[test]
fn the_trace_shows_what_the_client_sent() {
    let outcome = gfx942().trace().test(life);
    let created = outcome
        .assert_clean()
        .trace
        .iter()
        .find_map(|step| match step {
            Trace::CreateQueue {
                args,
                descriptor,
                save_area_headers,
                ..
            } => Some((args.ctl_stack_size, descriptor[34], save_area_headers[7][4])),
            _ => None,
        });
    assert_eq!(created, Some((0x3000, 128, 0x162_1000)));
    let mut rung = outcome.trace.iter().filter_map(|step| match *step {
        Trace::Doorbell { value, .. } => Some(value),
        _ => None,
    });
    assert_eq!(rung.next_back(), Some(128));
}

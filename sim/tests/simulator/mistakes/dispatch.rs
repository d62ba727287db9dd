//! Mistakes in submitting and waiting.

use super::*;

#[test]
fn m01_ringing_anything_but_the_last_index() {
    let forms = [
        "write index rung",
        "byte count rung",
        "masked index rung",
        "first of a batch rung",
    ];
    catches(
        gfx942(),
        life,
        &forms.map(|form| (form, Rule::Doorbell, Violation)),
    );
}

#[test]
fn m07_headers_that_are_valid_too_early() {
    let body = |_| {
        let client = Client::new();
        let mut queue = Queue::new(&client);
        for _ in 0..12 {
            if making("header first") {
                put(queue.ring + 64 * queue.written, &barrier(0)[..1]);
                linger();
            }
            queue.run(&[barrier(0)]).unwrap();
        }
    };
    catches(
        gfx942(),
        body,
        &["ring of zeros", "header first"].map(|form| (form, Rule::RingHeader, Violation)),
    );
}

#[test]
fn m09_the_read_index_taken_for_completion() {
    let body = |sim| {
        reuse_arguments(sim, |queue| {
            unless("read index", queue.read_index() == 1, queue.is_done())
        })
    };
    catches(
        gfx942(),
        body,
        &[("read index", Rule::KernargReuse, Violation)],
    );
}

#[test]
fn m10_a_kernel_object_that_is_not_a_loaded_descriptor() {
    let forms = ["entry as kernel_object", "loaded by file offset"];
    catches(
        Sim::new(Gpu::Gfx1201),
        life,
        &forms.map(|form| (form, Rule::KernelObject, Violation)),
    );
}

#[test]
fn m11_hidden_arguments_that_disagree_with_the_packet() {
    let body = |_| {
        let client = Client::new();
        let (mut queue, kernel) = (
            Queue::new(&client),
            code::load(&client, &code::empty(&client)),
        );
        code::describe(kernel);
        for groups in [4, 8] {
            let hidden = unless("unset", 0, pair(unless("stale", 4, groups), 64));
            let mut packet = dispatch(SYSTEM, kernel, arguments(&client, &[0, 0, hidden]));
            packet[0] += 63 << 32;
            packet[1] = pair(1, unless("grid in workgroups", groups, 64 * groups));
            queue.run(&[packet]).unwrap();
        }
    };
    catches(
        gfx942(),
        body,
        &["unset", "stale", "grid in workgroups"]
            .map(|form| (form, Rule::HiddenArguments, Violation)),
    );
}

#[test]
fn m12_wrong_scratch() {
    let body = |_| {
        let client = Client::new();
        let dies = client.property("num_xcc");
        let engines =
            client.property("array_count") / client.property("simd_arrays_per_engine") / dies;
        let slots = (client.property("simd_count") / client.property("simd_per_cu") / dies)
            .next_multiple_of(engines)
            * 32;
        let install = |descriptor: u64| {
            let bytes = 1024 * slots;
            let base = client
                .alloc(unless("sized by the grid", 4096, bytes * dies), VRAM)
                .unwrap()
                .address;
            let [tmpring, swizzle, format] =
                match (client.generation() == 9) != making("another generation's") {
                    true => [slots | 1 << 12, 1 << 31, 0x00ea_4fac],
                    false => [(slots / engines) | 4 << 12, 1 << 30, 0x2081_4fac],
                };
            let fields = [
                tmpring,
                base,
                base >> 32 | swizzle,
                bytes,
                format,
                base,
                base >> 32,
                0,
                0,
                16,
            ];
            put_words(descriptor + 140, &fields.map(|field| field as u32));
        };
        let mut queue = Queue::with(&client, |descriptor| {
            _ = (!making("missing")).then(|| install(descriptor))
        })
        .unwrap();
        let mut packet = dispatch(
            SYSTEM,
            code::load(&client, &code::empty(&client)),
            arguments(&client, &[]),
        );
        packet[3] = 16;
        queue.run(&[packet]).unwrap();

        let schedule = |percentage| {
            client
                .call(
                    0x07,
                    [queue.ring, pair(queue.id, 64 * SLOTS), pair(percentage, 7)],
                )
                .unwrap()
        };
        schedule(unless("changed while mapped", 100, 0));
        install(queue.descriptor);
        (!making("changed while mapped")).then(|| schedule(100));
        queue.run(&[packet]).unwrap();
    };
    for gpu in [Gpu::Gfx942, Gpu::Gfx1100] {
        let forms = ["sized by the grid", "changed while mapped"];
        catches(
            Sim::new(gpu),
            body,
            &forms.map(|form| (form, Rule::Scratch, Violation)),
        );
    }
    catches(
        gfx942(),
        body,
        &[
            ("missing", Rule::Scratch, Fault),
            ("another generation's", Rule::Scratch, Violation),
        ],
    );
}

#[test]
fn m13_missing_fences_or_barrier_bit() {
    let body = |_| {
        let client = Client::new();
        let (mut queue, kernel) = (Queue::new(&client), code::load(&client, &adding(1)));
        let [input, middle, output] = [(); 3].map(|()| client.page(VRAM | PUBLIC));
        let [first, second] =
            [[input, middle], [middle, output]].map(|pointers| arguments(&client, &pointers));
        let between = unless("no fences between kernels", 0, AGENT);
        let acquire = unless("no system acquire", AGENT, SYSTEM) & 0x600 | between & 0x1800;
        let release = unless("no system release", AGENT, SYSTEM) & 0x1800 | between & 0x600;
        let mut results = Vec::new();
        for round in 0..20 {
            put(input, &[10 * round]);
            let ordered = unless("no barrier bit", 0, BARRIER);
            queue
                .run(&[
                    dispatch(acquire, kernel, first),
                    dispatch(ordered | release, kernel, second),
                    [0x103, 0, 0, 0, 0, 0, 0, 0],
                ])
                .unwrap();
            results.push(get(output));
        }
        assert_eq!(
            results,
            (0..20).map(|round| 10 * round + 2).collect::<Vec<_>>()
        );
    };
    let forms = [
        "no system acquire",
        "no fences between kernels",
        "no barrier bit",
    ];
    catches(
        gfx942(),
        body,
        &forms.map(|form| (form, Rule::Fence, Violation)),
    );
    // The CPU's reads are not watched: it gets stale data.
    let unreleased = gfx942().env("MISTAKE", "no system release").test(body);
    assert!(
        unreleased.stderr.contains("left: [0, 0, 0, "),
        "{unreleased}"
    );
}

#[test]
fn m14_no_instruction_cache_invalidation() {
    let body = |_| {
        let client = Client::new();
        let (mut queue, kernel, data) = (
            Queue::new(&client),
            code::load(&client, &adding(1)),
            client.page(HOST),
        );
        let packet = dispatch(BARRIER | SYSTEM, kernel, arguments(&client, &[data, data]));
        queue.run(&[packet]).unwrap();
        code::replace(kernel, &adding(10));
        queue
            .run(&[
                unless("no invalidation", barrier(0), queue.invalidation()),
                packet,
            ])
            .unwrap();
        print!("{}", get(data));
    };
    let mistake = "no invalidation";
    catches(
        gfx942(),
        body,
        &[(mistake, Rule::InstructionCache, Violation)],
    );
    assert_eq!(gfx942().env("MISTAKE", mistake).test(body).stdout, "2");
    assert_eq!(gfx942().test(body).stdout, "11");
}

#[test]
fn m15_a_write_index_over_unfinished_slots() {
    let body = |sim: Inside| {
        let client = Client::new();
        let mut queue = Queue::new(&client);
        queue.write(barrier(0));
        queue.ring(unless("reserved by the write index", 2, 1));
        until(|| sim.report().packets == 1);
        queue.submit(&[barrier(0)]);
        until(|| sim.report().packets == 2);
        print!("{}", if queue.is_done() { "whole" } else { "torn" });
    };
    let mistake = "reserved by the write index";
    catches(gfx942(), body, &[(mistake, Rule::Publication, Violation)]);
    assert_eq!(gfx942().env("MISTAKE", mistake).test(body).stdout, "torn");
    assert_eq!(gfx942().test(body).stdout, "whole");
}

#[test]
fn m19_waiting_only_on_the_signal() {
    let body = |sim: Inside| {
        let client = Client::new();
        let mut queue = Queue::new(&client);
        let kernel = code::load(&client, &adding(1));
        queue.submit(&[dispatch(SYSTEM, kernel, arguments(&client, &[0x1_2340, 0]))]);
        if making("only the signal") {
            until(|| sim.report().dispatches == 1);
            return assert!(!queue.is_done());
        }
        assert_eq!(
            queue.finish(),
            Err(Failure::PageFault {
                address: 0x1_2000,
                cause: [1, 0, 0]
            })
        );
    };
    gfx942().test(body).assert_clean();
    assert!(
        gfx942()
            .env("MISTAKE", "only the signal")
            .test(body)
            .found(Rule::UnseenFault, Violation)
    );
}

//! Twenty mistakes that a naive simulator would accept. Each test runs its client once without
//! the mistake and once for each form of it.

use std::time::Duration;

use kfd_sim::Severity::{Fault, Refused, Violation};
use kfd_sim::{Gpu, Inside, Interface, Rule, Sim, Trouble};

use crate::client::*;
use crate::code::{self, adding, arguments};
use crate::queue::*;
use crate::{EINVAL, catches, gfx942, making, unless};

/// A whole life: two laps of the ring with the empty kernel, and everything released.
pub(crate) fn life(_: Inside) {
    let client = Client::new();
    let mut queue = Queue::new(&client);
    let kernel = code::load(&client, &code::empty(&client));
    queue.run(&[queue.invalidation()]).unwrap();
    let packet = dispatch(BARRIER | SYSTEM, kernel, arguments(&client, &[]));
    for _ in 0..unless("first of a batch rung", 1, 8) {
        queue.run(&[packet; 16]).unwrap();
    }
    queue.destroy().unwrap();
}

/// Time for the packet processor, which polls at least every 5 ms, to look. With it held up for
/// longer than this, the mistake is made again.
fn linger() {
    std::thread::sleep(Duration::from_millis(25));
}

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
fn m02_queue_buffers_that_are_not_whole_mappings() {
    let forms = [
        "ring suballocated",
        "ring oversized",
        "ring not mapped",
        "pointers in two pages",
    ];
    catches(
        Sim::new(Gpu::Gfx1100),
        life,
        &forms.map(|form| (form, Rule::QueueBuffers, EINVAL)),
    );
    catches(
        Sim::new(Gpu::Gfx1201),
        life,
        &[
            (
                "pointers in a userptr",
                Rule::QueueBuffers,
                Refused(libc::EPERM),
            ),
            ("pointers in VRAM", Rule::QueueBuffers, Violation),
        ],
    );
    let silent =
        ["ring not mapped", "no EOP buffer"].map(|form| (form, Rule::QueueBuffers, Violation));
    catches(
        Sim::new(Gpu::Gfx90a).interface(Interface::Linux6_1),
        life,
        &silent,
    );
}

#[test]
fn m03_wrong_save_area_sizes() {
    let forms = [
        "context size of all dies",
        "no debug area",
        "context too small",
        "control stack too small",
    ];
    catches(
        gfx942(),
        life,
        &forms.map(|form| (form, Rule::SaveArea, EINVAL)),
    );
    catches(
        gfx942().interface(Interface::Linux6_1),
        life,
        &forms.map(|form| (form, Rule::SaveArea, Violation)),
    );
    catches(
        gfx942(),
        life,
        &[("only the first header", Rule::SaveArea, Violation)],
    );
}

#[test]
fn m04_counters_with_no_descriptor_around_them() {
    let body = |_| Queue::new(&Client::new()).destroy().unwrap();
    catches(
        gfx942(),
        body,
        &["bare counters", "field 136 left 0"].map(|form| (form, Rule::QueueDescriptor, Violation)),
    );
}

#[test]
fn m05_memory_that_the_gpu_has_not_mapped() {
    let body = |_| {
        let client = Client::new();
        let (heap, stack, buffer) = (Box::new(0u64), 0u64, client.unmapped(4096, HOST).unwrap());
        if !making("MAP skipped") {
            client.map(buffer).unwrap();
        }
        let source = unless(
            "heap",
            &raw const *heap as u64,
            unless("stack", &raw const stack as u64, buffer.address),
        );
        let (kernel, target) = (code::load(&client, &adding(1)), client.page(HOST));
        Queue::new(&client)
            .run(&[dispatch(
                SYSTEM,
                kernel,
                arguments(&client, &[source, target]),
            )])
            .unwrap();
        assert_eq!(get(target), 1);
    };
    catches(
        gfx942(),
        body,
        &["heap", "stack", "MAP skipped"].map(|form| (form, Rule::Mapping, Fault)),
    );
}

#[test]
fn m06_wrong_mmap_or_doorbell() {
    catches(
        gfx942(),
        life,
        &[
            (
                "buffer mapped through kfd",
                Rule::Mmap,
                Refused(libc::ENODEV),
            ),
            (
                "buffer mapped through a second open",
                Rule::Mmap,
                Refused(libc::EACCES),
            ),
            ("one page of doorbells", Rule::Mmap, EINVAL),
        ],
    );
    let body = |_| Queue::new(&Client::new()).submit(&[barrier(0)]);
    catches(
        gfx942(),
        body,
        &[("doorbell by queue id", Rule::Doorbell, Violation)],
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
fn m08_missing_memory_flags() {
    let forms = [
        "ring not executable",
        "PM4 buffer not executable",
        "code not executable",
        "signal read-only",
    ];
    catches(
        gfx942(),
        life,
        &forms.map(|form| (form, Rule::MemoryFlags, Fault)),
    );
    catches(
        gfx942(),
        life,
        &[("signal not coherent", Rule::MemoryFlags, Violation)],
    );
}

/// Rewrites a slow kernel's arguments once `finished` says that it may.
fn reuse_arguments(sim: Inside, finished: fn(&Queue) -> bool) {
    let client = Client::new();
    let (mut queue, block) = (Queue::new(&client), arguments(&client, &[1]));
    sim.inject(Trouble::Hang);
    queue.submit(&[dispatch(
        SYSTEM,
        code::load(&client, &code::empty(&client)),
        block,
    )]);
    until(|| queue.read_index() == 1);
    if finished(&queue) {
        put(block, &[2]);
    }
    sim.resume();
    queue.finish().unwrap();
    put(block, &[3]);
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

/// The other half of this mistake, an unflushed CPU write to VRAM, cannot be seen from software.
#[test]
fn m16_assuming_a_large_bar() {
    let body = |_| _ = Client::new().page(VRAM | unless("PUBLIC", PUBLIC, 0));
    let forms = [
        ("PUBLIC", Rule::SmallBar, EINVAL),
        ("CPU maps hidden VRAM", Rule::SmallBar, Violation),
    ];
    catches(Sim::new(Gpu::Gfx1030).small_bar(), body, &forms);
}

#[test]
fn m17_bring_up_out_of_order() {
    catches(
        Sim::new(Gpu::Gfx1030),
        life,
        &[
            ("no memory policy", Rule::BringUp, Violation),
            ("runtime mask 0", Rule::BringUp, Violation),
            ("runtime enabled before the VM", Rule::BringUp, Violation),
            (
                "runtime enabled after a queue",
                Rule::BringUp,
                Refused(libc::EEXIST),
            ),
        ],
    );
}

#[test]
fn m18_misused_events() {
    catches(
        gfx942(),
        life,
        &["event page late", "event page by address"].map(|form| (form, Rule::Events, EINVAL)),
    );
    let two_sleepers = |_| {
        let client = Client::new();
        let event = client.event(0).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| client.wait(event, 1, 60_000));
            (0..12).for_each(|_| _ = client.wait(event, unless("age 0", 0, 1), 25));
            client.call(0x0a, [event]).unwrap();
        });
    };
    catches(
        gfx942(),
        two_sleepers,
        &[("age 0", Rule::Events, Violation)],
    );
    let timeout = |sim| {
        reuse_arguments(sim, |queue| {
            queue
                .client
                .wait(queue.client.event(0).unwrap(), 1, 1)
                .unwrap()
                .is_some()
        })
    };
    catches(
        gfx942(),
        timeout,
        &[("timeout read as success", Rule::KernargReuse, Violation)],
    );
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

#[test]
fn m20_lifetimes() {
    let (early, busy) = ("buffers freed before the queue", Refused(libc::EBUSY));
    catches(
        gfx942(),
        life,
        &[
            (early, Rule::Lifetime, busy),
            ("freed while mapped", Rule::Lifetime, busy),
        ],
    );
    catches(
        gfx942().interface(Interface::Linux6_1),
        life,
        &[(early, Rule::Lifetime, Violation)],
    );
    let reopen = |sim| {
        life(sim);
        making("opened again").then(Client::new);
    };
    catches(gfx942(), reopen, &[("opened again", Rule::Lifetime, busy)]);
    let fork = |sim| {
        let client = Client::new();
        let mut queue = Queue::new(&client);
        // SAFETY: the child uses no lock that another thread of ours could hold.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let inherited = making("used after fork") && client.event(0) == Err(libc::EBADF);
            let worked = !inherited && std::panic::catch_unwind(|| life(sim)).is_ok();
            std::process::exit((!worked).into());
        }
        let mut status = -1;
        // SAFETY: `status` is live.
        unsafe { libc::waitpid(child, &mut status, 0) };
        queue.run(&[barrier(0)]).unwrap();
        assert_eq!(status, 0);
    };
    catches(
        gfx942(),
        fork,
        &[("used after fork", Rule::Lifetime, Refused(libc::EBADF))],
    );
}

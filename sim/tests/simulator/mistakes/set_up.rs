//! Mistakes in setting up and tearing down.

use super::*;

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

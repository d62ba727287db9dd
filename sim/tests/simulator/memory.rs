//! Buffers: where they are, who can reach them, and how they come from outside.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsRawFd, FromRawFd};

use kfd_sim::Severity::{Refused, Violation};
use kfd_sim::{Gpu, Inside, Interface, Place, Rule, Sim};

use crate::client::*;
use crate::code::{self, adding, arguments};
use crate::queue::*;
use crate::{EINVAL, catches, gfx942, making, unless};

/// Has the GPU add 1 to the word at `address`.
fn increment(client: &Client, address: u64) -> std::result::Result<(), Failure> {
    let packet = dispatch(
        SYSTEM,
        code::load(client, &adding(1)),
        arguments(client, &[address, address]),
    );
    Queue::new(client).run(&[packet])
}

#[test]
fn the_report_counts_what_is_alive_and_where() {
    let body = |sim: Inside| {
        let client = Client::new();
        let before = sim.report().live();
        assert_eq!(before, [1, 1, 1, 2, 0, 2]);
        let (queue, buffer) = (
            Queue::new(&client),
            client.alloc(1 << 20, VRAM | 1 << 23).unwrap(),
        );
        assert_eq!(sim.report().live(), [7, 7, 6, 2, 1, 2]);
        queue.destroy().and(client.release(buffer)).unwrap();
        assert_eq!(sim.report().live(), before);
    };
    let outcome = gfx942().test(body);
    let vram = outcome.assert_clean().report().usage(Place::Vram);
    assert_eq!(
        (vram.buffers, vram.bytes, vram.live_bytes, vram.contiguous),
        (2, (1 << 20) + 4096, 0, 1)
    );
}

#[test]
fn a_userptr_is_the_programs_own_memory() {
    let body = |_| {
        let client = Client::new();
        let (memory, address) = (anonymous(8192), anonymous(4096));
        let protection = unless(
            "read-only",
            libc::PROT_READ,
            unless("inaccessible", libc::PROT_NONE, 3),
        );
        // SAFETY: our own mapping.
        unsafe { libc::mprotect(memory as _, 8192, protection) };
        let source = unless(
            "unaligned",
            memory + 8,
            unless("device memory", client.event_page, memory),
        );
        let handle = client
            .call(
                0x16,
                [address, 4096, 0, source, pair(client.gpu_id, USERPTR)],
            )
            .unwrap()[2];
        client
            .map(Buffer {
                address,
                size: 4096,
                handle,
            })
            .unwrap();
        if making("unmapped early") {
            munmap(memory, 4096);
        }
        increment(&client, address + 16).unwrap();
        assert_eq!(get(memory + 16), 1);
        making("exported").then(|| client.call(0x24, [handle, 0]).unwrap());
    };
    catches(
        gfx942(),
        body,
        &[
            ("read-only", Rule::Userptr, Refused(libc::EPERM)),
            ("inaccessible", Rule::Userptr, Refused(libc::EFAULT)),
            ("device memory", Rule::Userptr, Refused(libc::EFAULT)),
            ("unaligned", Rule::Userptr, Violation),
            ("unmapped early", Rule::Userptr, Violation),
            ("exported", Rule::DmaBuf, Refused(libc::EPERM)),
        ],
    );
}

fn import(client: &Client, fd: u64) -> Result<u64> {
    let address = anonymous(4096);
    let handle = client.call(0x1d, [address, 0, pair(client.gpu_id, fd)])?[1];
    Ok(client
        .map(Buffer {
            address,
            size: 4096,
            handle,
        })?
        .address)
}

#[test]
fn an_exported_buffer_outlives_its_handle() {
    let body = |_| {
        let client = Client::new();
        let buffer = client.alloc(4096, VRAM | PUBLIC).unwrap();
        put(buffer.address, &[41]);
        let fd = client.call(0x24, [buffer.handle, 0]).unwrap()[1] >> 32;
        client.release(buffer).unwrap();
        assert_eq!(
            client.call(0x1c, [0, 0, 0, pair(0, fd)]).unwrap()[..3],
            [4096, 0, pair(0, client.gpu_id)]
        );
        increment(
            &client,
            import(&client, unless("not a dma-buf", 2, fd)).unwrap(),
        )
        .unwrap();
        assert_eq!(get(mmap(0, 4096, fd as _, 0).unwrap()), 42);
    };
    catches(gfx942(), body, &[("not a dma-buf", Rule::DmaBuf, EINVAL)]);
}

#[test]
fn a_heap_buffer_imports_only_on_newer_kernels() {
    let body = |_| {
        let (client, heap) = (
            Client::new(),
            File::open("/dev/dma_heap/linux,cma").unwrap(),
        );
        let fd = ioctl(
            heap.as_raw_fd(),
            b'H',
            0,
            [4000, pair(0, libc::O_RDWR as u64), 0],
        )
        .unwrap()[1]
            & 0xffff_ffff;
        // SAFETY: the heap gave us the descriptor.
        let mut file = unsafe { File::from_raw_fd(fd as _) };
        assert_eq!(file.seek(SeekFrom::End(0)).unwrap(), 4096);
        assert_eq!(client.call(0x1c, [0, 0, 0, pair(0, fd)]), Err(libc::EINVAL));
        let imported = import(&client, fd).map(|address| increment(&client, address).unwrap());
        print!("{imported:?} {}", get(mmap(0, 4096, fd as _, 0).unwrap()));
    };
    assert_eq!(gfx942().test(body).assert_clean().stdout, "Ok(()) 1");
    assert_eq!(
        gfx942()
            .interface(Interface::Linux6_1)
            .test(body)
            .assert_clean()
            .stdout,
        "Err(22) 0"
    );
}

#[test]
fn svm_lends_ordinary_memory() {
    let body = |sim: Inside| {
        let client = Client::new();
        let start = unless("device memory", client.event_page, anonymous(3 * 4096))
            + unless("unaligned", 8, 0);
        if making("already mapped") {
            let handle = client
                .call(0x16, [start, 4096, 0, 0, pair(client.gpu_id, VRAM)])
                .unwrap()[2];
            client
                .map(Buffer {
                    address: start,
                    size: 4096,
                    handle,
                })
                .unwrap();
        }
        client
            .call(
                0x20,
                [
                    start,
                    8192,
                    pair(0, 2),
                    pair(1, client.gpu_id),
                    pair(unless("no access", 7, 2), client.gpu_id),
                ],
            )
            .unwrap();
        increment(&client, start + 4096).unwrap();
        assert_eq!(
            (get(start + 4096), sim.report().prefetched_bytes),
            (1, 8192)
        );
        let location = |size| client.call(0x20, [start, size, pair(1, 1), 1]).unwrap()[3] >> 32;
        assert_eq!(
            [location(8192), location(3 * 4096)],
            [client.gpu_id, 0xffff_ffff]
        );
        making("imported too").then(|| {
            client
                .call(
                    0x16,
                    [
                        anonymous(4096),
                        4096,
                        0,
                        start,
                        pair(client.gpu_id, USERPTR),
                    ],
                )
                .unwrap()
        });
    };
    catches(
        gfx942(),
        body,
        &[
            ("device memory", Rule::Svm, Refused(libc::EFAULT)),
            ("unaligned", Rule::Svm, EINVAL),
            ("already mapped", Rule::Svm, Refused(libc::EADDRINUSE)),
            ("imported too", Rule::Svm, Refused(libc::EADDRINUSE)),
            ("no access", Rule::Mapping, kfd_sim::Severity::Fault),
        ],
    );
}

#[test]
fn a_peers_vram_needs_a_mapping_and_a_large_bar() {
    let body = |_| {
        let (first, second) = (Client::new(), Client::acquire(2).unwrap());
        let buffer = second.alloc(4096, VRAM).unwrap();
        if !making("not mapped") {
            first.map(buffer).unwrap();
        }
        increment(&first, buffer.address).unwrap();
    };
    let two = gfx942().gpu(Gpu::Gfx1030);
    catches(
        two.clone(),
        body,
        &[("not mapped", Rule::Mapping, kfd_sim::Severity::Fault)],
    );
    assert!(two.small_bar().test(body).found(Rule::SmallBar, EINVAL));
}

#[test]
fn limits_give_the_drivers_errno() {
    let body = |_| {
        let client = Client::new();
        let available = || client.call(0x23, [0, client.gpu_id]).unwrap()[0] >> 20;
        let buffer = client.alloc(5 << 20, VRAM).unwrap();
        assert_eq!(
            (available(), client.alloc(4 << 20, VRAM).err()),
            (2, Some(libc::ENOMEM))
        );
        client.release(buffer).unwrap();
        assert_eq!(available(), 8);
        assert_eq!(
            [(); 3].map(|()| client.event(0)),
            [Ok(1), Ok(2), Err(libc::ENOSPC)]
        );
        let queue = Queue::new(&client);
        assert_eq!(Queue::with(&client, |_| {}).err(), Some(libc::ENOSPC));
        queue.destroy().unwrap();
        Queue::new(&client);
    };
    Sim::new(Gpu::Gfx1201)
        .vram(8 << 20)
        .event_limit(2)
        .queue_limit(1)
        .test(body)
        .assert_clean();
}

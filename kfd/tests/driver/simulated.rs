//! What only the simulator can show: other kernels, several GPUs, and faults on demand.

use crate::rig::*;
use aql_kfd::{CopyJob, ErrorKind, Fault, Kfd, MemoryKind, QueueOptions, trace};
use aql_packets::DeviceAddress;
use kfd_sim::{Gpu, Interface, Sim};
use nix::libc;
use std::os::fd::AsFd;
use std::process::Command;
use std::ptr::NonNull;
use std::time::Duration;

#[test]
fn the_gpu_tests_break_no_rule() {
    for sim in [
        Sim::new(Gpu::Gfx90a)
            .interface(Interface::Linux6_1)
            .small_bar(),
        Sim::new(Gpu::Gfx90a),
        Sim::new(Gpu::Gfx942),
        Sim::new(Gpu::Gfx1030).no_atomics(),
        Sim::new(Gpu::Gfx1151),
        Sim::new(Gpu::Gfx1201).interface(Interface::Current),
    ] {
        let mut tests = Command::new(std::env::current_exe().unwrap());
        let outcome = sim
            .output(tests.args(["--ignored", "--test-threads=1", "gpu::"]))
            .unwrap();
        assert!(outcome.assert_clean().report().sdma_bytes > 0);
    }
}

#[test]
fn set_up_makes_the_documented_ioctls_and_no_others() {
    let outcome = Sim::new(Gpu::Gfx1100).test(|_| {
        const ALLOCATE: &[&str] = &["ALLOC_MEMORY_OF_GPU", "MAP_MEMORY_TO_GPU"];
        assert_eq!(trace(Kfd::open).1, ["GET_VERSION", "SET_XNACK_MODE"]);
        let claim = [
            "GET_PROCESS_APERTURES_NEW",
            "ACQUIRE_VM",
            "SET_MEMORY_POLICY",
            "RUNTIME_ENABLE",
        ];
        assert_eq!(
            trace(gpu).1,
            [
                &claim,
                ALLOCATE,
                &["CREATE_EVENT"; 3],
                ALLOCATE,
                &["SET_TRAP_HANDLER"]
            ]
            .concat()
        );
        assert!(trace(gpu).1.is_empty());
        let (_queue, ioctls) = trace(|| gpu().queue(&QueueOptions::new()).unwrap());
        assert_eq!(
            ioctls,
            [&ALLOCATE.repeat(4)[..], &["CREATE_QUEUE"]].concat()
        );
    });
    outcome.assert_clean();
}

#[test]
fn only_an_old_kernel_has_every_gpu_acquired() {
    for interface in [Interface::Linux6_1, Interface::Linux6_12] {
        let sim = Sim::new(Gpu::Gfx90a).gpu(Gpu::Gfx90a).gpu(Gpu::Gfx1030);
        let sim = sim.interface(interface).env("ROCR_VISIBLE_DEVICES", "0,1");
        let outcome = sim.test(|_| {
            let (kfd, ioctls) = (Kfd::open().unwrap(), trace(gpu).1);
            let count = ioctls.iter().filter(|&&name| name == "ACQUIRE_VM").count();
            let acquired = if kfd.version() == (1, 11) { 3 } else { 1 };
            assert_eq!((kfd.topology().gpus().len(), count), (2, acquired));
            let second = kfd.gpu(&kfd.topology().gpus()[1]).unwrap();
            second.queue(&QueueOptions::new()).unwrap();
        });
        outcome.assert_clean();
    }
}

#[test]
fn a_hidden_gpu_is_kept_awake_if_firmware_schedules_it() {
    let sim = Sim::new(Gpu::Gfx1151).gpu(Gpu::Gfx1030).gpu(Gpu::Gfx1100);
    let outcome = sim.env("ROCR_VISIBLE_DEVICES", "0").test(|_| {
        let ioctls = trace(gpu).1;
        let count = |name| ioctls.iter().filter(|&&made| made == name).count();
        assert_eq!(["ACQUIRE_VM", "SET_MEMORY_POLICY"].map(count), [2, 2]);
    });
    outcome.assert_clean();
}

#[test]
fn a_fault_on_one_gpu_leaves_the_other_alive_and_able_to_sleep() {
    let outcome = Sim::new(Gpu::Gfx942).gpu(Gpu::Gfx942).test(|_| {
        let (kfd, sick) = (Kfd::open().unwrap(), gpu());
        let healthy = kfd.gpu(&kfd.topology().gpus()[1]).unwrap();
        let (queue, (done, completion)) = (sick.copy_queue().unwrap(), signal());
        let stray = CopyJob::fill(DeviceAddress::new(0x5000), [0; 4], 4).completing(completion);
        // SAFETY: nothing is mapped there, so the job writes nothing.
        unsafe { queue.submit(&stray) }.unwrap();

        // Only the healthy GPU asks the driver, and so finds out on the other's behalf.
        while sick.fault().is_none() {
            healthy
                .sleep(healthy.age(), Duration::from_millis(5))
                .unwrap();
        }
        let ErrorKind::Fault(Fault::Page(page)) = queue.wait(done, PATIENCE).unwrap_err().kind()
        else {
            panic!("not a page fault");
        };
        assert_eq!(page.address().get(), 0x5000);
        // No set event is left to cut its sleeps short.
        assert_eq!(trace(|| healthy.check().unwrap()).1, ["WAIT_EVENTS"]);
    });
    outcome.assert_clean();
}

#[test]
fn imports_share_pages_and_follow_movable_ones() {
    let outcome = Sim::new(Gpu::Gfx1100).test(|sim| {
        let mut bytes = vec![0_u8; 200];
        let (left, right) = bytes.split_at_mut(101);
        let halves = [left, right].map(NonNull::from);
        // SAFETY: the vector is left alone until the imports are gone.
        let import = |half| unsafe { gpu().import(half) }.unwrap();
        let fill = |memory: &aql_kfd::Memory, byte| {
            CopyJob::fill(memory.address(), [byte; 4], memory.size() as u64)
        };
        let both = halves.map(import);
        run([fill(&both[0], 1), fill(&both[1], 2)]);
        drop(both);

        // SAFETY: as above.
        let movable = unsafe { gpu().import_movable(halves[0]) }.unwrap();
        movable.prefetch(0..101).unwrap();
        assert!(sim.report().prefetched_bytes > 0);
        drop(movable);
        let again = import(halves[1]);
        run([CopyJob::fill(again.address(), [3; 4], 9)]);
        drop(again);
        assert_eq!(bytes, [&[1; 101][..], &[3; 9], &[2; 90]].concat());
    });
    outcome.assert_clean();
}

#[test]
fn a_dmabuf_outlives_its_exporter() {
    let outcome = Sim::new(Gpu::Gfx1100).test(|_| {
        let mut memory = gpu().allocate(MemoryKind::Device, 8192).unwrap();
        memory.write(0, &pattern(8192)).unwrap();
        let dmabuf = memory.export_dma_buf().unwrap();
        drop(memory);
        assert_eq!(
            contents(&gpu().import_dma_buf(dmabuf.as_fd()).unwrap()),
            pattern(8192)
        );
    });
    outcome.assert_clean();
}

#[test]
fn with_no_copy_queue_to_be_had_a_large_bar_serves() {
    let outcome = Sim::new(Gpu::Gfx1100).queue_limit(1).test(|sim| {
        let _only = gpu().copy_queue().unwrap();
        let mut memory = gpu().allocate(MemoryKind::Device, 4).unwrap();
        memory.write(1, &[5, 6]).unwrap();
        assert_eq!(
            (contents(&memory), sim.report().sdma_bytes),
            (vec![0, 5, 6, 0], 0)
        );
    });
    outcome.assert_clean();
}

#[test]
fn a_forked_child_can_open_the_gpu_again() {
    let outcome = Sim::new(Gpu::Gfx1100).test(|_| {
        let (inherited, mut status) = (gpu(), -1);
        // SAFETY: no other thread of the test holds a lock that the child needs.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let works =
                    |gpu: &'static aql_kfd::Gpu| gpu.allocate(MemoryKind::Device, 1).is_ok();
                libc::_exit((works(inherited) || !works(gpu())).into());
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
    });
    outcome.assert_clean();
}

//! Machines on which something is missing, taken or failing.

use std::fs;
use std::path::Path;

use kfd_sim::{Gpu, Inside, Interface, Rule, Severity, Sim};

use crate::client::*;
use crate::gfx942;
use crate::queue::Queue;

fn bring_up(_: Inside) {
    let result = Client::acquire(1).and_then(|mut client| {
        client.enable()?;
        Queue::with(&client, |_| {})?.destroy()
    });
    print!("{result:?}");
}

#[track_caller]
fn assert_fails(sim: Sim, errno: i32) {
    assert_eq!(
        sim.test(bring_up).assert_clean().stdout,
        format!("Err({errno})")
    );
}

#[test]
fn device_nodes_can_be_missing_denied_or_taken() {
    assert_fails(gfx942().remove("/dev/kfd"), libc::ENOENT);
    assert_fails(
        gfx942().open_error("/dev/dri/renderD128", libc::EACCES),
        libc::EACCES,
    );
    assert_fails(gfx942().hide(0), libc::EPERM);
    assert_fails(gfx942().owned(), libc::EBUSY);
}

#[test]
fn every_call_can_be_made_to_fail() {
    let calls: u64 = gfx942()
        .test(bring_up)
        .assert_clean()
        .report()
        .calls
        .values()
        .sum();
    assert!(calls > 30);
    (1..=calls).for_each(|nth| assert_fails(gfx942().fail(nth, libc::ENOMEM), libc::ENOMEM));
    assert_eq!(
        gfx942().fail(calls + 1, libc::ENOMEM).test(bring_up).stdout,
        "Ok(())"
    );
    let stuck = gfx942()
        .fail_named("DESTROY_QUEUE", 1, libc::ETIME)
        .test(bring_up);
    assert_eq!(
        (&stuck.report().failed_calls[..], stuck.report().queues),
        (&["DESTROY_QUEUE".to_owned()][..], 0)
    );
}

#[test]
fn a_container_lists_every_node_and_can_use_some() {
    let body = |_| {
        assert_eq!(fs::read_dir(NODES).unwrap().count(), 3);
        assert!(!Path::new("/dev/dri/renderD128").exists());
        let client = Client::acquire(2).unwrap();
        assert_eq!(
            (client.generation(), client.call(0x14, [0, 0]).unwrap()[1]),
            (11, 1)
        );
    };
    gfx942().gpu(Gpu::Gfx1151).hide(0).test(body).assert_clean();
}

#[test]
fn the_current_driver_gives_a_second_runtime_its_own_context() {
    let body = |sim| {
        let kfd = fs::File::open("/dev/kfd").unwrap();
        print!(
            "{:?} ",
            ioctl(std::os::fd::AsRawFd::as_raw_fd(&kfd), b'K', 0x27, [])
        );
        bring_up(sim);
    };
    assert_eq!(
        gfx942()
            .owned()
            .interface(Interface::Current)
            .test(body)
            .stdout,
        "Ok([]) Ok(())"
    );
    assert_eq!(gfx942().owned().test(body).stdout, "Err(25) Err(16)");
}

#[test]
fn an_ioctl_that_is_not_modelled_fails_the_run_unless_waived() {
    let debug_trap = |_| _ = Client::new().call(0x26, [0; 4]);
    assert!(
        gfx942()
            .test(debug_trap)
            .found(Rule::Unmodelled, Severity::Violation)
    );
    assert!(
        gfx942()
            .waive(Rule::Unmodelled)
            .test(debug_trap)
            .assert_clean()
            .found(Rule::Unmodelled, Severity::Waived)
    );
}

#[test]
fn a_captured_topology_needs_only_its_properties() {
    let folder = tempfile::tempdir().unwrap();
    let properties = "simd_count 416\nsimd_per_cu 4\narray_count 8\nsimd_arrays_per_engine 1\ngfx_target_version 90010\ndrm_render_minor 131\n";
    for node in ["nodes/1", "nodes/10"].map(|node| folder.path().join(node)) {
        fs::create_dir_all(&node).unwrap();
        fs::write(node.join("properties"), properties).unwrap();
    }
    assert_eq!(
        Sim::default()
            .topology(folder.path())
            .test(bring_up)
            .assert_clean()
            .stdout,
        "Ok(())"
    );
}

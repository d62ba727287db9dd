//! The trap handler, executed in each of its builds.

use crate::rig::*;
use aql_kfd::{ErrorKind, Fault, Feature, Memory, MemoryKind, QueueOptions};
use aql_packets::{KernelDispatch, Packet};
use aql_queue::Producer;
use kfd_sim::{Gpu, Inside, Interface, Sim};
use std::fs;

const ILLEGAL: u32 = 0xFFFF_FFFF;

/// `s_trap` and `s_endpgm` on the GPU.
fn trap_and_end() -> [u32; 2] {
    match gpu().node().target().version() {
        (..11, ..) => [0xBF92_0000, 0xBF81_0000],
        _ => [0xBF90_0000, 0xBFB0_0000],
    }
}

/// A kernel descriptor, followed by `instruction` and an end.
fn kernel(instruction: u32) -> Memory {
    const ENTRY_FIELD: usize = 16;
    const ENTRY: usize = 256;
    let mut code = gpu().allocate(MemoryKind::Code, 8192).unwrap();
    code.write(ENTRY_FIELD, &ENTRY.to_le_bytes()).unwrap();
    let words = [instruction, trap_and_end()[1]];
    code.write(ENTRY, bytemuck::cast_slice(&words)).unwrap();
    code
}

fn outcome_of(instruction: u32) -> aql_kfd::Result<()> {
    let (code, (done, completion)) = (kernel(instruction), signal());
    let queue = gpu().queue(&QueueOptions::new())?;
    let dispatch = KernelDispatch {
        kernel_object: code.address(),
        completion,
        ..Default::default()
    };
    // SAFETY: this is the only producer, and the kernel touches no memory.
    let mut producer = unsafe { Producer::new(queue.ring()) };
    producer
        .submit_batch(&[queue.invalidation(), Packet::from(dispatch)])
        .unwrap();
    queue.wait(done, PATIENCE)
}

fn a_trap_stops_its_own_queue_and_a_breakpoint_does_not(_: Inside) {
    let [trap, _] = trap_and_end();
    // The compiler's abort may bypass the handler on this GPU, and then only a later driver tells.
    let may_hang =
        gpu().node().target().version() == (11, 0, 0) && gpu().kfd().version() == (1, 11);
    assert_eq!(gpu().lacks(Feature::Traps).is_some(), may_hang);
    // It takes the first doorbell, so that those which trap must say which is theirs.
    let bystander = gpu().queue(&QueueOptions::new()).unwrap();
    for (instruction, words) in [
        (trap | 2, "aborted"),
        (trap | 7, "trapped"),
        (ILLEGAL, "illegal"),
    ] {
        let error = outcome_of(instruction).unwrap_err();
        let in_kernel =
            matches!(error.kind(), ErrorKind::Fault(Fault::Queue(why)) if why.is_from_kernel());
        assert!(in_kernel && error.to_string().contains(words), "{error}");
    }
    // This queue gets the doorbell of those that died.
    outcome_of(trap | 3).unwrap();
    assert_eq!(bystander.fault(), None);
}

/// Under Linux 6.1 the handler reports in memory, and under later ones by its interrupt.
#[test]
fn every_profile_under_every_driver() {
    for model in Gpu::ALL {
        for interface in Interface::ALL {
            let sim = Sim::new(model).interface(interface);
            sim.test(a_trap_stops_its_own_queue_and_a_breakpoint_does_not)
                .assert_clean();
        }
    }
}

#[test]
fn vega_and_the_first_rdna() {
    for (version, simds, waves) in [(90006, 4, 10), (100100, 2, 20)] {
        let nodes = tempfile::tempdir().unwrap();
        let gpu = format!(
            "gfx_target_version {version}\nsimd_count {}\nsimd_per_cu {simds}\nmax_waves_per_simd {waves}\n\
             array_count 4\nsimd_arrays_per_engine 1\nmax_slots_scratch_cu 32\nlds_size_in_kb 64\n\
             drm_render_minor 128\nnum_sdma_engines 2\nnum_sdma_queues_per_engine 8\ncapability {}\n",
            40 * simds,
            0x2007_A280,
        );
        for (node, properties) in [("nodes/0", "cpu_cores_count 1\n"), ("nodes/1", &gpu)] {
            fs::create_dir_all(nodes.path().join(node)).unwrap();
            fs::write(nodes.path().join(node).join("properties"), properties).unwrap();
        }
        for interface in [Interface::Linux6_1, Interface::Linux6_12] {
            let sim = Sim::default().topology(nodes.path()).interface(interface);
            sim.test(a_trap_stops_its_own_queue_and_a_breakpoint_does_not)
                .assert_clean();
        }
    }
}

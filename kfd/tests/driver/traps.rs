//! The trap handler, executed on every GPU for which it is installed.

use crate::rig::*;
use aql_kfd::{ErrorKind, Fault, Feature, Memory, MemoryKind, QueueOptions};
use aql_packets::{KernelDispatch, Packet};
use aql_queue::Producer;
use kfd_sim::{Gpu, Interface, Sim};

const S_TRAP: u32 = 0xBF92_0000;
const S_ENDPGM: u32 = 0xBF81_0000;
const ILLEGAL: u32 = 0xFFFF_FFFF;

/// A gfx9 kernel descriptor, followed by `instruction` and an end.
fn kernel(instruction: u32) -> Memory {
    const ENTRY_FIELD: usize = 16;
    const ENTRY: usize = 256;
    let mut code = gpu().allocate(MemoryKind::Code, 8192).unwrap();
    code.write(ENTRY_FIELD, &ENTRY.to_le_bytes()).unwrap();
    let words = [instruction, S_ENDPGM];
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

#[test]
fn a_trap_stops_its_own_queue_and_a_breakpoint_does_not() {
    for (model, interface) in [
        (Gpu::Gfx90a, Interface::Linux6_1),
        (Gpu::Gfx90a, Interface::Linux6_12),
        (Gpu::Gfx942, Interface::Linux6_12),
        (Gpu::Gfx950, Interface::Current),
    ] {
        let outcome = Sim::new(model).interface(interface).test(|_| {
            assert_eq!(gpu().lacks(Feature::Traps), None);
            let causes = [(S_TRAP | 2, "aborted"), (S_TRAP | 7, "trapped"), (ILLEGAL, "illegal")];
            for (instruction, words) in causes {
                let error = outcome_of(instruction).unwrap_err();
                let in_kernel = matches!(error.kind(), ErrorKind::Fault(Fault::Queue(why)) if why.is_from_kernel());
                assert!(in_kernel && error.to_string().contains(words), "{error}");
            }
            // This queue gets the doorbell of those that died.
            outcome_of(S_TRAP | 3).unwrap();
        });
        outcome.assert_clean();
    }
}

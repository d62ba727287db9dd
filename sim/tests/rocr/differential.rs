//! The same queue and the same packets through ROCr and through `aql-kfd`, as the driver and the
//! GPU see them. Every difference must have a reason here, and every reason a difference.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aql_doorbell::Signal;
use aql_kfd::{Kfd, MemoryKind, QueueOptions};
use aql_packets::{Barrier, KernelDispatch, Packet};
use aql_queue::Producer;
use kfd_sim::{Gpu, Inside, Interface, Rule, Sim, Trace};

use crate::Client;

/// Up to gfx10 both round a wave's scratch to 1 KiB. From gfx11 ROCr rounds to 256 bytes and we
/// still to 1 KiB, which is more room and no other difference; so there the size needs no rounding.
fn private_size(from_gfx11: bool) -> u32 {
    if from_gfx11 { 80 } else { 68 }
}

struct Difference {
    /// The facts whose names start with any of these.
    facts: &'static [&'static str],
    gpus: &'static [Gpu],
    reason: &'static str,
}

/// ROCr 6.3.3 does not know gfx950.
const KNOWN: &[Gpu] = &[
    Gpu::Gfx90a,
    Gpu::Gfx942,
    Gpu::Gfx1030,
    Gpu::Gfx1100,
    Gpu::Gfx1151,
    Gpu::Gfx1201,
];

const DIFFERENCES: &[Difference] = &[
    Difference {
        facts: &[
            "ring: kind",
            "save area: kind",
            "read pointer: kind",
            "write pointer: kind",
        ],
        gpus: KNOWN,
        reason: "We ask for GTT where ROCr registers its own pages. The driver takes either, and \
                 GTT cannot be moved by fork or compaction, which would evict every queue.",
    },
    Difference {
        facts: &["id"],
        gpus: KNOWN,
        reason: "Any number unique in the process will do, and ROCr's own queue has taken 0.",
    },
    Difference {
        facts: &["scratch fields at creation"],
        gpus: KNOWN,
        reason: "ROCr waits for firmware to ask for scratch; we supply it beforehand. The same \
                 fields are compared again as a dispatch finds them.",
    },
    Difference {
        facts: &["descriptor in use +200", "descriptor in use +208"],
        gpus: KNOWN,
        reason: "The last index for a second scratch buffer, which neither sets up, moved from 208 \
                 to 200 after this ROCr. We follow today's amd_hsa_queue.h.",
    },
    Difference {
        facts: &[
            "ctx_save_restore_size",
            "save area: offset and size",
            "save area header",
        ],
        gpus: &[Gpu::Gfx1151],
        reason: "This ROCr allows for too small a register file, and Linux 6.12 refuses its queue. \
                 Under 6.1 it also leaves out the error word, which that driver never writes.",
    },
];

/// What `script` in hsa_client.c does.
fn script(_: Inside) {
    let kfd = Kfd::open().unwrap();
    let gpu = kfd.gpu(kfd.topology().best().unwrap()).unwrap();
    let [signal_memory, code] = [MemoryKind::Host; 2].map(|kind| gpu.allocate(kind, 4096).unwrap());
    let from_gfx11 = gpu.node().target().version().0 >= 11;
    let private_size = private_size(from_gfx11);
    let queue = gpu
        .queue(&QueueOptions::new().capacity(1024).scratch(private_size))
        .unwrap();
    // SAFETY: this is the ring's only producer, and the packets touch only the memory above.
    let mut producer = unsafe { Producer::new(queue.ring()) };
    let mut submit = |packet: Packet, count: usize| {
        let signal = signal_memory.address().as_ptr::<Signal>();
        // SAFETY: the memory is ours and aligned, and its last user has completed.
        let signal = unsafe {
            signal.write(Signal::new(count as i64, gpu.interrupt()));
            &*signal
        };
        producer
            .submit_batch(&vec![
                packet.with_completion(signal_memory.address());
                count
            ])
            .unwrap();
        queue.wait(signal, Duration::from_secs(60)).unwrap();
    };
    for count in [1, 1, 3] {
        submit(Barrier::DRAIN.into(), count);
    }

    let end_program = if from_gfx11 { 0xBFB0_0000 } else { 0xBF81_0000 };
    for (word, value) in [(1, private_size), (4, 256), (13, 1), (64, end_program)] {
        // SAFETY: the words lie within the page, which the GPU has not been told of yet.
        unsafe { code.address().as_ptr::<u32>().add(word).write(value) };
    }
    let dispatch = KernelDispatch {
        workgroup: [256, 1, 1],
        grid: [1 << 20, 1, 1],
        private_size,
        kernel_object: code.address(),
        ..KernelDispatch::default()
    };
    submit(dispatch.into(), 1);
}

/// By name, in a form that does not depend on where buffers happen to lie.
type Facts = BTreeMap<String, String>;

fn facts(trace: &[Trace]) -> Facts {
    let mut facts = Facts::new();
    let mut note = |name: &str, value: &dyn std::fmt::Debug| {
        *facts.entry(name.into()).or_default() += &format!("{value:x?} ");
    };
    // ROCr makes a queue for itself first.
    let created = trace.iter().rev().find_map(|step| match step {
        Trace::CreateQueue {
            queue,
            args,
            descriptor,
            save_area_headers,
        } if args.queue_type == 2 => Some((*queue, args, descriptor, save_area_headers)),
        _ => None,
    });
    let (id, args, descriptor, headers) = created.expect("no AQL queue was created");

    macro_rules! arguments {
        ($($field:ident)*) => { $(note(stringify!($field), &args.$field);)* };
    }
    arguments!(ring_size gpu_id queue_type queue_percentage queue_priority eop_buffer_size ctx_save_restore_size ctl_stack_size);
    for (name, address) in [
        ("ring", args.ring_base_address),
        ("write pointer", args.write_pointer_address),
        ("read pointer", args.read_pointer_address),
        ("eop buffer", args.eop_buffer_address),
        ("save area", args.ctx_save_restore_address),
    ] {
        let buffer = trace.iter().rev().find_map(|step| match *step {
            Trace::Alloc {
                address: start,
                size,
                flags,
                ..
            } if (start..start + size).contains(&address) => Some((address - start, size, flags)),
            _ => None,
        });
        let (offset, size, flags) = buffer.unwrap_or_default();
        note(&format!("{name}: offset and size"), &(offset, size));
        note(&format!("{name}: kind"), &(flags & 0xFF));
        note(&format!("{name}: other flags"), &(flags >> 8));
    }
    for header in headers {
        note("save area header", &(&header[..6], header[9]));
        note(
            "save area header: has error word and event",
            &(header[6] | header[7] != 0, header[8] != 0),
        );
    }

    let mut describe = |when: &str, words: &[u32]| {
        let quad = |at: usize| u64::from(words[at / 4]) | u64::from(words[at / 4 + 1]) << 32;
        for at in (0..256).step_by(8) {
            let value = match at {
                8 => quad(at) - args.ring_base_address,
                16 | 160 | 192 => (quad(at) != 0).into(),
                144 => quad(at).wrapping_sub(quad(160)),
                // The indices depend on when firmware last read the descriptor.
                56 | 128 if when == "in use" => continue,
                _ => quad(at),
            };
            match at {
                32 => note("id", &value),
                136..192 | 200 if when == "at creation" => {
                    note("scratch fields at creation", &value)
                }
                _ => note(&format!("descriptor {when} +{at}"), &value),
            }
        }
        note(
            "read index offset and properties",
            &(words[136 / 4], words[180 / 4]),
        );
    };
    describe("at creation", descriptor);
    let scratch = trace.iter().find_map(|step| match step {
        Trace::Scratch {
            queue,
            bytes,
            descriptor,
            ..
        } if *queue == id => Some((bytes, descriptor)),
        _ => None,
    });
    let (bytes, descriptor) = scratch.expect("no dispatch used scratch");
    describe("in use", descriptor);
    note("scratch bytes", bytes);

    for step in trace {
        if let Trace::Doorbell {
            queue,
            value,
            write_index,
        } = *step
            && queue == id
        {
            note("doorbell and write index", &(value, write_index));
        }
    }
    facts
}

#[test]
#[ignore = "needs ROCr 6.3.3 and clang-22"]
fn our_queue_is_rocrs_but_for_stated_reasons() {
    let machine = |gpu| {
        // Linux 6.12 refuses the save area that this ROCr gives gfx1151.
        let interface = if gpu == Gpu::Gfx1151 {
            Interface::Linux6_1
        } else {
            Interface::Linux6_12
        };
        // Without SVM, ROCr's save area is an allocation that shows in the trace.
        Sim::new(gpu)
            .interface(interface)
            .trace()
            .env("HSA_USE_SVM", "0")
    };
    let ours: Vec<_> = KNOWN.iter().map(|&gpu| machine(gpu).test(script)).collect();
    let (client, mut problems) = (Client::hsa(), Vec::new());
    for (&gpu, ours) in KNOWN.iter().zip(ours) {
        let size =
            private_size(!matches!(gpu, Gpu::Gfx90a | Gpu::Gfx942 | Gpu::Gfx1030)).to_string();
        let lenient = if gpu == Gpu::Gfx1151 {
            machine(gpu).waive(Rule::SaveArea)
        } else {
            machine(gpu)
        };
        let rocrs = facts(&client.run(&lenient, &["script", &size]).trace);
        let ours = facts(&ours.assert_clean().trace);
        assert_eq!(
            ours["doorbell and write index"],
            "(0, 1) (1, 2) (4, 5) (5, 6) "
        );
        assert!(ours.keys().eq(rocrs.keys()));

        let differing: BTreeSet<_> = ours
            .keys()
            .filter(|&name| ours[name] != rocrs[name])
            .collect();
        let mut unexplained = differing.clone();
        for Difference { facts, reason, .. } in
            DIFFERENCES.iter().filter(|known| known.gpus.contains(&gpu))
        {
            let covers = |name: &&String| facts.iter().any(|fact| name.starts_with(fact));
            if !differing.iter().any(covers) {
                problems.push(format!("{gpu}: no longer true: {reason}"));
            }
            unexplained.retain(|name| !covers(name));
        }
        let show =
            |name: &String| format!("{gpu}: {name}: ours {}, ROCr's {}", ours[name], rocrs[name]);
        problems.extend(unexplained.into_iter().map(show));
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

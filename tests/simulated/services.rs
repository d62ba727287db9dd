//! Hostcalls: `printf`, `assert` and `malloc`, as a kernel that keeps to the protocol or not sends them.

use aql::{Agent, AgentKind, Error, FaultKind, Grid, MemoryKind, Module, Program, Queue, Result};
use aql_kernels::{AMDGPU_HOST_CALLS, printf_message};
use aql_syscalls::{CountingAllocator, allocations};
use kfd_sim::{Gpu, Inside, Interface, Sim};
use std::alloc::System;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new(System);

const DEVICE_MEMORY: u32 = 3;

#[derive(Clone, Default)]
struct Sink(Arc<Mutex<Vec<u8>>>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Rig {
    agent: Agent,
    module: Module,
    queue: Queue,
    sink: Sink,
}

impl Rig {
    fn new() -> Self {
        Self::with(Program::new())
    }

    fn with(program: Program<'_>) -> Self {
        let (agent, sink) = (Agent::open(AgentKind::Amd).unwrap(), Sink::default());
        agent.print_to(sink.clone()).unwrap();
        let module = agent.load(&program.amdgpu(AMDGPU_HOST_CALLS)).unwrap();
        let queue = agent.queue().unwrap();
        Self {
            agent,
            module,
            queue,
            sink,
        }
    }

    /// Sends `message`, and gives `printf`'s result.
    fn send(&mut self, message: &[u64], then_trap: bool) -> Result<i64> {
        let (words, mut result) = (
            self.agent.host_buffer_from(message)?,
            self.agent.host_buffer(1)?,
        );
        let arguments = (
            &words,
            &mut result,
            message.len() as u32,
            u32::from(then_trap),
        );
        // SAFETY: the kernel reads the message, and writes one result.
        unsafe {
            self.queue
                .launch(&self.module.kernel("print")?, Grid::SINGLE, arguments)
        }?
        .wait()?;
        Ok(result.to_vec()?[0])
    }

    fn printf(&mut self, format: &str, arguments: &[u64]) -> Result<i64> {
        self.send(&printf_message(false, format, arguments), false)
    }

    fn call(&mut self, service: u32, words: [u64; 2]) -> u64 {
        let (call, mut words) = (
            self.module.kernel("host_call").unwrap(),
            self.agent.host_buffer_from(&words).unwrap(),
        );
        // SAFETY: the kernel keeps to the two words.
        unsafe {
            self.queue
                .launch(&call, Grid::SINGLE, (&mut words, service))
        }
        .unwrap();
        words.to_vec().unwrap()[0]
    }

    /// What has been printed since the last call.
    fn printed(&self) -> String {
        String::from_utf8(std::mem::take(&mut *self.sink.0.lock().unwrap())).unwrap()
    }
}

#[track_caller]
fn simulated(body: fn(Inside)) {
    Sim::new(Gpu::Gfx942).test(body).assert_clean();
}

fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

#[test]
fn steps_of_a_graph_print_in_the_order_recorded() {
    simulated(|_| {
        let mut rig = Rig::new();
        let (print, mut graph) = (rig.module.kernel("print").unwrap(), rig.agent.graph());
        for number in 0..3 {
            let message = printf_message(false, "%d ", &[number]);
            let words = rig.agent.buffer_from(&message).unwrap();
            let mut result = rig.agent.buffer::<i64>(1).unwrap();
            let arguments = (&words, &mut result, message.len() as u32, 0u32);
            graph.launch(&print, Grid::SINGLE, arguments).unwrap();
        }
        let plan = graph.compile().unwrap();
        assert_eq!(plan.graphviz().to_string().matches("subgraph").count(), 3);
        for _ in 0..2 {
            // SAFETY: each step reads its message, and writes one result.
            unsafe { rig.queue.run(&plan) }.unwrap().wait().unwrap();
            assert_eq!(rig.printed(), "0 1 2 ");
        }
    });
}

#[test]
fn output_is_complete_when_the_wait_returns() {
    for interface in Interface::ALL {
        let outcome = Sim::new(Gpu::Gfx90a).interface(interface).test(|_| {
            let (mut rig, long) = (Rig::new(), "long ".repeat(100));
            for round in 0..20 {
                let expected = format!("{long}{round} ok\n");
                let result = rig.printf(
                    &format!("{long}%d %s\n"),
                    &[round, u64::from_le_bytes(*b"ok\0\0\0\0\0\0")],
                );
                assert_eq!(
                    (result.unwrap(), rig.printed()),
                    (expected.len() as i64, expected)
                );
                // The listener is asleep for every other one.
                thread::sleep(Duration::from_millis(round % 2 * 3));
            }
        });
        outcome.assert_clean();
    }
}

#[test]
fn without_a_sink_each_stream_is_the_processs_own_even_while_it_is_locked() {
    let outcome = Sim::new(Gpu::Gfx942).test(|_| {
        let mut rig = Rig::new();
        rig.agent = Agent::open(AgentKind::Amd).unwrap();
        rig.module = rig
            .agent
            .load(&Program::new().amdgpu(AMDGPU_HOST_CALLS))
            .unwrap();
        rig.queue = rig.agent.queue().unwrap();
        let _held = (io::stdout().lock(), io::stderr().lock());
        rig.printf("to standard output", &[]).unwrap();
        rig.send(&printf_message(true, "to standard error", &[]), false)
            .unwrap();
    });
    let kfd_sim::Outcome { stdout, stderr, .. } = outcome.assert_clean();
    assert!(
        stdout.contains("to standard output") && stderr.contains("to standard error"),
        "{outcome}"
    );
}

#[test]
fn the_listener_starts_with_its_first_kernel_sleeps_and_ends_with_the_agent() {
    let outcome = Sim::new(Gpu::Gfx942).calm().test(|sim| {
        let before = threads();
        let mut rig = Rig::new();
        assert_eq!(threads(), before);
        rig.printf("", &[]).unwrap();
        rig.module.kernel("host_call").unwrap();
        assert_eq!(threads(), before + 1);

        let sleeps = || {
            thread::sleep(Duration::from_millis(100));
            sim.report().calls["WAIT_EVENTS"]
        };
        assert!(
            (0..50).any(|_| sleeps() == sleeps()),
            "the listener keeps waking"
        );
        drop(rig);
        while threads() != before {
            thread::yield_now();
        }
    });
    outcome.assert_clean();
}

#[test]
fn launching_a_kernel_with_services_makes_no_syscall_or_allocation() {
    simulated(|_| {
        let mut rig = Rig::new();
        let (print, message) = (
            rig.module.kernel("print").unwrap(),
            printf_message(false, "x", &[]),
        );
        let (words, mut result) = (
            rig.agent.host_buffer_from(&message).unwrap(),
            rig.agent.host_buffer::<i64>(1).unwrap(),
        );
        let launches = || {
            for _ in 0..100 {
                // SAFETY: the kernel reads the message, and writes one result.
                unsafe {
                    rig.queue
                        .launch(&print, Grid::SINGLE, (&words, &mut result, 2u32, 0u32))
                }
                .unwrap();
            }
        };
        let ((), allocated) = aql_syscalls::forbid(|| allocations(launches).unwrap()).unwrap();
        assert_eq!(allocated, 0);
        rig.queue.wait_idle().unwrap();
        assert_eq!(rig.printed(), "x".repeat(100));
    });
}

#[test]
fn a_failed_assertion_is_in_its_queues_error_and_no_later_ones() {
    simulated(|_| {
        let mut rig = Rig::new();
        let assertion = printf_message(
            true,
            "a.hip:%u: k(): Device-side assertion `n > 0' failed.\n",
            &[7],
        );
        let Err(Error::Fault(fault)) = rig.send(&assertion, true) else {
            panic!("no fault");
        };
        assert_eq!(fault.kind(), FaultKind::Kernel);
        assert!(
            fault
                .to_string()
                .ends_with("a.hip:7: k(): Device-side assertion `n > 0' failed."),
            "{fault}"
        );
        assert!(!fault.to_string().contains("perhaps"), "{fault}");
        assert!(rig.printed().starts_with("a.hip:7"));

        rig.queue = rig.agent.queue().unwrap();
        let plain = rig
            .send(&printf_message(false, "", &[]), true)
            .unwrap_err()
            .to_string();
        assert!(
            plain.contains("aborted") && !plain.contains("a.hip"),
            "{plain}"
        );
    });
}

#[test]
fn an_assertion_that_may_be_another_queues_says_so() {
    simulated(|_| {
        for keep_other in [true, false] {
            let mut rig = Rig::new();
            let next = rig.agent.queue().unwrap();
            let assertion = printf_message(true, "Device-side assertion `n > 0' failed.\n", &[]);
            rig.send(&assertion, false).unwrap();
            let _other = keep_other.then_some(std::mem::replace(&mut rig.queue, next));
            let trap = rig.send(&printf_message(false, "", &[]), true);
            let text = trap.unwrap_err().to_string();
            assert!(
                text.contains("perhaps on another queue: Device-side"),
                "{text}"
            );
        }
    });
}

#[test]
fn wrong_requests_and_a_failing_sink_leave_the_listener_working() {
    struct Panicking;
    impl Write for Panicking {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            std::panic::resume_unwind(Box::new(()))
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    simulated(|_| {
        let mut rig = Rig::new();
        assert_eq!(rig.send(&[0], false).unwrap(), -1);
        rig.printf("%n%s%s", &[16]).unwrap();
        assert_eq!(rig.printed(), "%s%s");
        rig.printf("%2000000000d", &[1]).unwrap();
        assert!(rig.printed().ends_with("was cut at 1 MiB]\n"));
        for (service, words, answer, notice) in [
            (1, [0xBAD, 0], 0, "other than printf and malloc"),
            (2, [77 << 8 | 2, 0], u64::MAX, "never began"),
            (DEVICE_MEMORY, [4096, 0], 0, "had not allocated"),
            (DEVICE_MEMORY, [0, u64::MAX], 0, ""),
        ] {
            assert_eq!(rig.call(service, words), answer);
            assert!(rig.printed().contains(notice), "{notice}");
        }
        rig.agent.print_to(Panicking).unwrap();
        assert_eq!(rig.printf("lost", &[]).unwrap(), -1);
        rig.agent.print_to(rig.sink.clone()).unwrap();
        assert_eq!(rig.printf("found", &[]).unwrap(), 5);
    });
}

#[test]
fn the_heap_aligns_reuses_and_frees_its_blocks() {
    simulated(|_| {
        let mut rig = Rig::new();
        let free = |rig: &Rig| rig.agent.budget(MemoryKind::Device).unwrap().free;
        let [slab, one, other] =
            [2 << 20, 3073, 4096].map(|size| rig.call(DEVICE_MEMORY, [0, size]));
        assert!(
            slab != 0 && slab % (2 << 20) == 0 && one % 4096 == 0 && one.abs_diff(other) == 4096
        );
        rig.call(DEVICE_MEMORY, [one, 0]);
        assert_eq!(rig.call(DEVICE_MEMORY, [0, 4000]), one);

        let before = free(&rig);
        let large = rig.call(DEVICE_MEMORY, [0, 8 << 20]);
        assert_eq!(free(&rig), before - (8 << 20));
        rig.call(DEVICE_MEMORY, [large, 0]);
        assert_eq!((free(&rig), rig.printed()), (before, String::new()));
    });
}

#[test]
fn without_services_there_is_no_thread_and_a_fault_names_the_cause() {
    simulated(|_| {
        let before = threads();
        let mut rig = Rig::with(Program::new().assume_no_host_services());
        let error = rig.printf("", &[]).unwrap_err().to_string();
        assert!(
            error.contains("page at 0x0") && error.contains("assume_no_host_services"),
            "{error}"
        );
        assert_eq!(threads(), before);
    });
}

#[test]
fn without_pcie_atomics_a_kernel_that_lists_hostcall_is_refused() {
    let outcome = Sim::new(Gpu::Gfx1100).no_atomics().test(|_| {
        let error = Rig::new().module.kernel("print").unwrap_err().to_string();
        assert!(
            error.contains("no PCIe atomics") && error.contains("assume_no_host_services"),
            "{error}"
        );
        Rig::with(Program::new().assume_no_host_services())
            .module
            .kernel("print")
            .unwrap();
    });
    outcome.assert_clean();
}

#[test]
fn a_forked_child_drops_the_services_without_touching_them() {
    simulated(|_| {
        let mut rig = Rig::new();
        rig.printf("a", &[]).unwrap();
        // SAFETY: the child only uses and drops the library's objects, and then exits.
        let status = unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                let refused = matches!(rig.module.kernel("host_call"), Err(Error::Forked));
                drop(rig);
                libc::_exit(i32::from(!refused));
            }
            libc::waitpid(child, &mut status, 0);
            status
        };
        rig.printf("b", &[]).unwrap();
        assert_eq!((status, rig.printed()), (0, "ab".into()));
    });
}

//! Every kind of fault ends every kind of wait, with its cause.
//!
//! Each kind of wait has a process to itself, or one that asks the driver would rescue the rest.

use crate::rig::{BRIEF, ONE, Rig, assert_says, block_on, case, machine, open, run_case};
use aql::packets::Barrier;
use aql::{
    Agent, AgentKind, Completion, Error, FaultKind, HostBuffer, Result, Selector, SharedQueue, Wait,
};
use kfd_sim::{Gpu, Inside, Interface, Trouble};
use std::thread;
use std::time::Duration;

/// Below `mmap_min_addr`, so nothing is ever mapped there.
const NOWHERE: u64 = 0x3000;

#[derive(Clone, Copy, Debug)]
enum Cause {
    PageFault,
    Reset,
    QueueError,
    Trap,
}

/// A paused GPU, with work queued behind a kernel that will not complete.
struct Scene {
    rig: Rig,
    queue: SharedQueue,
    out: HostBuffer<u32>,
    done: Completion,
}

impl Scene {
    fn new(sim: Inside, cause: Cause) -> Result<Self> {
        let rig = Rig::new();
        let (queue, mut out) = (rig.builder().build_shared()?, rig.agent.host_buffer(1)?);
        sim.pause();
        // SAFETY: `store` is aimed at no memory, and `fill` writes one element.
        let done = unsafe {
            match cause {
                Cause::PageFault => queue.launch(&rig.kernel("store"), ONE, (NOWHERE + 8, 1u32)),
                Cause::Trap => queue.launch(&rig.kernel("trap"), ONE, ()),
                Cause::Reset | Cause::QueueError => queue.barrier(),
            }?;
            queue.launch(&rig.kernel("fill"), ONE, (&mut out, 1u32, 1u32))
        }?;
        Ok(Self {
            rig,
            queue,
            out,
            done,
        })
    }
}

impl Cause {
    /// Strikes once the waiting threads have had time to fall asleep.
    fn strike(self, sim: Inside) {
        thread::sleep(BRIEF);
        match self {
            Self::Reset => sim.inject(Trouble::Reset),
            Self::QueueError => sim.inject(Trouble::QueueError(21)),
            Self::PageFault | Self::Trap => {}
        }
        sim.resume();
    }

    #[track_caller]
    fn assert_reported(self, result: Result<()>) {
        let (kind, address, words) = match self {
            Self::PageFault => (FaultKind::Memory, Some(NOWHERE), "page at 0x"),
            Self::Reset => (FaultKind::Reset, None, "was reset"),
            Self::QueueError => (FaultKind::Queue, None, "workgroup is too large"),
            Self::Trap => (FaultKind::Kernel, None, "a kernel aborted"),
        };
        let Err(Error::Fault(fault)) = &result else {
            panic!("{self:?} gave {result:?}")
        };
        let found = (fault.kind(), fault.address().map(|page| page.get()));
        assert_eq!(found, (kind, address), "{fault}");
        assert_says(result, &[words]);
    }
}

/// Repeats `attempt` for as long as it is told to try again.
fn persist(mut attempt: impl FnMut() -> Result<bool>) -> Result<()> {
    loop {
        match attempt() {
            Ok(false) | Err(Error::Full | Error::Busy) => thread::sleep(Duration::from_millis(1)),
            result => return result.map(drop),
        }
    }
}

type Waiter = fn(&Scene) -> Result<()>;

const WAITS: &[(&str, Waiter)] = &[
    ("sleep", |scene| scene.done.wait()),
    ("spin", |scene| scene.done.wait_with(Wait::Spin)),
    ("poll", |scene| persist(|| scene.done.poll())),
    ("future", |scene| block_on(scene.done)),
    ("idle", |scene| scene.queue.wait_idle()),
    ("read", |scene| scene.out.to_vec().map(drop)),
    ("try to view", |scene| {
        persist(|| scene.out.try_view().map(|_| true))
    }),
    ("signal", |scene| {
        scene.queue.wait_for(&scene.rig.agent.signal(1)?)
    }),
    ("retry when full", |scene| {
        persist(|| scene.queue.barrier().map(|_| false))
    }),
    ("retry a raw packet", |scene| {
        // SAFETY: the packet points at nothing.
        persist(|| unsafe { scene.queue.submit_packet(Barrier::DRAIN) }.map(|_| false))
    }),
    ("wait when full", |scene| {
        let mut queue = scene.rig.builder().wait_when_full(true).build()?;
        queue.after([scene.done])?;
        loop {
            queue.barrier()?;
        }
    }),
    ("third queue of a chain", |scene| {
        let (mut second, mut third) = (scene.rig.builder().build()?, scene.rig.builder().build()?);
        second.after([scene.done])?;
        third.after([second.barrier()?])?;
        third.wait_idle()
    }),
    ("dependent copy", |scene| {
        let mut copies = scene.rig.builder().build_copy()?;
        let mut to = scene.rig.agent.host_buffer(1)?;
        copies.copy(&mut to, &scene.out)?.wait()
    }),
];

/// The case after the last of [`WAITS`] drops the queue instead.
fn meet(sim: Inside, cause: Cause) {
    let scene = Scene::new(sim, cause).unwrap();
    let done = scene.done;
    thread::scope(|scope| {
        scope.spawn(|| cause.strike(sim));
        let Some((name, wait)) = WAITS.get(case()) else {
            return drop(scene);
        };
        println!("{name}");
        thread::scope(|scope| {
            scope.spawn(|| cause.assert_reported(wait(&scene)));
            cause.assert_reported(wait(&scene));
        });
        cause.assert_reported(done.wait());
        cause.assert_reported(scene.queue.barrier().map(drop));
    });
    cause.assert_reported(done.wait());
    assert_eq!(sim.report().queues, 0);
}

fn in_every_wait(interface: Interface, body: fn(Inside)) {
    let sim = machine().interface(interface);
    (0..=WAITS.len()).for_each(|wait| run_case(&sim, wait, body));
}

macro_rules! ends_every_wait {
    ($($module:ident: $cause:expr,)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn ends_every_wait() {
                in_every_wait(Interface::Linux6_12, |sim| meet(sim, $cause));
            }

            #[test]
            fn ends_every_wait_on_linux_6_1() {
                in_every_wait(Interface::Linux6_1, |sim| meet(sim, $cause));
            }
        }
    )*};
}

ends_every_wait! {
    a_page_fault: Cause::PageFault,
    a_reset: Cause::Reset,
    a_queue_error: Cause::QueueError,
    a_trap: Cause::Trap,
}

#[test]
fn a_trap_takes_only_its_own_queue() {
    let outcome = machine().test(|_| {
        let rig = Rig::new();
        let (mut struck, mut other) = (rig.queue(), rig.queue());
        let mut out = rig.agent.host_buffer::<u32>(1).unwrap();
        let before = rig.launch(&mut struck, "fill", (&mut out, 3u32, 1u32));
        let trapped = rig.launch(&mut struck, "trap", ()).unwrap();
        Cause::Trap.assert_reported(trapped.wait());
        Cause::Trap.assert_reported(struck.prepare(&rig.kernel("empty")));
        assert_eq!(out.to_vec().unwrap(), [3]);
        other.wait_idle().unwrap();

        drop(struck);
        rig.assert_works();
        before.unwrap().wait().unwrap();
        Cause::Trap.assert_reported(trapped.wait());
        Cause::Trap.assert_reported(other.after([trapped]));
    });
    outcome.assert_clean();
}

#[test]
fn a_page_fault_takes_its_gpu_and_no_other() {
    let outcome = machine().gpu(Gpu::Gfx90a).test(|_| {
        let second = Agent::open(Selector::nth(AgentKind::Amd, 1)).unwrap();
        let (struck, spared) = (Rig::new(), Rig::on(second));
        let (mut queue, mut idle) = (struck.queue(), struck.queue());
        let done = struck.launch(&mut queue, "store", (NOWHERE, 1u32));
        for result in [
            done.unwrap().wait(),
            struck.launch(&mut idle, "empty", ()).map(drop),
            struck.agent.queue().map(drop),
            struck.agent.copy_queue().map(drop),
            struck.agent.buffer::<u8>(1).map(drop),
            struck.agent.load(&aql_kernels::program()).map(drop),
        ] {
            Cause::PageFault.assert_reported(result);
        }
        assert_says(open(), &["faulted"]);
        spared.assert_works();
    });
    outcome.assert_clean();
}

#[test]
fn a_gpu_opened_after_a_reset_of_another_is_usable() {
    for interface in Interface::ALL {
        let outcome = machine().gpu(Gpu::Gfx90a).interface(interface).test(|sim| {
            let _first = open().unwrap();
            sim.inject(Trouble::Reset);
            Rig::on(Agent::open(Selector::nth(AgentKind::Amd, 1)).unwrap()).assert_works();
            assert_says(open(), &["was reset"]);
        });
        outcome.assert_clean();
    }
}

#[test]
fn a_queue_that_waits_for_another_gpu_hears_of_its_fault() {
    let outcome = machine().gpu(Gpu::Gfx90a).test(|sim| {
        let scene = Scene::new(sim, Cause::PageFault).unwrap();
        let peer = Rig::on(Agent::open(Selector::nth(AgentKind::Amd, 1)).unwrap());
        scene.queue.share_with(&peer.agent).unwrap();
        let mut waiting = peer.queue();
        waiting.after([scene.done]).unwrap();
        sim.resume();
        Cause::PageFault.assert_reported(waiting.wait_idle());
        drop(scene);
        peer.assert_works();
    });
    outcome.assert_clean();
}

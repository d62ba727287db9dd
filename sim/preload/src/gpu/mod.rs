//! The GPUs: one thread that polls the doorbells and runs every queue.

mod cache;
mod compute;
mod dispatch;
mod kernel;
mod metadata;
mod packet;
mod ring;
mod scratch;
mod sdma;
mod signal;
mod stop;
mod vm;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use kfd_sim_protocol::Report;

pub(crate) use self::cache::Caches;
pub(crate) use self::compute::Compute;
pub(crate) use self::ring::{Ring, SILENT};
pub(crate) use self::sdma::Sdma;
use self::stop::Stop;
pub(crate) use self::vm::{Access, Mapping, Vm};
use crate::driver::{Engine, Events};
use crate::interpose::inside;
use crate::process::{self, Device, Mood, Process};

/// How long the thread keeps polling after its last work, before it starts to sleep.
const SPIN: Duration = Duration::from_micros(100);
/// Its sleeps are an eighth of the time that it has been idle, up to this.
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

/// What a running queue can reach.
struct Gpu<'a> {
    device: &'a mut Device,
    events: &'a mut Events,
    mood: &'a mut Mood,
    totals: &'a mut Report,
}

/// The thread, and the process that started it as the library was loaded. Starting so early keeps
/// it, like hardware, out of the program's seccomp filters and out of its counts of new threads.
static EARLY: OnceLock<(u32, Thread)> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static START_EARLY: extern "C" fn() = {
    extern "C" fn start_early() {
        EARLY.get_or_init(|| (std::process::id(), inside(start)));
    }
    start_early
};

/// This process's GPU thread; a forked child has to start its own.
pub(crate) fn thread() -> Thread {
    match EARLY.get() {
        Some((process, thread)) if *process == std::process::id() => thread.clone(),
        _ => start(),
    }
}

fn start() -> Thread {
    // SAFETY: an all-zero set is valid, and both sets outlive the calls. Signals are for the
    // program's own threads, so ours starts with all of them blocked.
    let before = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::sigdelset(&mut all, libc::SIGSYS); // for a seccomp filter that we inherit
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        before
    };
    let thread = thread::Builder::new().name("kfd-sim-gpu".into()).spawn(|| {
        // Nothing would ever complete again, so do not leave the program waiting.
        _ = std::panic::catch_unwind(|| inside(run));
        std::process::abort()
    });
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    thread
        .expect("cannot start the GPU thread")
        .thread()
        .clone()
}

fn run() {
    while !process::exists() {
        thread::park();
    }
    let shared = process::shared();
    let mut idle_since = None;
    loop {
        while shared.contenders.load(SeqCst) != 0 {
            thread::sleep(Duration::from_micros(1));
        }
        let mut process = shared.process.lock().expect("the simulator panicked");
        let asleep = process.queues.is_empty() || process.mood.paused;
        if !asleep && process.step() {
            idle_since = None;
            continue;
        }
        let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
        if idle > SPIN {
            process.check_doorbell_pages();
        }
        drop(process);
        if asleep {
            thread::park();
            idle_since = None;
        } else if idle > SPIN {
            thread::park_timeout(LONGEST_SLEEP.min(idle / 8));
        } else {
            (0..8).for_each(|_| std::hint::spin_loop());
        }
    }
}

impl Process {
    /// Gives every queue a short turn, and says whether any did something.
    fn step(&mut self) -> bool {
        let Self {
            queues,
            devices,
            events,
            mood,
            totals,
            ..
        } = self;
        let (mut busy, mut stopped) = (false, None);
        for (&id, queue) in queues {
            let device = &mut devices[queue.gpu];
            if device.dead || queue.halted || !queue.scheduled {
                continue;
            }
            let gpu = &mut Gpu {
                device,
                events,
                mood,
                totals,
            };
            let turn = match &mut queue.engine {
                Engine::Compute(compute) => compute.turn(gpu, &mut queue.ring),
                Engine::Sdma(sdma) => sdma.turn(gpu, &mut queue.ring),
            };
            match turn {
                Ok(progress) => busy |= progress,
                Err(stop) => {
                    stopped = Some((id, stop));
                    break;
                }
            }
        }
        stopped
            .map(|(id, stop): (u32, Stop)| self.stop(id, stop))
            .is_some()
            || busy
    }
}

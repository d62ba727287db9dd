//! The thread that sends an idle processor away, and calls it back when a doorbell rings.
//!
//! It watches the doorbells itself, which is why submitting never needs a syscall.

use crate::Error;
use crate::resident::{Gpu, Resident};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

/// The nap delays the first packet after the processor has left. It grows with the idle time.
const NAP_WHILE_AWAY: [Duration; 2] = [Duration::from_micros(250), Duration::from_millis(8)];
const NAP_WHILE_RESIDENT: Duration = Duration::from_millis(10);
const NAP_WITHOUT_QUEUES: Duration = Duration::from_millis(250);

/// With this much waiting to be freed, the processor leaves at the first quiet moment.
const GARBAGE_LIMIT: usize = 64 << 20;

pub(crate) fn spawn(gpu: &Arc<Gpu>) -> Result<(), Error> {
    let (weak, thread) = (
        Arc::downgrade(gpu),
        thread::Builder::new().name("aql-cuda".into()),
    );
    let spawned = thread.spawn(move || supervise(&weak));
    let handle = spawned.map_err(|error| Error::Thread(error.kind()))?;
    gpu.supervisor.get_or_init(|| handle.thread().clone());
    Ok(())
}

fn supervise(gpu: &Weak<Gpu>) {
    let mut activity = Activity {
        rung: 0,
        at: Instant::now(),
        resident: false,
    };
    while let Some(gpu) = gpu.upgrade().filter(|gpu| gpu.fault.get().is_none()) {
        let nap = gpu
            .lock()
            .and_then(|mut resident| activity.look(&mut resident));
        let nap = nap.inspect_err(|error| gpu.fail(error)).unwrap_or_default();
        drop(gpu);
        thread::park_timeout(nap);
    }
}

struct Activity {
    /// The sum of the doorbells.
    rung: u64,
    at: Instant,
    resident: bool,
}

impl Activity {
    /// Acts on the state of the queues, and returns how long to wait before the next look.
    fn look(&mut self, resident: &mut Resident<'_>) -> Result<Duration, Error> {
        let running = resident.refresh();
        let (mut rung, mut busy, mut queues) = (0_u64, false, 0);
        let seats = resident.gpu.seats().iter().zip(resident.state.taken);
        for (seat, _) in seats.filter(|&(_, taken)| taken) {
            let published = seat.orders.doorbell.load(Ordering::Relaxed).wrapping_add(1);
            rung = rung.wrapping_add(published);
            busy |= seat.status.finished.load(Ordering::Relaxed) != published
                && seat.status.fault.load(Ordering::Relaxed) == 0;
            queues += 1;
        }
        if busy || rung != self.rung || running != self.resident {
            *self = Self {
                rung,
                at: Instant::now(),
                resident: running,
            };
        }

        let state = &resident.state;
        let unwanted = queues == 0 || self.at.elapsed() >= state.idle_timeout;
        if running && !busy && (unwanted || state.garbage_bytes() > GARBAGE_LIMIT) {
            resident.dismiss();
        }
        if !running && busy {
            resident.start()?;
        }
        Ok(match (running || busy, queues) {
            (true, _) if resident.state.leaving => NAP_WHILE_AWAY[0],
            (true, _) => NAP_WHILE_RESIDENT,
            (false, 0) => NAP_WITHOUT_QUEUES,
            (false, _) => (self.at.elapsed() / 32).clamp(NAP_WHILE_AWAY[0], NAP_WHILE_AWAY[1]),
        })
    }
}

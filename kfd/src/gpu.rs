//! A GPU that has been brought up: its health, its clock, and sleeping until it interrupts.

use crate::buffer::Transfers;
use crate::event::{FaultEvents, Wakeup};
use crate::memory::{AddressSpace, Mapping};
use crate::sys::*;
use crate::trap::TrapHandler;
use crate::{Age, Error, ErrorKind, Fault, Kfd, Node, Result};
use aql_doorbell::{Interrupt, Pace, Signal};
use std::fmt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// A GPU, ready for memory and queues. Made by [`Kfd::gpu`], and kept until the process ends.
pub struct Gpu {
    pub(crate) space: &'static AddressSpace,
    faults: &'static FaultEvents,
    wakeup: Wakeup,
    /// `None` where ROCr has installed its own.
    pub(crate) trap_handler: Option<TrapHandler>,
    /// Mapped for the first queue.
    pub(crate) doorbells: Mutex<Option<Mapping>>,
    /// Made for the first transfer.
    pub(crate) transfers: Mutex<Option<Transfers>>,
}

/// The GPU's clock and the host's, read together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockSample {
    /// The clock in which signals hold timestamps. Two samples give its rate.
    pub ticks: u64,
    /// The middle of the call that read it.
    pub host: Instant,
    /// How far `host` can be from the moment of the reading.
    pub uncertainty: Duration,
}

impl Gpu {
    pub(crate) fn new(
        space: &'static AddressSpace,
        faults: &'static FaultEvents,
        wakeup: Wakeup,
        trap_handler: Option<TrapHandler>,
    ) -> Self {
        Self {
            space,
            faults,
            wakeup,
            trap_handler,
            doorbells: Mutex::default(),
            transfers: Mutex::default(),
        }
    }

    /// What sysfs says about it.
    pub fn node(&self) -> &'static Node {
        self.space.node
    }

    /// The driver that it belongs to.
    pub fn kfd(&self) -> &'static Kfd {
        self.space.kfd
    }

    /// The high halves of the addresses at which a kernel sees its group and private memory.
    pub fn apertures(&self) -> [u32; 2] {
        let found = &self.space.apertures;
        [found.lds_base, found.scratch_base].map(|base| (base >> 32) as u32)
    }

    /// The fault that has killed the GPU, if any thread has noticed one. Makes no syscall.
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        self.space.fault()
    }

    /// Asks the driver whether the GPU has faulted.
    ///
    /// Ioctl: `WAIT_EVENTS`, without waiting.
    pub fn check(&self) -> Result<()> {
        self.faults.poll(self.space)
    }

    /// Says that the program has been told of the GPU's [fault](Self::fault), if it has one. Beside
    /// ROCr this must happen within 10 s of the fault, or ROCr aborts the process as it would alone.
    /// A queue's `wait` does it.
    pub fn acknowledge_fault(&self) {
        if let (Some(rocr), Some(fault)) = (self.kfd().rocr(), self.fault())
            && fault != Fault::Forked
        {
            rocr.fault_was_heard(self.node().gpu_id());
        }
    }

    /// What a signal needs in order to end a [sleep](Self::sleep).
    pub fn interrupt(&self) -> Interrupt {
        self.wakeup.interrupt
    }

    /// The age to [sleep](Self::sleep) with. Take it before checking the condition to wait for.
    pub fn age(&self) -> Age {
        self.wakeup.age()
    }

    /// Sleeps until the GPU interrupts or faults, unless it has done so since `age` was taken.
    ///
    /// Any number of threads may sleep, and all wake. Returning proves nothing: check the
    /// condition, and the clock, again.
    ///
    /// Ioctl: `WAIT_EVENTS`.
    pub fn sleep(&self, age: Age, timeout: Duration) -> Result<()> {
        self.space.check("wait")?;
        self.wakeup.sleep(self.faults, self.space, age, timeout)?;
        self.space.check("wait")
    }

    /// Wakes every sleeper, as an interrupt would.
    ///
    /// Ioctl: `SET_EVENT`.
    pub fn wake(&self) -> Result<()> {
        self.wakeup.set()
    }

    /// Reads the GPU's clock.
    ///
    /// Ioctl: `GET_CLOCK_COUNTERS`.
    pub fn clock(&self) -> Result<ClockSample> {
        let gpu_id = self.node().gpu_id();
        let before = Instant::now();
        let counters = (self.space.driver()).call(GetClockCounters {
            gpu_id,
            ..Default::default()
        })?;
        let uncertainty = before.elapsed() / 2;
        Ok(ClockSample {
            ticks: counters.gpu_clock_counter,
            host: before + uncertainty,
            uncertainty,
        })
    }

    /// Spins briefly, then sleeps, until `signal` is 0 or `fault` says why it will not be.
    pub(crate) fn wait(
        &self,
        signal: &Signal,
        timeout: Duration,
        fault: impl Fn() -> Option<Fault>,
    ) -> Result<()> {
        // Firmware may have read the mailbox before it was set, so no sleep is long.
        const PACE: Pace = Pace {
            poll_time: Duration::from_micros(100),
            nap_divisor: 1,
            shortest_nap: Duration::from_micros(100),
            longest_nap: Duration::from_millis(100),
        };
        self.space.driver().epoch.check("wait")?;
        let (start, done) = (Instant::now(), || signal.value() == 0);
        let waited = PACE.wait_until(
            done,
            || start.elapsed(),
            |waited, nap, done| {
                if let Some(fault) = fault() {
                    return Err(Error::fault("wait", fault));
                } else if waited >= timeout {
                    self.check()?;
                    let cause = format!("the GPU did not finish within {timeout:?}");
                    return Err(Error::new(ErrorKind::Timeout, "wait", cause));
                }
                let Some(nap) = nap else { return Ok(()) };
                let age = self.age();
                signal.request_interrupt(self.interrupt());
                if done() {
                    Ok(())
                } else {
                    self.sleep(age, nap.min(timeout - waited))
                }
            },
        );
        // Work that finished before the fault has finished all the same.
        let waited = waited.or_else(|error| if done() { Ok(()) } else { Err(error) });
        waited.inspect_err(|_| self.acknowledge_fault())
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.space.fmt(f)
    }
}

//! Starting and stopping the resident kernel.
//!
//! The driver makes some calls wait for every kernel of the context: freeing, unregistering,
//! loading and unloading. Against a kernel that stays they would wait for ever. So they are made
//! only through a [`Resident`] that is known to be stopped, under its lock.

use crate::context::{Context, Current};
use crate::driver::{Handle, NOT_READY, output};
use crate::layout::{BOARD_BYTES, Chip, LEAVE, MAX_SEATS, MAX_WORKGROUP, Seat};
use crate::linker::Linker;
use crate::{DeviceInfo, Error, Fault};
use aql_packets::DeviceAddress;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::Thread;
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

/// How long a set-up step waits for running kernels.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// The size of the pinned zeros that clear device memory.
pub(crate) const ZEROS: usize = 2 << 20;

/// Seats are started this many at a time, so that most new queues need no restart.
const SEAT_STEP: usize = 4;

/// An open GPU: what every queue, program and allocation keeps alive.
#[derive(Debug)]
pub(crate) struct Gpu {
    pub(crate) info: DeviceInfo,
    pub(crate) context: ManuallyDrop<Context>,
    /// For the host's reads and writes of device memory, which use the copy engines.
    pub(crate) transfers: Handle,
    pub(crate) zeros: DeviceAddress,
    pub(crate) fault: OnceLock<Fault>,
    pub(crate) supervisor: OnceLock<Thread>,
    stream: Handle,
    seats: DeviceAddress,
    resident: Mutex<State>,
}

/// Something that can be given back only while the kernel is away.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Garbage {
    Device(DeviceAddress),
    Host(DeviceAddress),
    Imported(DeviceAddress),
    Module(Handle),
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) linker: Linker,
    /// Which seats have a queue.
    pub(crate) taken: [bool; MAX_SEATS],
    /// How many seats the kernel has; 0 while it is away.
    pub(crate) seats: usize,
    /// Whether the kernel has been dismissed since it started.
    pub(crate) leaving: bool,
    pub(crate) idle_timeout: Duration,
    /// Each with its size.
    garbage: Vec<(Garbage, usize)>,
    /// With how many there are.
    boards: Option<(DeviceAddress, usize)>,
}

impl State {
    pub(crate) fn garbage_bytes(&self) -> usize {
        self.garbage.iter().map(|(_, bytes)| bytes).sum()
    }

    pub(crate) fn device_garbage_bytes(&self) -> usize {
        let on_device = self
            .garbage
            .iter()
            .filter(|(garbage, _)| matches!(garbage, Garbage::Device(_)));
        on_device.map(|(_, bytes)| bytes).sum()
    }
}

/// Sole control of the resident kernel.
#[derive(Debug)]
pub(crate) struct Resident<'g> {
    pub(crate) gpu: &'g Gpu,
    pub(crate) driver: Current<'g>,
    pub(crate) state: MutexGuard<'g, State>,
}

impl Gpu {
    pub(crate) fn open(info: DeviceInfo) -> Result<Self, Error> {
        let context = Context::new(info.ordinal)?;
        let driver = context.enter()?;
        let (stream, transfers) = (driver.stream()?, driver.stream()?);
        let seats = crate::memory::pinned(&driver, size_of::<[Seat; MAX_SEATS]>())?;
        let zeros = crate::memory::pinned(&driver, ZEROS)?;
        drop(driver);
        Ok(Self {
            info,
            context: ManuallyDrop::new(context),
            transfers,
            zeros,
            fault: OnceLock::new(),
            supervisor: OnceLock::new(),
            stream,
            seats,
            resident: Mutex::default(),
        })
    }

    pub(crate) fn seats(&self) -> &[Seat] {
        // SAFETY: the memory lives as long as the context, began as zeros and holds only atomics.
        unsafe { slice::from_raw_parts(self.seats.as_ptr(), MAX_SEATS) }
    }

    pub(crate) fn lock(&self) -> Result<Resident<'_>, Error> {
        Ok(Resident {
            gpu: self,
            driver: self.context.enter()?,
            state: self.state(),
        })
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.resident.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Asks the driver whether the kernel is on the GPU, and records a fault if that ended it.
    pub(crate) fn is_running(&self) -> bool {
        // SAFETY: the stream lives as long as the context.
        let asked = self
            .context
            .enter()
            .and_then(|driver| unsafe { driver.cuStreamQuery(self.stream) });
        match asked {
            Err(Error::Driver {
                code: NOT_READY, ..
            }) => return true,
            Err(error) => self.fail(&error),
            Ok(()) => {}
        }
        false
    }

    pub(crate) fn fail(&self, error: &Error) {
        self.fault.get_or_init(|| match *error {
            Error::Driver {
                code, description, ..
            } => Fault::Device { code, description },
            _ => Fault::Device {
                code: 0,
                description: "the processor could not be started",
            },
        });
    }

    /// Has the supervisor look at once, as it must whenever the kernel comes or goes without it.
    pub(crate) fn notify(&self) {
        self.supervisor.get().inspect(|thread| thread.unpark());
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.fault.get().map_or(Ok(()), |&fault| Err(fault.into()))
    }

    /// Gives something back now if the kernel is away, or else when it next is.
    pub(crate) fn discard(&self, garbage: Garbage, bytes: usize) {
        if let Ok(mut resident) = self.lock() {
            resident.state.garbage.push((garbage, bytes));
            resident.refresh();
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // Destroying the context would wait for a kernel that never ends, so then it leaks.
        if !matches!(
            self.lock().and_then(|mut resident| resident.stop()),
            Err(Error::Busy(_))
        ) {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.context) };
        }
    }
}

impl Resident<'_> {
    /// Notices if the kernel has left, and then frees the garbage. Returns whether it is still there.
    pub(crate) fn refresh(&mut self) -> bool {
        if self.state.seats > 0 && self.gpu.is_running() {
            return true;
        }
        self.state.seats = 0;
        for (garbage, _) in self.state.garbage.drain(..) {
            // SAFETY: each was discarded once by its owner, and no kernel runs. After a fault these
            // calls fail, and destroying the context frees what they could not.
            let _ = unsafe {
                match garbage {
                    Garbage::Device(address) => self.driver.cuMemFree_v2(address.get()),
                    Garbage::Host(address) => self.driver.cuMemFreeHost(address.as_ptr()),
                    Garbage::Imported(address) => self.driver.cuMemHostUnregister(address.as_ptr()),
                    Garbage::Module(module) => self.driver.cuModuleUnload(module),
                }
            };
        }
        false
    }

    /// Tells the kernel to fetch no more packets, finish those it has, and exit.
    pub(crate) fn dismiss(&mut self) {
        self.state.leaving = true;
        for seat in self.gpu.seats() {
            seat.orders.order.fetch_or(LEAVE, Ordering::Release);
        }
    }

    /// Dismisses the kernel and waits until it has gone.
    pub(crate) fn stop(&mut self) -> Result<(), Error> {
        self.dismiss();
        self.gpu.notify();
        wait_until(PATIENCE, || !self.refresh())
    }

    /// The seats that the present queues need: theirs, and a spare for the next and for the clock.
    pub(crate) fn seats_needed(&self) -> usize {
        let last = self.state.taken.iter().rposition(|&taken| taken);
        last.map_or(1, |last| last + 2).next_multiple_of(SEAT_STEP)
    }

    /// Starts the kernel unless it is running.
    pub(crate) fn start(&mut self) -> Result<(), Error> {
        if self.refresh() {
            return Ok(());
        }
        self.gpu.check()?;
        let (gpu, seats, driver) = (self.gpu, self.seats_needed(), &self.driver);
        let image = self.state.linker.image(driver, &gpu.info)?;
        if image.blocks as usize <= seats {
            let limit = (image.blocks as usize).saturating_sub(1) / SEAT_STEP * SEAT_STEP;
            return Err(Error::TooMany {
                what: "queues",
                limit: limit.saturating_sub(1),
            });
        }
        let boards = match self.state.boards.take() {
            Some((boards, count)) if count >= seats => (boards, count),
            // SAFETY: no kernel uses the old boards, and the pointer is to a local.
            old => unsafe {
                old.map_or(Ok(()), |(boards, _)| driver.cuMemFree_v2(boards.get()))?;
                let boards = output(|at| driver.cuMemAlloc_v2(at, seats * BOARD_BYTES))?;
                (DeviceAddress::new(boards), seats)
            },
        };
        let boards = self.state.boards.insert(boards).0;
        for seat in gpu.seats() {
            seat.orders.order.fetch_and(!LEAVE, Ordering::Release);
        }
        let group_size = gpu.info.group_size;
        let mut chip = Chip {
            seats: gpu.seats,
            boards,
            seat_count: seats as u32,
            group_size,
        };
        let mut parameters = [(&raw mut chip).cast()];
        // SAFETY: the processor takes one `Chip`, whose memory lives as long as the context. All
        // its blocks fit on the GPU at once, so they can wait for each other.
        unsafe {
            driver.cuMemsetD32Async(boards.get(), 0, seats * BOARD_BYTES / 4, gpu.stream)?;
            let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
            driver.cuLaunchKernel(
                image.function,
                image.blocks,
                1,
                1,
                MAX_WORKGROUP,
                1,
                1,
                group_size,
                gpu.stream,
                parameters,
                extra,
            )?;
        }
        self.state.seats = seats;
        self.state.leaving = false;
        Ok(())
    }
}

/// Polls `done`: at first without pause, since the GPU usually answers within microseconds.
pub(crate) fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) -> Result<(), Error> {
    let start = Instant::now();
    while !done() {
        match start.elapsed() {
            waited if waited > timeout => return Err(Error::Busy(timeout)),
            waited if waited > Duration::from_micros(500) => {
                thread::sleep(Duration::from_micros(100))
            }
            _ => std::hint::spin_loop(),
        }
    }
    Ok(())
}

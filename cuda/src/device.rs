//! An open GPU.

use crate::resident::{Gpu, PATIENCE};
use crate::{DeviceInfo, Error, Transfers, supervisor};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_millis(100);

/// A GPU with a packet processor of its own. It closes when all that was made from it is dropped.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) gpu: Arc<Gpu>,
    transfers: Transfers,
}

impl Device {
    /// Opens the GPU with this [ordinal](DeviceInfo::ordinal). Nothing runs on it until it has a queue.
    pub fn open(ordinal: u32) -> Result<Self, Error> {
        let info = DeviceInfo::query(ordinal)?;
        if info.capability < 70 {
            let reason = "it needs compute capability 7.0 (Volta) or later";
            return Err(Error::UnsupportedGpu {
                name: info.name,
                reason,
            });
        }
        let gpu = Arc::new(Gpu::open(info)?);
        gpu.state().idle_timeout = DEFAULT_IDLE_TIMEOUT;
        let transfers = Transfers::install(&gpu)?;
        supervisor::spawn(&gpu)?;
        Ok(Self { gpu, transfers })
    }

    /// What the driver says of the GPU.
    pub fn info(&self) -> &DeviceInfo {
        &self.gpu.info
    }

    /// The built-in kernels that copy and fill.
    pub fn transfers(&self) -> Transfers {
        self.transfers
    }

    /// Sets how long the processor stays after the last packet; 100 ms at first. The next packet
    /// brings it back, in 0.5 to 8 ms.
    pub fn set_idle_timeout(&self, timeout: Duration) {
        self.gpu.state().idle_timeout = timeout;
        self.gpu.notify();
    }

    /// Waits for running kernels and sends the processor away until there is a packet to run.
    pub fn park(&self) -> Result<(), Error> {
        self.gpu.lock()?.stop()
    }

    /// Whether the processor is on the GPU now.
    pub fn is_resident(&self) -> bool {
        self.gpu.is_running()
    }

    /// One moment, by the GPU's clock in nanoseconds and by the host's. The host's is late by one
    /// write across the bus.
    pub fn clock(&self) -> Result<(u64, Instant), Error> {
        let (mut resident, began) = (self.gpu.lock()?, Instant::now());
        let mut samples = Vec::new();
        while samples.len() < 4 {
            resident.start()?;
            let seat = &self.gpu.seats()[resident.state.seats - 1];
            let (order, asked) = (seat.order(false), Instant::now());
            // Spinning, since any delay in seeing the answer is an error in the result.
            while !seat.has_obeyed(order) && asked.elapsed() < Duration::from_millis(2) {}
            let answered = Instant::now();
            if seat.has_obeyed(order) {
                samples.push((seat.status.clock.load(Ordering::Relaxed), answered));
            } else if began.elapsed() > PATIENCE {
                return Err(Error::Busy(PATIENCE));
            }
        }
        self.gpu.notify();
        let lateness =
            |&(gpu, host): &(u64, Instant)| (host - began).as_nanos() as i128 - i128::from(gpu);
        samples.sort_by_key(lateness);
        Ok(samples[0])
    }
}

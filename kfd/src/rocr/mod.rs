//! Living as a guest of ROCr, AMD's runtime, on which HIP is built.
//!
//! The driver gives a process one address space on each GPU, however often it is opened. Only a few
//! steps of the bring-up have a single owner, and where ROCr has taken them, a guest borrows their
//! results: the render node's open file, an event to sleep on, and the trap handler. Queues, memory
//! and dispatch are as they are without it.

mod library;

use self::library::Api;
use crate::sys::{KFD_SIGNAL_EVENT_LIMIT, PAGE};
use crate::{Error, ErrorKind, Node, Result, lock};
use aql_doorbell::Interrupt;
use aql_packets::{DeviceAddress, SignalBlock};
use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// How long a program has to hear from us that its GPU has died, before ROCr aborts it.
///
/// The driver then runs none of the GPU's queues, HIP's included, and does not say whose kernel it
/// was. HIP's waits would never end, so a program that is in one is left to the usual abort.
const TIME_TO_HEAR: Duration = Duration::from_secs(10);

/// ROCr, kept running until the process ends, whoever else shuts it down.
#[derive(Debug)]
pub(crate) struct Rocr {
    api: Api,
    faults: Arc<Faults>,
}

#[derive(Debug, Default)]
struct Faults {
    /// The id of each GPU that we use, and whether the program has heard that it is dead.
    gpus: Mutex<Vec<(u32, bool)>>,
    heard: Condvar,
}

/// Memory that ROCr has allocated or pinned.
#[derive(Debug)]
pub(crate) struct RocrAllocation {
    /// Where GPUs see it.
    pub(crate) device: Range<u64>,
    /// Where the CPU sees it, if it is host memory.
    pub(crate) host: Option<u64>,
    /// The id of the GPU whose memory it is.
    pub(crate) owner: Option<u32>,
    /// The ids of the GPUs that have it mapped.
    pub(crate) users: Vec<u32>,
}

impl Rocr {
    /// Joins it, if this process has started it.
    pub(crate) fn running() -> Result<Option<Self>> {
        let api = Api::loaded()?.filter(|api| !api.gpus().is_empty());
        api.map(Self::join).transpose()
    }

    pub(crate) fn start() -> Result<Self> {
        Self::join(Api::load()?)
    }

    fn join(api: Api) -> Result<Self> {
        api.init()?;
        let faults = Arc::new(Faults::default());
        let handler = faults.clone();
        api.on_fault(Box::new(move |gpu_id| handler.wait_until_heard(gpu_id)))?;
        Ok(Self { api, faults })
    }

    /// Fails for a GPU on which it has installed no trap handler, so that a failed kernel would run
    /// on. That is one which it has passed over, and the newer ones unless the driver `reports_errors`.
    pub(crate) fn check_stops_traps(&self, node: &Node, reports_errors: bool) -> Result<()> {
        let target = node.target();
        // `GpuAgent::BindTrapHandler` skips gfx1100 to gfx1103 too, but their kernels halt themselves.
        let is_skipped = matches!(
            target.version(),
            (9, 4.., _) | (10, 3, 6) | (11, 1.., _) | (12.., ..)
        );
        if !self.api.gpus().contains(&node.gpu_id()) {
            Err(unknown_version(format!("it does not run this {target}")))
        } else if is_skipped && !reports_errors {
            let cause = format!("under this driver it lets a {target} run on after a trap");
            let cure = "use Linux 6.5 and recent firmware on every GPU, or else separate processes";
            Err(Error::new(ErrorKind::RuntimeConflict, "join ROCr", cause).try_this(cure))
        } else {
            Ok(())
        }
    }

    /// An event of our own in ROCr's event page, taken from a signal that is never used.
    pub(crate) fn interrupt(&self) -> Result<Interrupt> {
        const MARK: i64 = 0x6171_6C5F_6D61_726B;
        let handle = self.api.create_signal(MARK)?;
        if handle == 0 || !handle.is_multiple_of(size_of::<SignalBlock>() as u64) {
            return Err(unknown_version("its signals are not named by address"));
        }
        // SAFETY: packets name a signal by this handle, so firmware finds such a block there.
        let signal = unsafe { DeviceAddress::new(handle).as_ptr::<SignalBlock>().read() };
        interrupt_of(&signal, MARK)
    }

    /// From now on, a fault of this GPU that the program hears of does not abort it.
    pub(crate) fn watch(&self, gpu_id: u32) {
        lock(&self.faults.gpus).push((gpu_id, false));
    }

    pub(crate) fn fault_was_heard(&self, gpu_id: u32) {
        let mut gpus = lock(&self.faults.gpus);
        (gpus.iter_mut()).for_each(|(id, is_heard)| *is_heard |= *id == gpu_id);
        self.faults.heard.notify_all();
    }

    /// The allocation that holds `address`, as a GPU or the CPU sees it.
    pub(crate) fn allocation(&self, address: u64) -> Result<Option<RocrAllocation>> {
        let found = self.api.allocation(address)?;
        Ok(found.map(|(info, users)| RocrAllocation {
            device: info.device_start..info.device_start + info.bytes,
            host: Some(info.host_start).filter(|&start| start != 0 && self.api.is_cpu(info.owner)),
            owner: self.api.gpu_id(info.owner),
            users: Vec::from_iter(users.into_iter().filter_map(|user| self.api.gpu_id(user))),
        }))
    }
}

impl Faults {
    fn wait_until_heard(&self, gpu_id: u32) -> bool {
        let is_unheard = |gpus: &mut Vec<_>| gpus.contains(&(gpu_id, false));
        let waited = (self.heard).wait_timeout_while(lock(&self.gpus), TIME_TO_HEAR, is_unheard);
        let (gpus, _) = waited.unwrap_or_else(PoisonError::into_inner);
        gpus.contains(&(gpu_id, true))
    }
}

/// The event of a signal that ROCr has just made to hold `value`.
fn interrupt_of(signal: &SignalBlock, value: i64) -> Result<Interrupt> {
    let (mailbox, event_id) = (signal.mailbox, signal.event_id);
    // An event's id is its place in the page.
    let page = (mailbox.get()).wrapping_sub(u64::from(event_id) * size_of::<u64>() as u64);
    let is_known = (signal.kind, signal.value) == (SignalBlock::USER, value)
        && event_id < KFD_SIGNAL_EVENT_LIMIT
        && page.is_multiple_of(PAGE as u64);
    if !is_known {
        Err(unknown_version("its signals have an unknown layout"))
    } else if mailbox.is_null() {
        let cause = "it has no event to spare, which a sleeping wait needs";
        Err(
            Error::new(ErrorKind::RuntimeConflict, "join ROCr", cause).try_this(
                "unset HSA_ENABLE_INTERRUPT, or open the GPU before HIP has made many events",
            ),
        )
    } else {
        Ok(Interrupt { mailbox, event_id })
    }
}

fn unknown_version(cause: impl Display) -> Error {
    Error::new(ErrorKind::RuntimeConflict, "join ROCr", cause)
        .try_this("use ROCm 6.3 or later, new enough for the GPU, or else use separate processes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_of_another_layout_is_refused() {
        let signal = |kind, value, mailbox, event_id| SignalBlock {
            kind,
            mailbox: DeviceAddress::new(mailbox),
            event_id,
            ..SignalBlock::new(value)
        };
        let taken = interrupt_of(&signal(1, 7, 0x5018, 3), 7).unwrap();
        assert_eq!((taken.mailbox.get(), taken.event_id), (0x5018, 3));
        for other in [
            signal(2, 7, 0x5018, 3),
            signal(1, 0, 0x5018, 3),
            signal(1, 7, 0x5018, 4),
            signal(1, 7, 0x1_0000, 4096),
        ] {
            let refusal = interrupt_of(&other, 7).unwrap_err().to_string();
            assert!(refusal.contains("unknown layout"), "{refusal}");
        }
    }
}

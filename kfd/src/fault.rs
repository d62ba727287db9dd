//! The ways in which a GPU or a queue dies.

use crate::sys::*;
use aql_packets::DeviceAddress;
use std::fmt;

/// Why work that was submitted may never complete. None of these passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The GPU touched memory that it may not. The driver has stopped all of the process's queues
    /// on it.
    Page(PageFault),
    /// The GPU hung and was reset, perhaps because of another process. Its memory is lost.
    Reset,
    /// The GPU met a memory error that ECC could not correct.
    Ecc,
    /// One queue stopped, at a bad packet or a kernel's trap.
    Queue(QueueError),
    /// The object was made before a `fork`, and this is the child.
    Forked,
}

/// An access that the GPU's page tables refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageFault {
    address: DeviceAddress,
    access: &'static str,
}

impl PageFault {
    /// The start of the page that was touched.
    pub fn address(&self) -> DeviceAddress {
        self.address
    }
}

/// What the driver and the firmware said about a queue that stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueError {
    exceptions: u64,
    stop_code: u64,
}

/// The driver's exception code (0 if it has none), the firmware's bits, and their meaning.
#[rustfmt::skip]
const QUEUE_ERRORS: &[(u32, u64, &str)] = &[
    (EC_QUEUE_WAVE_ABORT, 0, "a kernel aborted"),
    (EC_QUEUE_WAVE_TRAP, 1 << 31, "a kernel trapped"),
    (EC_QUEUE_WAVE_MATH_ERROR, 0, "a kernel raised an arithmetic exception"),
    (EC_QUEUE_WAVE_ILLEGAL_INSTRUCTION, 1 << 30, "a kernel ran an illegal instruction"),
    (EC_QUEUE_WAVE_MEMORY_VIOLATION, 0, "a kernel made a forbidden memory access"),
    (EC_QUEUE_WAVE_APERTURE_VIOLATION, 1 << 29, "a kernel used an address outside any aperture"),
    (EC_QUEUE_PACKET_DISPATCH_DIM_INVALID, 0x2, "a dispatch has invalid dimensions"),
    (EC_QUEUE_PACKET_DISPATCH_GROUP_SEGMENT_SIZE_INVALID, 0x4, "a dispatch needs too much group memory"),
    (EC_QUEUE_PACKET_DISPATCH_CODE_INVALID, 0x8, "a dispatch has an invalid kernel object"),
    (EC_QUEUE_PACKET_UNSUPPORTED, 0x20, "a packet is malformed"),
    (EC_QUEUE_PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID, 0x40, "a workgroup is too large"),
    (EC_QUEUE_PACKET_DISPATCH_REGISTER_INVALID, 0x80, "a workgroup needs too many registers"),
    (EC_QUEUE_PACKET_VENDOR_UNSUPPORTED, 0x100, "a vendor packet is not supported"),
    (0, 0x401, "a dispatch needs more scratch than the queue has"),
    (0, QueueError::NOT_RESUMED, "the driver would not resume it after its scratch changed"),
];

/// Firmware may also note things there that are no errors, which ROCr passes over too.
const STOP_CODES: u64 = {
    let (mut all, mut row) = (0, 0);
    while row < QUEUE_ERRORS.len() {
        all |= QUEUE_ERRORS[row].1;
        row += 1;
    }
    all
};

impl QueueError {
    /// A stop code of this crate's own.
    pub(crate) const NOT_RESUMED: u64 = 1 << 62;

    /// From the driver's error word and the value of the queue's inactive signal.
    #[inline]
    pub(crate) fn new(exceptions: u64, stop_code: u64) -> Option<Self> {
        (exceptions != 0 || stop_code & STOP_CODES != 0).then_some(Self {
            exceptions,
            stop_code,
        })
    }

    /// Whether a running kernel caused it, and not a packet that was refused.
    pub fn is_from_kernel(&self) -> bool {
        let waves = (1 << EC_QUEUE_WAVE_APERTURE_VIOLATION) - 1;
        self.exceptions & waves != 0 || self.stop_code & 0b111 << 29 != 0
    }
}

impl fmt::Display for QueueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            exceptions,
            stop_code,
        } = *self;
        f.write_str("the queue stopped")?;
        for &(code, bits, meaning) in QUEUE_ERRORS {
            if (code != 0 && exceptions >> (code - 1) & 1 != 0) || stop_code & bits != 0 {
                write!(f, ": {meaning}")?;
            }
        }
        write!(f, " (driver {exceptions:#x}, firmware {stop_code:#x})")
    }
}

impl Fault {
    pub(crate) fn from_memory(exception: &MemoryException) -> Self {
        let access = match (exception.no_execute, exception.read_only) {
            (0, 0) => "accessing",
            (0, _) => "writing",
            _ => "executing",
        };
        let address = DeviceAddress::new(exception.va);
        match exception.error_type {
            KFD_MEM_ERR_NO_RAS => Self::Page(PageFault { address, access }),
            KFD_MEM_ERR_GPU_HANG => Self::Reset,
            _ => Self::Ecc,
        }
    }

    pub(crate) fn from_hardware(exception: &HardwareException) -> Self {
        match exception.reset_cause {
            KFD_HW_EXCEPTION_ECC => Self::Ecc,
            _ => Self::Reset,
        }
    }

    pub(crate) fn cure(self) -> &'static str {
        match self {
            Self::Page(_) => "check the kernel's bounds and pointers, then restart the process",
            Self::Reset | Self::Ecc => "see the kernel log (dmesg), then restart the process",
            Self::Queue(_) => "mend the kernel or packet, and make a new queue",
            Self::Forked => "open the GPU again in the child",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Page(PageFault { address, access }) => {
                write!(f, "the GPU faulted {access} the page at {address}")
            }
            Self::Reset => f.write_str("the GPU hung and was reset"),
            Self::Ecc => f.write_str("the GPU met an uncorrectable memory error"),
            Self::Queue(error) => error.fmt(f),
            Self::Forked => f.write_str("this object belongs to the process that forked this one"),
        }
    }
}

impl std::error::Error for Fault {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn driver_and_firmware_codes_have_the_same_names() {
        let words = |driver, firmware| QueueError::new(driver, firmware).unwrap().to_string();
        assert!(words(1 << 20, 0).contains(": a workgroup is too large ("));
        assert!(words(0, 0x40).contains(": a workgroup is too large ("));
        assert!(words(0, 0x400).contains("scratch"));
        assert_eq!(
            words(1 << 40, 0),
            "the queue stopped (driver 0x10000000000, firmware 0x0)"
        );
        assert_eq!(QueueError::new(0, 0x10), None);
    }
}

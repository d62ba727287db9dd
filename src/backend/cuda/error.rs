//! The errors and faults of `aql-cuda`, as this crate's.

use crate::error::{Cause, Error, Fault, FaultKind};
use crate::feature::Feature;

pub(super) fn setup(error: aql_cuda::Error) -> Error {
    match error {
        aql_cuda::Error::Fault(cause) => Error::Fault(fault(cause)),
        aql_cuda::Error::Ptx(_) | aql_cuda::Error::Compile(_) | aql_cuda::Error::Binary(_) => {
            Error::Program(Cause::new(error))
        }
        aql_cuda::Error::TooMany { .. } | aql_cuda::Error::Thread(_) => {
            Error::Exhausted(Cause::new(error))
        }
        aql_cuda::Error::Import(_) => Error::Unsupported {
            feature: Feature::HostImport,
            reason: error.to_string().into(),
        },
        aql_cuda::Error::Foreign(reason) => Error::Invalid(reason),
        error => Error::Setup(Cause::new(error)),
    }
}

#[cold]
pub(super) fn fault(fault: aql_cuda::Fault) -> Fault {
    let kind = match fault {
        aql_cuda::Fault::Packet(_)
        | aql_cuda::Fault::Refused { .. }
        | aql_cuda::Fault::NotResident(_) => FaultKind::Queue,
        // An illegal address, a misaligned one, or one in the wrong address space.
        aql_cuda::Fault::Device {
            code: 700 | 716 | 717,
            ..
        } => FaultKind::Memory,
        // An assertion, a stack overflow, an illegal instruction or address of one, or a trap.
        aql_cuda::Fault::Device {
            code: 710 | 714 | 715 | 718 | 719,
            ..
        } => FaultKind::Kernel,
        _ => FaultKind::Reset,
    };
    Fault::new(kind, None, fault)
}

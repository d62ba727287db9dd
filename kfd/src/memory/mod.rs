//! The driver's buffer objects and their addresses, from which queues and buffers are both made.

mod allocation;
mod budget;
mod in_place;
mod kind;
mod mapping;
mod space;

pub(crate) use allocation::{Allocation, Place, flags};
pub use budget::Budget;
pub(crate) use in_place::InPlace;
pub use kind::MemoryKind;
pub(crate) use mapping::Mapping;
pub(crate) use space::{AddressSpace, acquire_vm};

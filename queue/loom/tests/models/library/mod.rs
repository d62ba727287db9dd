//! Models of the `aql` crate itself. They call its public methods, and its source is unchanged but
//! for two files: `sync.rs` here gives it loom's atomics, and `backend.rs` an agent that is a model.

pub(crate) mod agent;
mod device;
mod host_access;
mod lanes;
mod launches;
pub(crate) mod memory;
mod order;

//! What keeps memory alive and in order while devices use it.
//!
//! These parts own one another in a circle, so they are one module. A resource names its uses by
//! lane; a lane holds its queue's [`Track`]; that holds its [`Agent`]; and the agent holds the
//! resources whose freeing is deferred.

mod agent;
mod completion;
mod deferred_frees;
mod fork;
mod import_owner;
mod label;
mod lanes;
mod order;
mod progress;
mod reactor;
mod resource;
mod signal_pool;
mod wait;

pub use agent::Agent;
pub(crate) use agent::AgentId;
pub use completion::Completion;
pub(crate) use import_owner::ImportOwner;
pub(crate) use label::Label;
pub(crate) use order::Barriers;
pub(crate) use progress::{Track, TrackOptions, TrackOwner};
pub(crate) use resource::{Handle, HostAccess, Resource, WhenBusy};
pub(crate) use signal_pool::SignalPlace;
pub use wait::Wait;
pub(crate) use wait::WaitPolicy;

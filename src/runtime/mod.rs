//! What keeps memory alive and in order while devices use it.
//!
//! These parts own one another in a circle, so they are one module. A [`Resource`] names its uses
//! by lane and stamp; a lane holds its queue's [`Track`]; that holds its [`Agent`]; and the agent
//! holds the resources whose freeing is deferred. docs/architecture.md has the glossary.
//!
//! # Invariants
//!
//! 1. **Every use is on record before anyone can ask about it.** A launch or a copy borrows its
//!    resources until it has recorded its stamp in them. A batch borrows none, so it keeps the host
//!    out by counting itself in each (`host_access`).
//! 2. **A stamp has passed only when the device is done with it** and with all before it on its
//!    lane: the work has finished, or its queue has been stopped. A queue that does not stop
//!    keeps its lane until it does, and its stamps do not pass before then.
//! 3. **Memory is freed, reused or lent to the host only when its conflicting uses have passed.**
//! 4. **A write that passed without finishing is remembered.** Nothing may read the resource, or
//!    write a part of it, until a later write has replaced all of it (`history`).
//! 5. **A thread that holds a lane waits for nothing but that lane's work.** So a queue whose work
//!    is over can always be ended at once.
//! 6. **Nothing fails or waits between reserving a slot and publishing it**, and a queue never
//!    waits for the queues that wait for it (`submit`, `order`).

mod address_book;
mod agent;
mod completion;
mod deferred_frees;
mod fork;
mod grow_only;
mod hand_over;
mod health;
mod history;
mod host_access;
mod import_owner;
mod label;
mod lanes;
mod order;
mod outcome;
mod progress;
mod reactor;
mod resource;
mod signal_pool;
mod submit;
mod track;
mod track_owner;
mod wait;

pub use agent::Agent;
pub(crate) use agent::AgentId;
pub use completion::Completion;
pub(crate) use history::Use;
pub(crate) use host_access::{HostAccess, WhenBusy};
pub(crate) use import_owner::ImportOwner;
pub(crate) use label::Label;
pub(crate) use resource::{Handle, Resource, ResourceId, Touches};
pub(crate) use signal_pool::SignalPlace;
pub(crate) use submit::{Ring, Submitter};
pub(crate) use track::{Fetched, Track, TrackOptions};
pub(crate) use track_owner::TrackOwner;
pub use wait::Wait;
pub(crate) use wait::WaitPolicy;

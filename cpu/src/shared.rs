//! What the queues of one processor share.

use crate::Event;
use crate::idle::Idle;
use crate::module::Registry;
use crate::pool::Pool;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

type Function = dyn Fn([u64; 4]) -> u64 + Send + Sync;

/// The part of a processor that its threads hold.
pub(crate) struct Shared {
    pub(crate) kernels: Arc<Registry>,
    pub(crate) functions: Mutex<BTreeMap<u16, Arc<Function>>>,
    pub(crate) pool: Pool,
    pub(crate) idle: Idle,
    pub(crate) event: Arc<Event>,
    pub(crate) epoch: Instant,
}

//! The device globals of a loaded module.

use aql_packets::DeviceAddress;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

/// A module's globals, by name.
pub(crate) type Variables = BTreeMap<String, Variable>;

/// The memory of a device global.
#[derive(Debug)]
pub(crate) struct Variable {
    words: Box<[AtomicU64]>,
    pub(crate) size: usize,
}

impl Variable {
    pub(crate) fn new(initial: &[u8]) -> Self {
        let words = bytemuck::pod_collect_to_vec::<u8, u64>(initial);
        Self {
            words: words.into_iter().map(AtomicU64::new).collect(),
            size: initial.len(),
        }
    }

    pub(crate) fn address(&self) -> DeviceAddress {
        DeviceAddress::from_ptr(self.words.as_ptr())
    }
}

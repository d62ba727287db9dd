//! Loaded kernels, and how a packet's kernel object leads to one.

use crate::variable::{Variable, Variables};
use crate::{Cause, Kernel, lock};
use aql_packets::DeviceAddress;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

/// Kernel objects are spaced as AMD's kernel descriptors are, but are only numbers. No two are
/// ever equal, so a stale one or another processor's is a fault and not some other kernel.
const SPACING: u64 = 64;
static NEXT_OBJECT: AtomicU64 = AtomicU64::new(0xC0DE << 32);

/// How many kernels a queue finds without a lock.
const CACHED: usize = 256;

/// A processor's loaded kernels, by kernel object.
pub(crate) type Registry = Mutex<BTreeMap<DeviceAddress, Arc<Loaded>>>;

/// One kernel of a [`Module`].
#[derive(Debug)]
pub(crate) struct Loaded {
    pub(crate) kernel: Kernel,
    pub(crate) globals: Arc<Variables>,
    /// Whether its last dispatch of several workgroups was too short to be worth sharing.
    pub(crate) brief: AtomicBool,
    object: DeviceAddress,
    unloaded: AtomicBool,
}

/// Kernels that were loaded together, and their device globals.
///
/// Dropping it unloads them: a dispatch that has started runs on, and a later one faults.
#[derive(Debug)]
pub struct Module {
    registry: Arc<Registry>,
    objects: Vec<DeviceAddress>,
    globals: Arc<Variables>,
}

impl Module {
    pub(crate) fn load(registry: Arc<Registry>, kernels: Vec<Kernel>) -> Self {
        let mut globals = Variables::new();
        for (name, initial) in kernels.iter().flat_map(|kernel| &kernel.globals) {
            if globals.get(name).is_none_or(|old| old.size < initial.len()) {
                globals.insert(name.clone(), Variable::new(initial));
            }
        }
        let globals = Arc::new(globals);
        let register = |kernel| {
            let object = DeviceAddress::new(NEXT_OBJECT.fetch_add(SPACING, Ordering::Relaxed));
            let loaded = Loaded {
                kernel,
                globals: Arc::clone(&globals),
                brief: AtomicBool::new(false),
                object,
                unloaded: AtomicBool::new(false),
            };
            lock(&registry).insert(object, Arc::new(loaded));
            object
        };
        Self {
            objects: kernels.into_iter().map(register).collect(),
            registry,
            globals,
        }
    }

    /// What a dispatch packet calls each kernel, in the order they were given.
    pub fn kernel_objects(&self) -> &[DeviceAddress] {
        &self.objects
    }

    /// The name, address and size in bytes of each device global.
    pub fn globals(&self) -> impl Iterator<Item = (&str, DeviceAddress, usize)> {
        let globals = self.globals.iter();
        globals.map(|(name, global)| (name.as_str(), global.address(), global.size))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        for object in &self.objects {
            // The kernel's closure is the user's code, so it is dropped outside the lock.
            let removed = lock(&self.registry).remove(object);
            if let Some(loaded) = removed {
                loaded.unloaded.store(true, Ordering::Relaxed);
            }
        }
    }
}

/// The kernels that one queue has run lately.
pub(crate) struct KernelCache([Option<Arc<Loaded>>; CACHED]);

impl KernelCache {
    pub(crate) fn new() -> Self {
        Self([const { None }; CACHED])
    }

    #[inline]
    pub(crate) fn find(
        &mut self,
        object: DeviceAddress,
        registry: &Registry,
    ) -> Result<&Arc<Loaded>, Cause> {
        let entry = &mut self.0[(object.get() / SPACING) as usize % CACHED];
        let is_hit = |hit: &Arc<Loaded>| hit.object == object && !hit.is_unloaded();
        if !entry.as_ref().is_some_and(is_hit) {
            let found = lock(registry).get(&object).cloned();
            *entry = found;
        }
        entry.as_ref().ok_or(Cause::UnknownKernel(object))
    }
}

impl Loaded {
    fn is_unloaded(&self) -> bool {
        self.unloaded.load(Ordering::Relaxed)
    }
}

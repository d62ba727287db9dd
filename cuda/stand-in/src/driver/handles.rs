//! Objects that the client names by a handle.

use crate::status::abort;
use std::any::type_name;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

pub(super) type Handle = usize;

/// No handle is given out twice, or for two types.
static NEXT: AtomicUsize = AtomicUsize::new(0x1000);

pub(super) struct Table<T>(Mutex<BTreeMap<Handle, Arc<T>>>);

impl<T> Table<T> {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub(super) fn add(&self, object: T) -> Handle {
        let handle = NEXT.fetch_add(16, Ordering::Relaxed);
        self.0.lock().unwrap().insert(handle, Arc::new(object));
        handle
    }

    pub(super) fn get(&self, handle: Handle) -> Arc<T> {
        let object = self.0.lock().unwrap().get(&handle).cloned();
        object.unwrap_or_else(|| abort(format!("{handle:#x} is no live {}", type_name::<T>())))
    }

    pub(super) fn remove(&self, handle: Handle) -> Arc<T> {
        let object = self.get(handle);
        self.0.lock().unwrap().remove(&handle);
        object
    }

    pub(super) fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

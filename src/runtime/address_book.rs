//! Finding the resource behind an address, so that all buffers over the same bytes share a record.
//!
//! Another runtime's memory has one resource for each of its allocations. Any finer, and a new range
//! could overlap two resources, both of which a launch would then have to look at.

use super::resource::Resource;
use crate::error::{Error, Result};
use aql_packets::DeviceAddress;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// The fewest entries that are worth a sweep.
const FIRST_SWEEP: usize = 16;

/// An agent's buffers, by where they start.
#[derive(Default)]
pub(super) struct AddressBook(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_start: BTreeMap<DeviceAddress, Entry>,
    /// How many there were after the last sweep. Dropping a buffer leaves its entry behind.
    swept: usize,
}

struct Entry {
    end: DeviceAddress,
    resource: Listed,
}

enum Listed {
    Own(Weak<Resource>),
    /// Kept while work uses it, for the next buffer over it to see.
    Foreign(Arc<Resource>),
}

impl Entry {
    fn is_stale(&mut self) -> bool {
        match &mut self.resource {
            Listed::Own(resource) => resource.strong_count() == 0,
            Listed::Foreign(resource) => Arc::get_mut(resource).is_some_and(|it| !it.is_busy()),
        }
    }
}

impl AddressBook {
    pub(super) fn add_own(&self, range: Range<DeviceAddress>, resource: &Arc<Resource>) {
        (self.lock()).insert(range, Listed::Own(Arc::downgrade(resource)));
    }

    pub(super) fn remove_own(&self, start: DeviceAddress) {
        self.lock().by_start.remove(&start);
    }

    /// The range and the resource of the agent's own buffer that holds `address`.
    pub(super) fn find_own(
        &self,
        address: DeviceAddress,
    ) -> Option<(Range<DeviceAddress>, Arc<Resource>)> {
        match self.lock().overlapping(address..address.offset(1))? {
            (range, Listed::Own(resource)) => Some((range, resource.upgrade()?)),
            (_, Listed::Foreign(_)) => None,
        }
    }

    /// The resource of another runtime's `allocation`, which `new` makes if there is none.
    pub(super) fn find_foreign(
        &self,
        allocation: Range<DeviceAddress>,
        new: impl FnOnce() -> Resource,
    ) -> Result<Arc<Resource>> {
        let mut entries = self.lock();
        match entries.overlapping(allocation.clone()) {
            Some((range, Listed::Foreign(resource))) if range == allocation => Ok(resource.clone()),
            Some(_) => Err(Error::Invalid(
                "that allocation overlaps a buffer of another extent: the address is beyond the end \
                 of one of the agent's own, or memory was freed while it was wrapped",
            )),
            None => {
                let resource = Arc::new(new());
                entries.insert(allocation, Listed::Foreign(resource.clone()));
                Ok(resource)
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn insert(&mut self, Range { start, end }: Range<DeviceAddress>, resource: Listed) {
        if self.by_start.len() >= FIRST_SWEEP.max(2 * self.swept) {
            self.by_start.retain(|_, entry| !entry.is_stale());
            self.swept = self.by_start.len();
        }
        self.by_start.insert(start, Entry { end, resource });
    }

    /// The last entry in use that overlaps `range`.
    fn overlapping(
        &mut self,
        range: Range<DeviceAddress>,
    ) -> Option<(Range<DeviceAddress>, &Listed)> {
        let start = loop {
            let (&start, entry) = self.by_start.range_mut(..range.end).next_back()?;
            if !entry.is_stale() {
                break start;
            }
            self.by_start.remove(&start);
        };
        let Entry { end, resource } = &self.by_start[&start];
        (range.start < *end).then_some((start..*end, resource))
    }
}

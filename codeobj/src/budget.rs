//! The memory that reading one file may still take.

use crate::error::{Error, Result};

/// Pays in advance for every allocation whose size the file decides.
///
/// Nothing is paid back, so the limit also bounds the work that a small file can ask for by
/// pointing at the same bytes many times.
pub(crate) struct Budget {
    limit: u64,
    left: u64,
}

impl Budget {
    pub(crate) fn new(limit: u64) -> Self {
        Self { limit, left: limit }
    }

    pub(crate) fn left(&self) -> u64 {
        self.left
    }

    pub(crate) fn exceeded(&self, what: &'static str) -> Error {
        let limit = self.limit;
        Error::TooLarge { what, limit }
    }

    pub(crate) fn spend(&mut self, what: &'static str, bytes: usize) -> Result<()> {
        let left = self.left.checked_sub(bytes as u64);
        self.left = left.ok_or_else(|| self.exceeded(what))?;
        Ok(())
    }

    /// An empty vector with room for `capacity` items.
    pub(crate) fn vec<T>(&mut self, what: &'static str, capacity: usize) -> Result<Vec<T>> {
        self.spend(what, capacity.saturating_mul(size_of::<T>()))?;
        let mut items = Vec::new();
        match items.try_reserve_exact(capacity) {
            Ok(()) => Ok(items),
            Err(_) => Err(self.exceeded(what)),
        }
    }

    pub(crate) fn push<T>(
        &mut self,
        what: &'static str,
        items: &mut Vec<T>,
        item: T,
    ) -> Result<()> {
        if items.len() == items.capacity() {
            let mut larger = self.vec(what, (2 * items.len()).max(1))?;
            larger.append(items);
            *items = larger;
        }
        items.push(item);
        Ok(())
    }

    pub(crate) fn name(&mut self, name: &str) -> Result<String> {
        self.spend("the names", name.len())?;
        Ok(name.to_owned())
    }
}

//! From a file's bytes to its code objects.

use std::fmt;

use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::{CodeObject, Target, bundle, elf, foreign};

/// Finds the code objects in a code object file, a bundle or a host binary.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    file: &'a [u8],
    memory_limit: u64,
}

impl<'a> Reader<'a> {
    /// The most that one call allocates unless you say otherwise: 8 GiB.
    pub const DEFAULT_MEMORY_LIMIT: u64 = 8 << 30;

    /// A reader of the whole contents of a file, at any alignment.
    pub fn new(file: &'a [u8]) -> Self {
        Self {
            file,
            memory_limit: Self::DEFAULT_MEMORY_LIMIT,
        }
    }

    /// Sets the most that one call allocates; a file that needs more gives [`Error::TooLarge`].
    #[must_use]
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = bytes;
        self
    }

    /// Every code object, in the file's order. The list is never empty.
    pub fn objects(self) -> Result<Vec<CodeObject>> {
        let mut objects = Vec::new();
        let absent = self.for_each_bundle(|index, entries, budget| {
            for entry in entries {
                parse_into(&mut objects, entry, index, budget)?;
            }
            Ok(())
        })?;
        if objects.is_empty() {
            return Err(absent);
        }
        Ok(objects)
    }

    /// The best code object for `gpu` from each bundle that has one. The list is never empty.
    ///
    /// Code for the very processor beats generic code, and code for the GPU's xnack and sramecc
    /// modes beats code for any. Only a host binary is likely to give more than one object: it has
    /// a bundle for each source file. If nothing runs on `gpu`, the error is [`Error::WrongTarget`].
    pub fn select(self, gpu: Target) -> Result<Vec<CodeObject>> {
        let mut objects = Vec::new();
        let mut found = Vec::new();
        let mut unreadable = None;
        let absent = self.for_each_bundle(|index, entries, budget| {
            let targets = entries.filter_map(|entry| {
                let identity = elf::identify(entry).map_err(|error| unreadable = Some(error));
                let (target, _) = identity.ok()?;
                if !found.contains(&target) {
                    found.push(target);
                }
                Some((target, entry))
            });
            let usable = targets.filter(|(target, _)| target.runs_on(gpu));
            match usable.max_by_key(|(target, _)| target.specificity()) {
                Some((_, entry)) => parse_into(&mut objects, entry, index, budget),
                None => Ok(()),
            }
        })?;
        match (objects.is_empty(), found.is_empty()) {
            (false, _) => Ok(objects),
            (true, false) => Err(Error::WrongTarget { gpu, found }),
            (true, true) => Err(unreadable.unwrap_or(absent)),
        }
    }

    /// Calls `visit` with the index and the code objects of each bundle. Returns the error that
    /// fits the file if there were no code objects.
    fn for_each_bundle(
        self,
        mut visit: impl FnMut(usize, &mut dyn Iterator<Item = &[u8]>, &mut Budget) -> Result<()>,
    ) -> Result<Error> {
        let (mut index, mut absent) = (0, None);
        let mut budget = Budget::new(self.memory_limit);
        bundle::for_each(self.file, &mut budget, |entries, budget| {
            let entries = entries.iter().copied();
            if absent.is_none() {
                absent = entries.clone().find_map(foreign::refusal);
            }
            let mut objects = entries.filter(|entry| elf::is_code_object(entry));
            index += 1;
            visit(index - 1, &mut objects, budget)
        })?;
        Ok(absent.unwrap_or(Error::NoDeviceCode))
    }
}

fn parse_into(
    objects: &mut Vec<CodeObject>,
    bytes: &[u8],
    bundle: usize,
    budget: &mut Budget,
) -> Result<()> {
    let object = CodeObject::parse(bytes, bundle, budget)?;
    budget.push("the code objects", objects, object)
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("length", &self.file.len())
            .field("memory_limit", &self.memory_limit)
            .finish()
    }
}

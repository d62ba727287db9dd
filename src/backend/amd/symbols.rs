//! Giving each kernel and variable of a library a name of its own.
//!
//! A library has a code object for each source file, and several may define the same symbol: a
//! `static`, or an instance of a template.

use crate::names::copy_name;
use aql_codeobj::{CodeObject, Global, Kernel};
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

/// The symbols of the code objects that are loaded together.
pub(super) struct Symbols<'a> {
    kernels: HashMap<&'a str, Copies>,
    /// How many objects define each variable.
    globals: HashMap<&'a str, usize>,
}

/// The definitions of one kernel's symbol.
enum Copies {
    /// There is only one, or all do the same. The bare name means the one in source file `file`.
    Alike {
        file: usize,
    },
    MayDiffer,
}

impl<'a> Symbols<'a> {
    pub(super) fn of(objects: &'a [CodeObject]) -> Self {
        let (mut kernels, mut globals) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for object in objects {
            for kernel in object.kernels() {
                let copies = kernels.entry(kernel.name()).or_default();
                copies.push((object, kernel));
            }
            for global in object.globals() {
                *globals.entry(global.name()).or_default() += 1;
            }
        }
        let kernels = kernels.into_iter();
        let kernels = kernels.map(|(name, copies)| (name, Copies::compare(&copies)));
        Self {
            kernels: kernels.collect(),
            globals,
        }
    }

    /// What `kernel` is listed as, unless another file's copy stands for it.
    pub(super) fn kernel_name(&self, object: &CodeObject, kernel: &Kernel) -> Option<Arc<str>> {
        match self.kernels[kernel.name()] {
            Copies::Alike { file } => (file == object.bundle_index()).then(|| kernel.name().into()),
            Copies::MayDiffer => Some(copy_name(kernel.name(), object.bundle_index())),
        }
    }

    /// What `global` is looked up by. Copies of a variable are never the same thing.
    pub(super) fn global_name(&self, object: &CodeObject, global: &Global) -> Arc<str> {
        match self.globals[global.name()] {
            1 => global.name().into(),
            _ => copy_name(global.name(), object.bundle_index()),
        }
    }
}

impl Copies {
    /// There is at least one of `copies`.
    fn compare(copies: &[(&CodeObject, &Kernel)]) -> Self {
        let mut hashes = copies
            .iter()
            .map(|(object, kernel)| object.fingerprint(kernel));
        let alike = copies.len() == 1
            || (hashes.next().flatten()).is_some_and(|first| hashes.all(|it| it == Some(first)));
        let file = copies[0].0.bundle_index();
        if alike {
            Self::Alike { file }
        } else {
            Self::MayDiffer
        }
    }
}

/// A parameter's name that lasts for good, so that `Parameter` can be `Copy`. Each is kept once.
pub(super) fn intern(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.get(name).copied().unwrap_or_else(|| {
        let kept = &*name.to_owned().leak();
        names.insert(kept);
        kept
    })
}

//! Telling a process from the children that it forks, without a syscall.
//!
//! The driver's state belongs to an address space. A child inherits our objects but none of what
//! they stand for, and may have mapped something else where their memory was.

use crate::{Error, Fault, Result};
use nix::errno::Errno;
use nix::libc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process in which an object was made. It is public only so that `aql` need not count too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(usize);

impl Epoch {
    /// This process, whose forks are counted from now on.
    pub fn watch() -> Result<Self> {
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // Threads that race here count each fork more than once, which does no harm.
        if !IS_COUNTING.load(Ordering::Acquire) {
            // SAFETY: the handler only touches an atomic, which is allowed after a fork.
            match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
                0 => IS_COUNTING.store(true, Ordering::Release),
                errno => return Err(Error::os("pthread_atfork", Errno::from_raw(errno))),
            }
        }
        Ok(Self::now())
    }

    #[inline]
    pub(crate) fn now() -> Self {
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this is a child of that process.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self != Self::now()
    }

    pub(crate) fn check(self, operation: &'static str) -> Result<()> {
        if self.is_inherited() {
            return Err(Error::fault(operation, Fault::Forked));
        }
        Ok(())
    }
}

/// A value of which each process gets its own, never dropped. A child does not touch its parent's,
/// whose locks may be held by threads that the fork left behind.
pub(crate) struct PerProcess<T>(AtomicPtr<(Epoch, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub(crate) fn get(&self) -> Result<&T> {
        loop {
            let current = self.0.load(Ordering::Acquire);
            // SAFETY: a pointer stored here is to a box that is never freed.
            if let Some((epoch, value)) = unsafe { current.as_ref() }
                && !epoch.is_inherited()
            {
                return Ok(value);
            }
            let new = Box::into_raw(Box::new((Epoch::watch()?, T::default())));
            let race = (self.0).compare_exchange(current, new, Ordering::AcqRel, Ordering::Acquire);
            if race.is_err() {
                // SAFETY: no other thread has seen the box.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

//! Watching the ioctls that this crate makes.

use std::cell::Cell;
use std::mem::transmute;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;

/// What [`observe`] sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ioctl {
    /// One is about to be made. This is its name in `kfd_ioctl.h`.
    Started(&'static str),
    /// It has returned, with this errno if it failed.
    Ended(Option<i32>),
}

type Observer<'a> = NonNull<dyn FnMut(Ioctl) + 'a>;

thread_local! {
    static OBSERVER: Cell<Option<Observer<'static>>> = const { Cell::new(None) };
}

/// Puts an observer back, however the scope ends.
struct Restore(Option<Observer<'static>>);

impl Drop for Restore {
    fn drop(&mut self) {
        OBSERVER.set(self.0);
    }
}

pub(super) fn record(ioctl: Ioctl) {
    let taken = Restore(OBSERVER.take());
    if let Some(mut observer) = taken.0 {
        // SAFETY: `observe` keeps it alive and off limits, and nothing else can find it meanwhile.
        (unsafe { observer.as_mut() })(ioctl);
    }
}

/// Runs `work`, and tells `observer` of each ioctl that this crate makes for it on this thread as it
/// happens, so that even one which never returns is seen. A nested call keeps its ioctls to itself.
///
/// Locks may be held while `observer` runs, so it should not call this crate. If it panics, it hears
/// no more, and the panic carries on once `work` has returned.
pub fn observe<T>(mut observer: impl FnMut(Ioctl), work: impl FnOnce() -> T) -> T {
    // Unwinding from around an ioctl would free memory that the driver has not let go of.
    let mut panic = None;
    let mut observer = |ioctl| {
        if panic.is_none() {
            panic = catch_unwind(AssertUnwindSafe(|| observer(ioctl))).err();
        }
    };
    let observer: Observer<'_> = NonNull::from(&mut observer);
    // SAFETY: only the lifetime changes, and the pointer is withdrawn before this returns.
    let observer = unsafe { transmute::<Observer<'_>, Observer<'static>>(observer) };
    let restore = Restore(OBSERVER.replace(Some(observer)));
    let value = work();
    drop(restore);
    panic.map_or(value, |panic| resume_unwind(panic))
}

/// Runs `work`, and lists the names of the ioctls that [`observe`] would see.
///
/// ```no_run
/// let (kfd, ioctls) = aql_kfd::trace(aql_kfd::Kfd::open);
/// assert_eq!(ioctls, ["GET_VERSION", "SET_XNACK_MODE"]);
/// ```
pub fn trace<T>(work: impl FnOnce() -> T) -> (T, Vec<&'static str>) {
    let mut names = Vec::new();
    let list = |ioctl| {
        if let Ioctl::Started(name) = ioctl {
            names.push(name);
        }
    };
    (observe(list, work), names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_observers_panic_waits_for_the_work() {
        let mut finished = false;
        let work = || {
            record(Ioctl::Started("DESTROY_QUEUE"));
            record(Ioctl::Ended(None));
            finished = true;
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| observe(|_| panic!("seen"), work)));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"seen"));
        assert!(finished);
    }
}

//! Watching the ioctls that this crate makes.

use std::cell::Cell;
use std::mem::transmute;
use std::ptr::NonNull;

/// What [`observe`] sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
/// Locks may be held while `observer` runs, so it should not call this crate.
pub fn observe<T>(mut observer: impl FnMut(Ioctl), work: impl FnOnce() -> T) -> T {
    let observer: Observer<'_> = NonNull::from(&mut observer);
    // SAFETY: only the lifetime changes, and the pointer is withdrawn before this returns.
    let observer = unsafe { transmute::<Observer<'_>, Observer<'static>>(observer) };
    let _restore = Restore(OBSERVER.replace(Some(observer)));
    work()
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

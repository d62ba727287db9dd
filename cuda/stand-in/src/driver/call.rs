//! What every call goes through: counting, planned failures, and the need for a context.

use super::handles::Handle;
use crate::status::{Result, Status};
use crate::stream;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub(super) const PRIMARY: Handle = 0xC0;

pub(super) static INITIALISED: AtomicBool = AtomicBool::new(false);
pub(super) static CONTEXT_USERS: AtomicU64 = AtomicU64::new(0);
pub(super) static CALLS: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());
pub(super) static FAILURE: Mutex<Option<Failure>> = Mutex::new(None);

thread_local! {
    /// This thread's stack of contexts.
    pub(super) static PUSHED: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Failure {
    pub(super) name: String,
    pub(super) skipped: u64,
    pub(super) status: Status,
}

pub(super) enum Needs {
    Nothing,
    Init,
    Context,
}

pub(super) fn enter(name: &'static str, needs: Needs, body: impl FnOnce() -> Result) -> i32 {
    *CALLS.lock().unwrap().entry(name).or_default() += 1;
    let ready = match needs {
        Needs::Nothing => Ok(()),
        Needs::Init => Status::NOT_INITIALIZED.unless(INITIALISED.load(Ordering::SeqCst)),
        Needs::Context => Status::INVALID_CONTEXT
            .unless(!PUSHED.with_borrow(Vec::is_empty) && CONTEXT_USERS.load(Ordering::SeqCst) > 0)
            .and(stream::health()),
    };
    let outcome = ready.and(planned_failure(name)).and_then(|()| body());
    outcome.map_or_else(|Status(code)| code, |()| 0)
}

fn planned_failure(name: &str) -> Result {
    let mut plan = FAILURE.lock().unwrap();
    let Some(failure) = plan.as_mut().filter(|failure| failure.name == name) else {
        return Ok(());
    };
    if failure.skipped > 0 {
        failure.skipped -= 1;
        return Ok(());
    }
    Err(plan.take().unwrap().status)
}

/// Exports functions that have the same [`Needs`]. A body may use `?` on a [`Result`].
macro_rules! entry_points {
    ($needs:ident: $(fn $name:ident($($argument:ident: $kind:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> i32 {
            super::call::enter(stringify!($name), super::call::Needs::$needs, || {
                $body;
                Ok(())
            })
        }
    )*};
}
pub(super) use entry_points;

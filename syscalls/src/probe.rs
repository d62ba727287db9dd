//! The harness: running code under a supervisor, and steering it from inside.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, thread};

use crate::allocations::uncounted;
use crate::supervisor::{Role, Supervisor};
use crate::{Error, Phase, Report};

/// As much as Linux usually gives a main thread.
const STACK_BYTES: usize = 8 << 20;

/// Whose system calls make up [`Phase::syscalls`]. The rest are in [`Phase::elsewhere`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Threads {
    /// The thread that runs the closure, and any other while it is inside [`Probe::watch`].
    Caller,
    /// That thread and every thread and process descended from it.
    All,
    /// Only threads that are inside [`Probe::watch`].
    Chosen,
}

/// Runs `code` on a fresh thread and counts system calls until it returns.
///
/// A panic in `code` carries on in the caller.
///
/// # Errors
///
/// [`Error::Filter`] or [`Error::Thread`] if the harness cannot start; `code` has not run then.
pub fn count<T: Send>(
    threads: Threads,
    code: impl FnOnce(&Probe) -> T + Send,
) -> Result<(T, Report), Error> {
    let supervised = || {
        let probe = Probe {
            supervisor: Supervisor::start()?,
            threads,
            log: Mutex::default(),
        };
        let value = match threads {
            Threads::Caller | Threads::All => probe.watch(|| code(&probe))?,
            Threads::Chosen => code(&probe),
        };
        probe.begin(None);
        let log = probe
            .log
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        Ok((value, log.report))
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let thread = builder
            .spawn_scoped(scope, supervised)
            .map_err(Error::Thread)?;
        thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

/// Runs `code` on a fresh thread that may make no system call: [`Probe::forbid`] by itself.
///
/// ```
/// assert_eq!(aql_syscalls::forbid(|| 6 * 7).unwrap(), 42);
///
/// let error = aql_syscalls::forbid(std::thread::yield_now).unwrap_err();
/// assert_eq!(error.to_string(), "forbidden system call: sched_yield");
/// ```
///
/// # Errors
///
/// Those of [`count`] and of [`Probe::forbid`].
pub fn forbid<T: Send>(code: impl FnOnce() -> T + Send) -> Result<T, Error> {
    count(Threads::Caller, |probe| probe.forbid(code))?.0
}

/// Steers the harness from inside [`count`]. Threads can share it, and its own work never counts.
#[derive(Debug)]
pub struct Probe {
    supervisor: Arc<Supervisor>,
    threads: Threads,
    log: Mutex<Log>,
}

#[derive(Debug, Default)]
struct Log {
    current: Option<String>,
    report: Report,
}

impl Probe {
    /// Ends the current phase and begins the one called `name`, for all threads.
    ///
    /// Using a name again adds to its phase. Calls before the first phase, if there are any, make
    /// up one called `start`.
    pub fn phase(&self, name: &str) {
        self.begin(Some(name));
    }

    /// Runs `code` with the calling thread among the selected ones.
    ///
    /// ```
    /// use aql_syscalls::Threads;
    /// use std::thread;
    ///
    /// let ((), report) = aql_syscalls::count(Threads::Chosen, |probe| {
    ///     thread::scope(|scope| {
    ///         scope.spawn(|| probe.watch(thread::yield_now).unwrap());
    ///         scope.spawn(thread::yield_now);
    ///     })
    /// })?;
    /// assert_eq!(report.syscalls().to_string(), "sched_yield 1");
    /// # Ok::<(), aql_syscalls::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ForeignThread`] if the calling thread was not started inside this harness.
    pub fn watch<T>(&self, code: impl FnOnce() -> T) -> Result<T, Error> {
        let (outcome, _) = self.with_role(Role::CHOSEN, code)?;
        Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Runs `code` with system calls forbidden to the calling thread.
    ///
    /// The kernel refuses each one with `EPERM`. The exceptions are those whose failure would abort
    /// or hang the process (`futex`, memory mapping, signal masks and return, exit): they run, and
    /// are reported all the same.
    ///
    /// # Errors
    ///
    /// [`Error::Forbidden`] names the first call made. Also [`Error::ForeignThread`].
    pub fn forbid<T>(&self, code: impl FnOnce() -> T) -> Result<T, Error> {
        let (outcome, role) = self.with_role(Role::FORBIDDEN, code)?;
        match (outcome, role.offence()) {
            (Ok(value), None) => Ok(value),
            (Ok(_), Some(syscall)) => Err(Error::Forbidden {
                syscall,
                panic: None,
            }),
            (Err(panic), Some(syscall)) if role.has(Role::REFUSED) => Err(Error::Forbidden {
                syscall,
                panic: Some(message(&*panic)),
            }),
            (Err(panic), _) => resume_unwind(panic),
        }
    }

    /// Runs `code` with `flag` in the thread's role, and returns the role as `code` left it.
    fn with_role<T>(
        &self,
        flag: u32,
        code: impl FnOnce() -> T,
    ) -> Result<(thread::Result<T>, Role), Error> {
        let before = self.supervisor.add_to_role(flag)?;
        let outcome = catch_unwind(AssertUnwindSafe(code));
        Ok((outcome, self.supervisor.restore_role(before)?))
    }

    fn begin(&self, next: Option<&str>) {
        // A foreign thread cannot be muted, and has no need to be.
        let role = self.supervisor.add_to_role(Role::MUTED);
        uncounted(|| {
            let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
            let mut syscalls = self.supervisor.chosen.take();
            let mut elsewhere = self.supervisor.others.take();
            if self.threads == Threads::All {
                syscalls += &mem::take(&mut elsewhere);
            }
            let name = mem::replace(&mut log.current, next.map(str::to_owned));
            if name.is_some() || syscalls.total() + elsewhere.total() > 0 {
                let name = name.unwrap_or_else(|| "start".into());
                log.report.add(Phase {
                    name,
                    syscalls,
                    elsewhere,
                });
            }
        });
        let _ = role.and_then(|role| self.supervisor.restore_role(role));
    }
}

fn message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("(no message)")
        .to_owned()
}

//! Tests that run on the simulator, and what they can ask of it.

use std::ffi::{CStr, CString, c_char};
use std::process::{self, Command};
use std::{env, panic, thread};

use kfd_sim_protocol::{Failure, Request};

use crate::{Outcome, Processor, Report, Sim, Trouble};

/// Holds the place of the function to run, relative to `Inside::get`.
const BODY_VARIABLE: &str = "KFD_SIM_BODY";
const BEGUN: &str = "kfd-sim: running the test's body\n";

impl Sim {
    /// Runs `body` on the machine, in a new process, and captures what it prints. Call this on the
    /// thread of a `#[test]`, as often as you like.
    ///
    /// The new process runs the same test as far as its first call of this method, then runs
    /// `body` and exits. So `body` captures nothing; give it values through [`env`](Self::env).
    ///
    /// # Panics
    /// If the test cannot be run again.
    pub fn test(&self, body: fn(Inside)) -> Outcome {
        let anchor = Inside::get as fn() -> Option<Inside> as usize;
        if let Ok(place) = env::var(BODY_VARIABLE) {
            let place = anchor.wrapping_add(place.parse().expect("a number"));
            // SAFETY: this very program computed the distance below, from a `fn(Inside)`.
            let body = unsafe { std::mem::transmute::<usize, fn(Inside)>(place) };
            let inside = Inside::get().expect("the simulator was not preloaded");
            print!("{BEGUN}");
            process::exit(if panic::catch_unwind(|| body(inside)).is_ok() {
                0
            } else {
                101
            });
        }
        let mut command = Command::new(env::current_exe().expect("the test's own path"));
        command.arg(thread::current().name().expect("the thread of a test"));
        command.args(["--exact", "--include-ignored", "--nocapture"]);
        command.env(
            BODY_VARIABLE,
            (body as usize).wrapping_sub(anchor).to_string(),
        );
        let mut outcome = self
            .output(&mut command)
            .expect("cannot run the test on the simulator");
        let Some((_, printed)) = outcome.stdout.split_once(BEGUN) else {
            panic!("the test did not run again: {outcome}")
        };
        outcome.stdout = printed.into();
        outcome
    }
}

/// The simulator under this process.
#[derive(Clone, Copy, Debug)]
pub struct Inside(Control);

type Control = unsafe extern "C" fn(*const c_char) -> *mut c_char;

impl Inside {
    /// The simulator, if this process runs on it.
    pub fn get() -> Option<Self> {
        // SAFETY: the symbol, if there is one, is the preloaded library's, and has this type.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"kfd_sim_control".as_ptr());
            std::mem::transmute::<*mut libc::c_void, Option<Control>>(symbol).map(Self)
        }
    }

    fn ask(self, request: Request) -> Report {
        let request = serde_json::to_vec(&request)
            .ok()
            .and_then(|json| CString::new(json).ok());
        // SAFETY: the function takes a C string, and gives one that is ours to free.
        unsafe {
            let answer = self.0(request.expect("requests are plain data").as_ptr());
            let report = serde_json::from_slice(CStr::from_ptr(answer).to_bytes());
            libc::free(answer.cast());
            report.expect("a report from this build of kfd-sim")
        }
    }

    /// The state of this process now.
    pub fn report(self) -> Report {
        self.ask(Request::Report)
    }

    /// Runs `work`, and marks it as one of the [stretches](Outcome::stretches) of the trace.
    pub fn stretch<T>(self, work: impl FnOnce() -> T) -> T {
        self.ask(Request::Mark);
        let result = work();
        self.ask(Request::Mark);
        result
    }

    /// Stops the GPUs where they are. Their thread sleeps, and touches no memory.
    pub fn pause(self) {
        self.ask(Request::Pause);
    }

    /// Ends a pause or a [`Trouble::Hang`].
    pub fn resume(self) {
        self.ask(Request::Resume);
    }

    /// Changes how much the packet processor does.
    pub fn processor(self, processor: Processor) {
        self.ask(Request::Processor(processor));
    }

    /// Strikes every GPU that this process has set a memory policy for.
    pub fn inject(self, trouble: Trouble) {
        self.ask(Request::Inject(trouble));
    }

    /// As [`Sim::fail`], counting from now.
    pub fn fail(self, nth: u64, errno: i32) {
        self.ask(Request::Fail(Some(Failure {
            name: None,
            nth,
            errno,
        })));
    }

    /// As [`Sim::fail_named`], counting from now.
    pub fn fail_named(self, name: &str, nth: u64, errno: i32) {
        self.ask(Request::Fail(Some(Failure {
            name: Some(name.into()),
            nth,
            errno,
        })));
    }

    /// Cancels the failures that are still to come.
    pub fn stop_failing(self) {
        self.ask(Request::Fail(None));
    }
}

//! Runs programs and tests on the stand-in.

use libloading::Library;
use std::ffi::{CString, c_char};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};
use tempfile::TempDir;

const BUILT: &str = "libcuda_stand_in.so";
const INSTALLED: &str = "libcuda.so.1";
/// Set in the process that runs the body of a test.
const INSIDE: &str = "CUDA_STAND_IN_TEST";
const LONGEST_RUN: Duration = Duration::from_secs(300);

/// A folder in which the stand-in has the driver's name.
#[derive(Debug)]
pub struct StandIn(TempDir);

impl StandIn {
    /// Makes the folder. Cargo builds the library beside any test that depends on this crate.
    pub fn install() -> Self {
        let library = env::current_exe().unwrap().with_file_name(BUILT);
        assert!(library.exists(), "{} is missing", library.display());
        let folder = TempDir::new().unwrap();
        symlink(library, folder.path().join(INSTALLED)).unwrap();
        Self(folder)
    }

    /// Has `command` find the stand-in in place of the driver, for as long as `self` lives.
    pub fn under<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env("LD_LIBRARY_PATH", self.0.path())
    }

    /// Runs a test program, and panics unless some tests ran and all of them passed in time.
    pub fn assert_passes(&self, tests: &mut Command) {
        let path = self.0.path().join("output");
        let output = File::create(&path).unwrap();
        tests.stdout(output.try_clone().unwrap()).stderr(output);
        let (mut child, start) = (self.under(tests).spawn().unwrap(), Instant::now());
        while child.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_millis(10));
            if start.elapsed() > LONGEST_RUN {
                child.kill().unwrap();
            }
        }
        let (status, output) = (child.wait().unwrap(), fs::read_to_string(path).unwrap());
        let passed = status.success() && !output.contains(" 0 passed");
        assert!(passed, "{status}\n{output}");
    }
}

/// Runs the calling test again in a new process on the stand-in, and there calls `body`.
pub fn test<E>(body: impl FnOnce(&Control) -> Result<(), E>) -> Result<(), E> {
    if env::var_os(INSIDE).is_some() {
        // SAFETY: the library is this crate, which has no initialisers.
        let control = Control(unsafe { Library::new(INSTALLED) }.unwrap());
        // Its threads outlive the test, so it must stay loaded.
        return body(Box::leak(Box::new(control)));
    }
    let mut test = Command::new(env::current_exe().unwrap());
    test.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    StandIn::install().assert_passes(test.env(INSIDE, "1"));
    Ok(())
}

/// What a test can ask of the stand-in in its process.
#[derive(Debug)]
pub struct Control(Library);

impl Control {
    fn call(&self, function: &str, name: &str, number: u64, code: i32) -> u64 {
        type Function = unsafe extern "C" fn(*const c_char, u64, i32) -> u64;
        let name = CString::new(name).unwrap();
        // SAFETY: each function of driver/control.rs has this type, and takes a C string.
        unsafe { self.0.get::<Function>(function.as_bytes()).unwrap()(name.as_ptr(), number, code) }
    }

    /// Has a call of the entry point `name` return `code`, after `skipped` more have gone through.
    /// This replaces any failure that is still to come.
    pub fn fail(&self, name: &str, skipped: u64, code: i32) {
        self.call("stand_in_fail", name, skipped, code);
    }

    /// Cancels the failure, and says whether it had yet to happen.
    pub fn stop_failing(&self) -> bool {
        self.call("stand_in_fail", "", 0, 0) != 0
    }

    /// How often the entry point `name` has been called. `"early launch"` counts the programmatic
    /// dependent launches, `"early node"` such edges of graphs, and `"byte of PTX"` what has been compiled.
    pub fn calls(&self, name: &str) -> u64 {
        self.call("stand_in_calls", name, 0, 0)
    }

    /// What the process holds: bytes of `"device"`, `"pinned"` or `"registered"` memory, or the
    /// number of `"modules"`, `"streams"`, `"events"`, `"pools"` or `"contexts"`.
    pub fn held(&self, what: &str) -> u64 {
        self.call("stand_in_held", what, 0, 0)
    }
}

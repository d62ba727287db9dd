//! Runs a command with the simulator preloaded.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use kfd_sim_protocol::{CONFIG_FILE, DIRECTORY_VARIABLE, LOG_FILE, ROOT};
use tempfile::TempDir;

use crate::{Outcome, Sim};

const LIBRARY: &str = "libkfd_sim_preload.so";
const LIBRARY_VARIABLE: &str = "KFD_SIM_LIBRARY";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Cargo builds the library as our dependency, into `deps` beside or above whatever links us.
fn library() -> io::Result<PathBuf> {
    if let Some(path) = env::var_os(LIBRARY_VARIABLE) {
        return fs::canonicalize(path);
    }
    let program = env::current_exe()?;
    let mut places = program
        .ancestors()
        .skip(1)
        .take(2)
        .flat_map(|folder| [folder.join("deps").join(LIBRARY), folder.join(LIBRARY)]);
    places.find(|path| path.exists()).ok_or_else(|| {
        io::Error::other(format!(
            "{LIBRARY} is not beside {}; set {LIBRARY_VARIABLE}",
            program.display()
        ))
    })
}

impl Sim {
    /// Builds the machine in a new directory, and points `command` at it.
    fn prepare(&self, command: &mut Command, spare_library: Option<&[u8]>) -> io::Result<TempDir> {
        let directory = tempfile::Builder::new().prefix("kfd-sim-").tempdir()?;
        let path = directory.path();
        let config = self.build(&path.join(ROOT))?;
        fs::write(path.join(CONFIG_FILE), serde_json::to_vec(&config)?)?;
        File::create(path.join(LOG_FILE))?;
        match (library(), spare_library) {
            (Err(_), Some(bytes)) if env::var_os(LIBRARY_VARIABLE).is_none() => {
                fs::write(path.join(LIBRARY), bytes)?;
            }
            // LD_PRELOAD splits at spaces and colons, which the build's path may well have.
            (found, _) => std::os::unix::fs::symlink(found?, path.join(LIBRARY))?,
        }
        let others = env::var("LD_PRELOAD").unwrap_or_default();
        let others = others
            .split([' ', ':'])
            .filter(|other| !other.is_empty() && !other.ends_with(LIBRARY));
        let mut preload = path.join(LIBRARY).into_os_string();
        others.for_each(|other| preload.push(format!(":{other}")));
        command
            .envs(self.environment.iter().cloned())
            .env(DIRECTORY_VARIABLE, path)
            .env("LD_PRELOAD", preload);
        Ok(directory)
    }

    /// Runs a command on the machine, with the standard streams that it was given.
    pub fn status(&self, command: &mut Command) -> io::Result<Outcome> {
        self.launch(command, None, Command::status)
    }

    /// [`status`](Self::status) for the `kfd-sim` program, which has its own way to `run` a command,
    /// and a copy of the library for when none is beside it.
    #[doc(hidden)]
    pub fn launch(
        &self,
        command: &mut Command,
        spare_library: Option<&[u8]>,
        run: fn(&mut Command) -> io::Result<ExitStatus>,
    ) -> io::Result<Outcome> {
        let directory = self.prepare(command, spare_library)?;
        Outcome::read(directory.path(), run(command)?)
    }

    /// Runs a command on the machine, and captures what it prints.
    pub fn output(&self, command: &mut Command) -> io::Result<Outcome> {
        let directory = self.prepare(command, None)?;
        let status = self.capture(command, directory.path())?;
        Outcome::read(directory.path(), status)
    }

    fn capture(&self, command: &mut Command, directory: &Path) -> io::Result<ExitStatus> {
        command
            .stdout(File::create(directory.join("stdout"))?)
            .stderr(File::create(directory.join("stderr"))?);
        let (mut child, start) = (command.spawn()?, Instant::now());
        while start.elapsed() < self.timeout.unwrap_or(DEFAULT_TIMEOUT) {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            thread::sleep(
                (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
            );
        }
        child.kill()?;
        child.wait()
    }
}

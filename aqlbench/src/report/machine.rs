//! The host, described well enough to tell whether two results can be compared.

use std::{env, fmt, fs};

use serde::Serialize;

use crate::measure::{clock, pin};

#[derive(Debug, Serialize)]
pub(crate) struct Machine {
    pub(super) cpu: Option<String>,
    /// How many this process may run on.
    cpus: Option<usize>,
    architecture: &'static str,
    kernel: Option<String>,
    governor: Option<String>,
    clock_source: Option<String>,
    timer_ns: f64,
    /// `LD_PRELOAD`, which is how simulators and profilers get between a program and the driver.
    preload: Option<String>,
    debug_build: bool,
}

impl Machine {
    pub(crate) fn describe() -> Self {
        let read = |path| {
            fs::read_to_string(path)
                .ok()
                .map(|text| text.trim().to_owned())
        };
        let model = |info: String| {
            let line = info.lines().find(|line| line.starts_with("model name"))?;
            Some(line.split_once(':')?.1.trim().to_owned())
        };
        Self {
            cpu: read("/proc/cpuinfo").and_then(model),
            cpus: pin::allowed().ok().map(|cpus| cpus.len()),
            architecture: env::consts::ARCH,
            kernel: read("/proc/sys/kernel/osrelease"),
            governor: read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
            clock_source: read("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
            timer_ns: clock::cost_ns(),
            preload: env::var("LD_PRELOAD").ok().filter(|list| !list.is_empty()),
            debug_build: cfg!(debug_assertions),
        }
    }

    /// Reasons not to take times measured here at face value.
    pub(super) fn caveats(&self) -> impl Iterator<Item = &'static str> {
        let preload = "LD_PRELOAD is set; under a simulator these are not a GPU's times";
        let debug = "this is a debug build; use --release for figures worth quoting";
        self.preload
            .as_ref()
            .map(|_| preload)
            .into_iter()
            .chain(self.debug_build.then_some(debug))
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cpu.as_deref().unwrap_or(self.architecture))?;
        if let Some(cpus) = self.cpus {
            write!(f, ", {cpus} CPU{}", if cpus == 1 { "" } else { "s" })?;
        }
        if let Some(kernel) = &self.kernel {
            write!(f, ", Linux {kernel}")?;
        }
        write!(
            f,
            "; reading the clock takes {}",
            super::units::time(self.timer_ns)
        )
    }
}

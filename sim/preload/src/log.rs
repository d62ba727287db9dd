//! The run's configuration, and the log of what was found.

use std::fmt::Arguments;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use kfd_sim_protocol::{
    CONFIG_FILE, Config, DIRECTORY_VARIABLE, Finding, LOG_FILE, Record, Rule, Severity, Trace,
};

/// The directory shared with the launcher.
pub(crate) static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = std::env::var_os(DIRECTORY_VARIABLE);
    directory
        .expect("this library must be preloaded by kfd-sim")
        .into()
});

pub(crate) static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let json = fs::read(DIRECTORY.join(CONFIG_FILE)).expect("kfd-sim has gone");
    serde_json::from_slice(&json).expect("kfd-sim and its library are from different builds")
});

/// How often a rule has been broken.
pub(crate) static FINDINGS: AtomicU64 = AtomicU64::new(0);

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) i32);

impl Errno {
    pub(crate) fn last() -> Self {
        Self(
            std::io::Error::last_os_error()
                .raw_os_error()
                .unwrap_or(libc::EIO),
        )
    }
}

pub(crate) type Result<T = (), E = Errno> = std::result::Result<T, E>;

/// Names the rule for which the driver refuses a call, and gives its errno.
macro_rules! refusal {
    ($errno:ident, $rule:ident, $($detail:tt)+) => {{
        let severity = kfd_sim_protocol::Severity::Refused(libc::$errno);
        $crate::log::finding(kfd_sim_protocol::Rule::$rule, severity, format_args!($($detail)+));
        $crate::log::Errno(libc::$errno)
    }};
}

/// Refuses the call unless the condition holds.
macro_rules! require {
    ($condition:expr, $($refusal:tt)+) => {
        if !$condition {
            return Err(refusal!($($refusal)+));
        }
    };
}

/// Fails the run, for something that a real machine would get wrong in silence.
macro_rules! violation {
    ($rule:ident, $($detail:tt)+) => {
        $crate::log::finding(
            kfd_sim_protocol::Rule::$rule,
            kfd_sim_protocol::Severity::Violation,
            format_args!($($detail)+),
        )
    };
}

/// Fails the run unless the condition holds.
macro_rules! expect {
    ($condition:expr, $($violation:tt)+) => {
        if !$condition {
            violation!($($violation)+);
        }
    };
}

/// Fails the run and refuses the call.
macro_rules! unmodelled {
    ($($detail:tt)+) => {{
        violation!(Unmodelled, $($detail)+);
        return Err($crate::log::Errno(libc::EINVAL));
    }};
}

/// Logs a broken rule and names it on stderr. A mistake in a loop is logged only so often.
#[cold]
pub(crate) fn finding(rule: Rule, mut severity: Severity, detail: Arguments) {
    const MOST_REPEATS: u32 = 20;
    static SEEN: [[AtomicU32; 4]; 64] = [const { [const { AtomicU32::new(0) }; 4] }; 64];

    if severity == Severity::Violation && is_waived(rule) {
        severity = Severity::Waived;
    }
    FINDINGS.fetch_add(1, Relaxed);
    let kind = match severity {
        Severity::Refused(_) => 0,
        Severity::Fault => 1,
        Severity::Violation => 2,
        Severity::Waived => 3,
    };
    if SEEN[rule as usize][kind].fetch_add(1, Relaxed) >= MOST_REPEATS {
        return;
    }
    let finding = Finding {
        rule,
        severity,
        detail: detail.to_string(),
    };
    if severity != Severity::Waived {
        let line = format!("kfd-sim: {finding}\n");
        // SAFETY: the buffer is live. `eprintln!` takes a lock that a fork may have orphaned.
        unsafe { libc::write(2, line.as_ptr().cast(), line.len()) };
    }
    append(&Record::Finding(finding));
}

pub(crate) fn is_waived(rule: Rule) -> bool {
    CONFIG.waived.contains(&rule) || (rule == Rule::Publication && runs_rocr())
}

/// ROCr and HIP reserve slots on the write index itself, as HSA allows.
fn runs_rocr() -> bool {
    static LOADED: LazyLock<bool> = LazyLock::new(|| {
        let maps = std::fs::read_to_string("/proc/self/maps");
        maps.is_ok_and(|maps| maps.contains("/libhsa-runtime64.so"))
    });
    *LOADED
}

pub(crate) fn trace(step: impl FnOnce() -> Trace) {
    if CONFIG.trace {
        append(&Record::Trace(step()));
    }
}

/// Opens the log anew each time, so that the program never sees a descriptor of ours.
pub(crate) fn append(record: &Record) {
    let mut line = serde_json::to_vec(record).expect("records are plain data");
    line.push(b'\n');
    let log = OpenOptions::new()
        .append(true)
        .open(DIRECTORY.join(LOG_FILE));
    log.and_then(|mut log| log.write_all(&line))
        .expect("cannot write the simulator's log");
}

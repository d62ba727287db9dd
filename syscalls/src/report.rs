//! What was counted.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, Index};

/// One kind of system call. It displays as its name in the kernel, which is also `strace`'s.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Syscall(u16);

impl Syscall {
    /// How many numbers are told apart. The last stands for all that are higher.
    pub(crate) const KINDS: usize = 1024;

    pub(crate) fn new(number: usize) -> Self {
        Self(number.min(Self::KINDS - 1) as u16)
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    /// The name, unless the number is one that this crate does not know.
    pub fn name(self) -> Option<&'static str> {
        syscalls::Sysno::new(self.index()).map(|call| call.name())
    }
}

impl fmt::Display for Syscall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.pad(name),
            None if self.index() == Self::KINDS - 1 => f.pad("unknown"),
            None => write!(f, "syscall_{}", self.0),
        }
    }
}

impl fmt::Debug for Syscall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How often each system call was made. It displays as `ioctl 12, mmap 3`, or `none`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub(crate) BTreeMap<Syscall, u64>);

impl Counts {
    /// The number of calls of every kind.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// The number of calls to `name`, such as `"ioctl"`.
    pub fn get(&self, name: &str) -> u64 {
        let found = self.0.iter().find(|(call, _)| call.name() == Some(name));
        found.map_or(0, |(_, &count)| count)
    }

    /// Each call that was made, with its count, most frequent first.
    pub fn iter(&self) -> impl Iterator<Item = (Syscall, u64)> {
        let mut calls: Vec<_> = self.0.iter().map(|(&call, &count)| (call, count)).collect();
        calls.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        calls.into_iter()
    }
}

impl AddAssign<&Counts> for Counts {
    fn add_assign(&mut self, other: &Counts) {
        for (&call, count) in &other.0 {
            *self.0.entry(call).or_default() += count;
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls: Vec<_> = self.iter().map(|(call, n)| format!("{call} {n}")).collect();
        if calls.is_empty() {
            f.pad("none")
        } else {
            f.pad(&calls.join(", "))
        }
    }
}

/// The system calls between one [`Probe::phase`](crate::Probe::phase) and the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Phase {
    pub(crate) name: String,
    pub(crate) syscalls: Counts,
    pub(crate) elsewhere: Counts,
}

impl Phase {
    /// The name it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The calls of the threads that [`Threads`](crate::Threads) selects.
    pub fn syscalls(&self) -> &Counts {
        &self.syscalls
    }

    /// The calls of the other threads that were started inside the harness.
    pub fn elsewhere(&self) -> &Counts {
        &self.elsewhere
    }
}

/// The outcome of [`count`](crate::count). It displays as one line for each phase.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    phases: Vec<Phase>,
}

impl Report {
    /// The phases, in the order in which they first began.
    pub fn phases(&self) -> &[Phase] {
        &self.phases
    }

    /// The phase called `name`. Indexing does the same, and panics if there is none.
    pub fn phase(&self, name: &str) -> Option<&Phase> {
        self.phases.iter().find(|phase| phase.name == name)
    }

    /// The calls of the selected threads, over all phases.
    pub fn syscalls(&self) -> Counts {
        let mut all = Counts::default();
        self.phases.iter().for_each(|phase| all += &phase.syscalls);
        all
    }

    pub(crate) fn add(&mut self, new: Phase) {
        match self.phases.iter_mut().find(|phase| phase.name == new.name) {
            Some(phase) => {
                phase.syscalls += &new.syscalls;
                phase.elsewhere += &new.elsewhere;
            }
            None => self.phases.push(new),
        }
    }
}

impl Index<&str> for Report {
    type Output = Phase;

    #[track_caller]
    fn index(&self, name: &str) -> &Phase {
        self.phase(name)
            .unwrap_or_else(|| panic!("no phase `{name}` in:\n{self}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.phases
            .iter()
            .try_for_each(|phase| writeln!(f, "{}: {}", phase.name, phase.syscalls))
    }
}

//! Naming an agent.

use crate::Error;
use std::fmt;
use std::str::FromStr;

/// The kinds of agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AgentKind {
    /// An AMD GPU, through `/dev/kfd`.
    Amd,
    /// An NVIDIA GPU, through a resident kernel. Needs the cargo feature `cuda`.
    Cuda,
    /// Threads of the host.
    Cpu,
}

impl AgentKind {
    /// In order of preference.
    pub(crate) const ALL: [Self; 3] = [Self::Amd, Self::Cuda, Self::Cpu];

    /// `amd`, `cuda` or `cpu`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Amd => "amd",
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
        }
    }
}

impl fmt::Display for AgentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Which agent to open. As text: `cpu`, `amd`, `amd:1`, `cuda`, `cuda:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Selector {
    kind: AgentKind,
    ordinal: Option<u32>,
}

impl Selector {
    /// The agent at `ordinal` among the visible ones of its kind.
    pub const fn nth(kind: AgentKind, ordinal: u32) -> Self {
        Self {
            kind,
            ordinal: Some(ordinal),
        }
    }

    /// The kind of agent.
    pub const fn kind(self) -> AgentKind {
        self.kind
    }

    /// Which one; `None` for the best, which is a discrete GPU before an integrated one.
    pub const fn ordinal(self) -> Option<u32> {
        self.ordinal
    }
}

impl From<AgentKind> for Selector {
    fn from(kind: AgentKind) -> Self {
        Self {
            kind,
            ordinal: None,
        }
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        const USAGE: Error = Error::Invalid("an agent is `cpu`, `amd[:N]` or `cuda[:N]`");
        let (name, ordinal) = match text.split_once(':') {
            Some((name, ordinal)) => (name, Some(ordinal.parse().map_err(|_| USAGE)?)),
            None => (text, None),
        };
        let mut kinds = AgentKind::ALL.into_iter();
        let kind = kinds.find(|kind| name.eq_ignore_ascii_case(kind.name()));
        kind.map(|kind| Self { kind, ordinal }).ok_or(USAGE)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ordinal {
            Some(ordinal) => f.pad(&format!("{}:{ordinal}", self.kind)),
            None => self.kind.fmt(f),
        }
    }
}

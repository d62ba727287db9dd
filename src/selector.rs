//! An agent's name as text.

use crate::error::Error;
use crate::kinds::{AgentKind, Selector};
use std::fmt;
use std::str::FromStr;

impl fmt::Display for AgentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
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
        let kind = kind.ok_or(USAGE)?;
        Ok(ordinal.map_or(kind.into(), |ordinal| Self::nth(kind, ordinal)))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ordinal() {
            Some(ordinal) => f.pad(&format!("{}:{ordinal}", self.kind())),
            None => self.kind().fmt(f),
        }
    }
}

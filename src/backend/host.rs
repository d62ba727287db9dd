//! What the operating system says of the machine itself.

use crate::error::{Cause, Error, Result};
use crate::kinds::Budget;
use std::{fs, io};

/// How much memory the machine has.
pub(super) fn budget() -> Result<Budget> {
    const PATH: &str = "/proc/meminfo";
    let bytes = |name| {
        let kibibytes = proc_field(PATH, name).and_then(|text| {
            let number = text.trim_end_matches(" kB").parse::<u64>();
            number.map_err(io::Error::other)
        });
        let explain = |error| {
            Error::Setup(Cause::new(format!(
                "cannot read {name} from {PATH}: {error}"
            )))
        };
        kibibytes.map(|size| size << 10).map_err(explain)
    };
    Ok(Budget {
        free: bytes("MemAvailable")?,
        total: bytes("MemTotal")?,
    })
}

/// The first value called `name` in a file of `name: value` lines.
pub(super) fn proc_field(path: &str, name: &str) -> io::Result<String> {
    let text = fs::read_to_string(path)?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let field = fields.find(|(key, _)| key.trim() == name);
    Ok(field.ok_or(io::ErrorKind::NotFound)?.1.trim().to_owned())
}

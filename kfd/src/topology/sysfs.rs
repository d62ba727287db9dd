//! Reading the driver's sysfs files, in three syscalls each.

use crate::{Error, Result};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// An attribute is at most a page long, and one read returns all of it.
pub(crate) fn read(path: &Path) -> Result<String> {
    let mut page = [0; crate::sys::PAGE];
    let length = File::open(path).and_then(|mut file| {
        loop {
            match file.read(&mut page) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    });
    let length = length.map_err(|error| Error::io("read", path, &error))?;
    Ok(String::from_utf8_lossy(&page[..length]).into_owned())
}

/// The entries of `folder` whose names are numbers, in numerical order.
pub(crate) fn numbered(folder: &Path) -> Result<Vec<u32>> {
    let entries = fs::read_dir(folder).map_err(|error| Error::io("list", folder, &error))?;
    let mut numbers: Vec<u32> = entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// A `properties` file: a key and a decimal number on each line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Properties(pub(crate) String);

impl Properties {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        read(&folder.join("properties")).map(Self)
    }

    pub(crate) fn get(&self, key: &str) -> Option<u64> {
        let mut lines = self.0.lines().filter_map(|line| line.split_once(' '));
        lines.find(|(name, _)| *name == key)?.1.trim().parse().ok()
    }

    /// A 32-bit property; 0 if it is absent or does not fit.
    pub(crate) fn word(&self, key: &str) -> u32 {
        self.get(key)
            .map_or(0, |value| value.try_into().unwrap_or(0))
    }
}

//! The syntax of `--arg`.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bytemuck::Pod;
use half::{bf16, f16};

const FORMS: &str = "use in:PATH, out:PATH:BYTES, inout:PATH, null, \
                     or TYPE:VALUE with u8 to u64, i8 to i64, f16, bf16, f32 or f64";

/// One kernel argument, as the user gave it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Argument {
    In(PathBuf),
    Out(PathBuf, usize),
    InOut(PathBuf),
    Null,
    Value { bytes: Vec<u8>, text: String },
}

impl Argument {
    /// Only a path need not be UTF-8.
    pub(crate) fn parse(given: &OsStr) -> Result<Self, String> {
        let path = |path: &[u8]| match path {
            [] => Err("the path is empty".to_owned()),
            _ => Ok(PathBuf::from(OsStr::from_bytes(path))),
        };
        let mut parts = given.as_bytes().splitn(2, |&byte| byte == b':');
        let [kind, rest] = [(); 2].map(|()| parts.next().unwrap_or_default());
        let bytes = match (
            &*String::from_utf8_lossy(kind),
            &*String::from_utf8_lossy(rest),
        ) {
            ("null", "") => return Ok(Self::Null),
            ("in", _) => return path(rest).map(Self::In),
            ("inout", _) => return path(rest).map(Self::InOut),
            ("out", text) => {
                let (_, bytes) = text.rsplit_once(':').ok_or("use out:PATH:BYTES")?;
                return match bytes.parse() {
                    Ok(size @ 1..) => Ok(Self::Out(
                        path(&rest[..rest.len() - bytes.len() - 1])?,
                        size,
                    )),
                    _ => Err(format!("`{bytes}` is not a positive number of bytes")),
                };
            }
            ("u8", text) => integer::<u8>(text),
            ("u16", text) => integer::<u16>(text),
            ("u32", text) => integer::<u32>(text),
            ("u64", text) => integer::<u64>(text),
            ("i8", text) => integer::<i8>(text),
            ("i16", text) => integer::<i16>(text),
            ("i32", text) => integer::<i32>(text),
            ("i64", text) => integer::<i64>(text),
            ("f16", text) => real(text, f16::is_infinite, f16::to_le_bytes),
            ("bf16", text) => real(text, bf16::is_infinite, bf16::to_le_bytes),
            ("f32", text) => real(text, f32::is_infinite, f32::to_le_bytes),
            ("f64", text) => real(text, f64::is_infinite, f64::to_le_bytes),
            _ => Err(FORMS.into()),
        }?;
        let text = given.to_string_lossy().into();
        Ok(Self::Value { bytes, text })
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        match self {
            Self::In(path) => Some(path),
            _ => self.output(),
        }
    }

    /// The file that the kernel's result is to go to.
    pub(crate) fn output(&self) -> Option<&Path> {
        match self {
            Self::Out(path, _) | Self::InOut(path) => Some(path),
            _ => None,
        }
    }
}

impl Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::In(path) => write!(f, "in:{}", path.display()),
            Self::Out(path, bytes) => write!(f, "out:{}:{bytes}", path.display()),
            Self::InOut(path) => write!(f, "inout:{}", path.display()),
            Self::Null => f.write_str("null"),
            Self::Value { text, .. } => f.write_str(text),
        }
    }
}

fn integer<T: Pod + TryFrom<i128>>(text: &str) -> Result<Vec<u8>, String> {
    values(text, |text| {
        let wide = match text.strip_prefix("0x") {
            Some(digits) => i128::from_str_radix(digits, 16),
            None => text.parse(),
        };
        T::try_from(wide.map_err(|_| "not an integer")?).map_err(|_| "out of range")
    })
}

/// A number that is too large for its type is refused, though `inf` is taken.
fn real<T: Copy + FromStr<Err: Display>, B: Pod>(
    text: &str,
    is_infinite: fn(T) -> bool,
    bytes: fn(T) -> B,
) -> Result<Vec<u8>, String> {
    values(text, |text| match text.parse::<T>() {
        Ok(value) if is_infinite(value) && text.contains(|c: char| c.is_ascii_digit()) => {
            Err("out of range".to_owned())
        }
        Ok(value) => Ok(bytes(value)),
        Err(error) => Err(error.to_string()),
    })
}

/// Several values with commas between them make one argument: a vector or a structure.
fn values<T: Pod, E: Display>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<u8>, String> {
    let one = |text| parse(text).map_err(|cause| format!("`{text}`: {cause}"));
    let values = text.split(',').map(one).collect::<Result<Vec<T>, _>>()?;
    Ok(bytemuck::cast_slice(&values).to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_parses() {
        for (text, argument) in [
            ("in:a:b", Argument::In("a:b".into())),
            ("out:a:b:16", Argument::Out("a:b".into(), 16)),
            ("inout:a", Argument::InOut("a".into())),
            ("null", Argument::Null),
        ] {
            assert_eq!(Argument::parse(text.as_ref()), Ok(argument));
        }
        for (text, bytes) in [
            ("u16:0x0102", vec![2, 1]),
            ("i8:-1,2", vec![255, 2]),
            ("u64:18446744073709551615", vec![255; 8]),
            ("f32:1.5", vec![0, 0, 0xc0, 0x3f]),
            ("f16:1.5,-inf", vec![0, 0x3e, 0, 0xfc]),
            ("bf16:1.5", vec![0xc0, 0x3f]),
        ] {
            let value = Argument::Value {
                bytes,
                text: text.into(),
            };
            assert_eq!(Argument::parse(text.as_ref()), Ok(value));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("7", "TYPE:VALUE"),
            ("in:", "empty"),
            ("out:a", "out:PATH:BYTES"),
            ("out:a:0", "positive"),
            ("u8:256", "out of range"),
            ("u32:-1", "out of range"),
            ("u32:1.5", "not an integer"),
            ("f32:", "empty"),
            ("f16:70000", "out of range"),
            ("f32:1e99", "out of range"),
        ] {
            assert!(
                Argument::parse(text.as_ref()).unwrap_err().contains(cause),
                "{text}"
            );
        }
    }
}

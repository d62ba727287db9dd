//! Reading a target id, such as `gfx90a:sramecc+:xnack-`.

use std::str::FromStr;

use crate::error::Error;
use crate::processor::Processor;
use crate::target::Target;

impl FromStr for Target {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self, Error> {
        let unknown = || Error::UnknownTarget(id.to_owned());
        let mut parts = id.split(':');
        let processor = parts.next().and_then(Processor::from_name);
        let processor = processor.ok_or_else(unknown)?;
        let (mut xnack, mut sramecc) = (None, None);
        for part in parts {
            let mode = match part {
                "xnack+" | "xnack-" if processor.has_xnack() => &mut xnack,
                "sramecc+" | "sramecc-" if processor.has_sramecc() => &mut sramecc,
                _ => return Err(unknown()),
            };
            if mode.replace(part.ends_with('+')).is_some() {
                return Err(unknown());
            }
        }
        Ok(Self::new(processor, xnack, sramecc))
    }
}

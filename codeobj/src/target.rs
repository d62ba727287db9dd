//! What code is compiled for, what a GPU is, and whether the two match.

use std::fmt;

use crate::processor::Processor;

/// How code or a GPU stands to one of the two modes that change machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    /// The processor has no such mode.
    Unsupported,
    /// The code runs either way.
    Any,
    /// The mode is off, or must be.
    Off,
    /// The mode is on, or must be.
    On,
}

impl Feature {
    fn from_bits(bits: u32) -> Self {
        [Self::Unsupported, Self::Any, Self::Off, Self::On][bits as usize & 3]
    }

    fn new(supported: bool, on: Option<bool>) -> Self {
        match (supported, on) {
            (false, _) => Self::Unsupported,
            (true, None) => Self::Any,
            (true, Some(false)) => Self::Off,
            (true, Some(true)) => Self::On,
        }
    }

    fn is_fixed(self) -> bool {
        matches!(self, Self::Off | Self::On)
    }
}

/// A processor with its modes: LLVM's target id. It describes both code and GPUs.
///
/// ```
/// use aql_codeobj::Target;
///
/// let gpu = Target::from_kfd(90402, false, true).unwrap();
/// assert_eq!(gpu.to_string(), "gfx942:sramecc+:xnack-");
/// assert!("gfx9-4-generic".parse::<Target>()?.runs_on(gpu));
/// assert!(!"gfx942:xnack+".parse::<Target>()?.runs_on(gpu));
/// # Ok::<(), aql_codeobj::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    processor: Processor,
    xnack: Feature,
    sramecc: Feature,
}

impl Target {
    /// The GPU that the driver describes, or `None` if this crate does not know it.
    ///
    /// `gfx_target_version` is the topology property, `xnack` the process's mode and `sramecc` the
    /// device's. A mode that the processor lacks is ignored.
    pub fn from_kfd(gfx_target_version: u32, xnack: bool, sramecc: bool) -> Option<Self> {
        let version = gfx_target_version;
        let (major, minor, stepping) = (version / 10_000, version / 100 % 100, version % 100);
        if minor > 0xf || stepping > 0xf {
            return None;
        }
        let processor = Processor::from_name(&format!("gfx{major}{minor:x}{stepping:x}"))?;
        Some(Self::new(processor, Some(xnack), Some(sramecc)))
    }

    /// Decodes `e_flags` of a code object of version 4 or later.
    pub(crate) fn from_elf_flags(flags: u32) -> Self {
        Self {
            processor: Processor::from_machine(flags as u8),
            xnack: Feature::from_bits(flags >> 8),
            sramecc: Feature::from_bits(flags >> 10),
        }
    }

    pub(crate) fn new(processor: Processor, xnack: Option<bool>, sramecc: Option<bool>) -> Self {
        Self {
            processor,
            xnack: Feature::new(processor.has_xnack(), xnack),
            sramecc: Feature::new(processor.has_sramecc(), sramecc),
        }
    }

    /// The GPU model or family.
    pub fn processor(self) -> Processor {
        self.processor
    }

    /// Whether memory accesses are retried after a page fault.
    pub fn xnack(self) -> Feature {
        self.xnack
    }

    /// Whether on-chip memory has error correction.
    pub fn sramecc(self) -> Feature {
        self.sramecc
    }

    /// Whether code compiled for this target runs on `gpu`.
    pub fn runs_on(self, gpu: Self) -> bool {
        let accepts = |code: Feature, gpu| !code.is_fixed() || code == gpu;
        (self.processor == gpu.processor || Some(self.processor) == gpu.processor.generic())
            && accepts(self.xnack, gpu.xnack)
            && accepts(self.sramecc, gpu.sramecc)
    }

    /// Greater for code that is tailored more closely, and so likely to be faster.
    pub(crate) fn specificity(self) -> impl Ord {
        let modes = u8::from(self.xnack.is_fixed()) + u8::from(self.sramecc.is_fixed());
        (!self.processor.is_generic(), modes)
    }
}

/// The target id as LLVM writes it, such as `gfx90a:sramecc+:xnack-`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut id = self.processor.to_string();
        for (name, feature) in [(":sramecc", self.sramecc), (":xnack", self.xnack)] {
            if feature.is_fixed() {
                id.push_str(name);
                id.push(if feature == Feature::On { '+' } else { '-' });
            }
        }
        f.pad(&id)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! The processors that code is compiled for, by name, ELF number and driver version.

use std::fmt;

/// A GPU model such as gfx90a, or a family that shares code such as gfx11-generic.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Processor(u8);

struct Row {
    /// `EF_AMDGPU_MACH` in LLVM's `ELF.h`.
    machine: u8,
    name: &'static str,
    features: u8,
    /// The generic processor whose code also runs on this one.
    generic: Option<u8>,
}

const XNACK: u8 = 1;
const SRAMECC: u8 = 2;

const GFX9: u8 = 0x51;
const GFX9_4: u8 = 0x5f;
const GFX10_1: u8 = 0x52;
const GFX10_3: u8 = 0x53;
const GFX11: u8 = 0x54;
const GFX12: u8 = 0x59;

const fn row(machine: u8, name: &'static str, features: u8, generic: Option<u8>) -> Row {
    Row {
        machine,
        name,
        features,
        generic,
    }
}

static ROWS: &[Row] = &[
    row(0x20, "gfx600", 0, None),
    row(0x21, "gfx601", 0, None),
    row(0x3a, "gfx602", 0, None),
    row(0x22, "gfx700", 0, None),
    row(0x23, "gfx701", 0, None),
    row(0x24, "gfx702", 0, None),
    row(0x25, "gfx703", 0, None),
    row(0x26, "gfx704", 0, None),
    row(0x3b, "gfx705", 0, None),
    row(0x28, "gfx801", XNACK, None),
    row(0x29, "gfx802", 0, None),
    row(0x2a, "gfx803", 0, None),
    row(0x3c, "gfx805", 0, None),
    row(0x2b, "gfx810", XNACK, None),
    row(GFX9, "gfx9-generic", XNACK, None),
    row(0x2c, "gfx900", XNACK, Some(GFX9)),
    row(0x2d, "gfx902", XNACK, Some(GFX9)),
    row(0x2e, "gfx904", XNACK, Some(GFX9)),
    row(0x2f, "gfx906", XNACK | SRAMECC, Some(GFX9)),
    row(0x30, "gfx908", XNACK | SRAMECC, None),
    row(0x31, "gfx909", XNACK, Some(GFX9)),
    row(0x3f, "gfx90a", XNACK | SRAMECC, None),
    row(0x32, "gfx90c", XNACK, Some(GFX9)),
    row(GFX9_4, "gfx9-4-generic", XNACK | SRAMECC, None),
    row(0x40, "gfx940", XNACK | SRAMECC, None),
    row(0x4b, "gfx941", XNACK | SRAMECC, None),
    row(0x4c, "gfx942", XNACK | SRAMECC, Some(GFX9_4)),
    row(0x4f, "gfx950", XNACK | SRAMECC, Some(GFX9_4)),
    row(GFX10_1, "gfx10-1-generic", XNACK, None),
    row(0x33, "gfx1010", XNACK, Some(GFX10_1)),
    row(0x34, "gfx1011", XNACK, Some(GFX10_1)),
    row(0x35, "gfx1012", XNACK, Some(GFX10_1)),
    row(0x42, "gfx1013", XNACK, Some(GFX10_1)),
    row(GFX10_3, "gfx10-3-generic", 0, None),
    row(0x36, "gfx1030", 0, Some(GFX10_3)),
    row(0x37, "gfx1031", 0, Some(GFX10_3)),
    row(0x38, "gfx1032", 0, Some(GFX10_3)),
    row(0x39, "gfx1033", 0, Some(GFX10_3)),
    row(0x3e, "gfx1034", 0, Some(GFX10_3)),
    row(0x3d, "gfx1035", 0, Some(GFX10_3)),
    row(0x45, "gfx1036", 0, Some(GFX10_3)),
    row(GFX11, "gfx11-generic", 0, None),
    row(0x41, "gfx1100", 0, Some(GFX11)),
    row(0x46, "gfx1101", 0, Some(GFX11)),
    row(0x47, "gfx1102", 0, Some(GFX11)),
    row(0x44, "gfx1103", 0, Some(GFX11)),
    row(0x43, "gfx1150", 0, Some(GFX11)),
    row(0x4a, "gfx1151", 0, Some(GFX11)),
    row(0x55, "gfx1152", 0, Some(GFX11)),
    row(0x58, "gfx1153", 0, Some(GFX11)),
    row(GFX12, "gfx12-generic", 0, None),
    row(0x48, "gfx1200", 0, Some(GFX12)),
    row(0x4e, "gfx1201", 0, Some(GFX12)),
    row(0x49, "gfx1250", XNACK | SRAMECC, None),
    row(0x5a, "gfx1251", XNACK | SRAMECC, None),
];

impl Processor {
    /// Any number is accepted, so that a bundle stays readable when it also holds newer code.
    pub(crate) fn from_machine(machine: u8) -> Self {
        Self(machine)
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let row = ROWS.iter().find(|row| row.name == name)?;
        Some(Self(row.machine))
    }

    /// Whether this stands for a family of GPUs.
    pub fn is_generic(self) -> bool {
        ROWS.iter().any(|row| row.generic == Some(self.0))
    }

    /// The generic processor whose code also runs on this one, if there is one.
    pub fn generic(self) -> Option<Self> {
        self.row()?.generic.map(Self)
    }

    pub(crate) fn is_gfx9(self) -> bool {
        self.row().is_some_and(|row| row.name.starts_with("gfx9"))
    }

    pub(crate) fn has_xnack(self) -> bool {
        self.row().is_some_and(|row| row.features & XNACK != 0)
    }

    pub(crate) fn has_sramecc(self) -> bool {
        self.row().is_some_and(|row| row.features & SRAMECC != 0)
    }

    fn row(self) -> Option<&'static Row> {
        ROWS.iter().find(|row| row.machine == self.0)
    }
}

/// The name that clang's `-mcpu` takes.
impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row() {
            Some(row) => f.pad(row.name),
            None => f.pad(&format!("unknown-{:#04x}", self.0)),
        }
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! The GPUs that can be simulated.

use std::fmt;
use std::str::FromStr;

/// A GPU profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gpu {
    /// Instinct MI210.
    Gfx90a,
    /// Instinct MI300X, with eight dies.
    Gfx942,
    /// Instinct MI350X, with eight dies.
    Gfx950,
    /// Radeon RX 6900 XT.
    Gfx1030,
    /// Radeon RX 7900 XTX.
    Gfx1100,
    /// Radeon 8060S, which shares the CPU's memory.
    Gfx1151,
    /// Radeon RX 9070 XT.
    Gfx1201,
}

impl Gpu {
    /// Every profile.
    pub const ALL: [Self; 7] = [
        Self::Gfx90a,
        Self::Gfx942,
        Self::Gfx950,
        Self::Gfx1030,
        Self::Gfx1100,
        Self::Gfx1151,
        Self::Gfx1201,
    ];

    /// Whether it runs any kernel, and not only the empty one.
    pub fn executes(self) -> bool {
        matches!(self, Self::Gfx90a | Self::Gfx942 | Self::Gfx950)
    }

    /// Its topology properties, and the size of its memory bank.
    pub(crate) fn properties(self) -> Vec<(&'static str, u64)> {
        #[rustfmt::skip]
        let (target, device, units, dies, engines, lds, gib, sdma, xgmi, capability) = match self {
            Self::Gfx90a  => ( 90_010, 0x740f, 104, 1,  8,  64,  64, 2,  3, 0x2c77_a280),
            Self::Gfx942  => ( 90_402, 0x74a1, 304, 8, 32,  64, 192, 2, 14, 0xac77_a280),
            Self::Gfx950  => ( 90_500, 0x75a0, 256, 8, 32, 160, 288, 2, 14, 0xac77_a280),
            Self::Gfx1030 => (100_300, 0x73bf,  80, 1,  4,  64,  16, 4,  0, 0x2807_a280),
            Self::Gfx1100 => (110_000, 0x744c,  96, 1,  6,  64,  24, 2,  0, 0x2807_a280),
            Self::Gfx1151 => (110_501, 0x1586,  40, 1,  2,  64,  32, 1,  0, 0x2807_a280),
            Self::Gfx1201 => (120_001, 0x7550,  64, 1,  4,  64,  16, 2,  0, 0x2807_a280),
        };
        let by_family = |cdna, rdna| if self.executes() { cdna } else { rdna };
        let (simds, arrays) = (by_family(4, 2), by_family(1, 2));
        vec![
            ("simd_count", units * simds),
            ("max_waves_per_simd", by_family(8, 16)),
            ("lds_size_in_kb", lds),
            ("num_gws", 64),
            ("wave_front_size", by_family(64, 32)),
            ("array_count", engines * arrays),
            ("simd_arrays_per_engine", arrays),
            ("cu_per_simd_array", u64::div_ceil(units, engines * arrays)),
            ("simd_per_cu", simds),
            ("max_slots_scratch_cu", 32),
            ("gfx_target_version", target),
            ("vendor_id", 0x1002),
            ("device_id", device),
            ("num_sdma_engines", sdma),
            ("num_sdma_xgmi_engines", xgmi),
            ("num_sdma_queues_per_engine", by_family(8, 6)),
            ("num_cp_queues", by_family(24, 8)),
            ("max_engine_clk_fcompute", 2100),
            ("fw_version", by_family(150, 2140)),
            ("capability", capability),
            ("debug_prop", by_family(1511, 1495)),
            ("sdma_fw_version", 20),
            ("num_xcc", dies),
            ("size_in_bytes", gib << 30),
        ]
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Gpu {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || Self::ALL.map(|gpu| gpu.to_string()).join(", ");
        let found = Self::ALL.into_iter().find(|gpu| gpu.to_string() == name);
        found.ok_or_else(|| format!("no such profile; there are {}", known()))
    }
}

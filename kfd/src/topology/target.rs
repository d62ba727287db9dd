//! GPU instruction sets.

use std::fmt;

/// A GPU's instruction set, such as `gfx942`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target(u32);

impl Target {
    /// From sysfs's `gfx_target_version`: major × 10000 + minor × 100 + stepping.
    pub(crate) const fn new(version: u32) -> Self {
        Self(version)
    }

    /// Major, minor and stepping: (9, 0, 10) for `gfx90a`.
    pub const fn version(self) -> (u32, u32, u32) {
        (self.0 / 10000, self.0 / 100 % 100, self.0 % 100)
    }

    pub(crate) const fn major(self) -> u32 {
        self.version().0
    }

    /// Earlier GPUs have other doorbells and rings; later ones, other apertures and save areas.
    pub(crate) const fn is_supported(self) -> bool {
        matches!(
            self.version(),
            (9, 0, _) | (9, 4, 2) | (9, 5, 0) | (10, 1 | 3, _) | (11, 0 | 5, _) | (12, 0, _)
        )
    }

    /// Whether only GPUs built into a processor have this instruction set.
    pub(crate) const fn is_integrated(self) -> bool {
        matches!(
            self.version(),
            (9, 0, 2 | 9 | 12) | (10, 1, 3) | (10, 3, 3 | 5..) | (11, 0, 3) | (11, 5, _)
        )
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor, stepping) = self.version();
        f.pad(&format!("gfx{major}{minor:x}{stepping:x}"))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

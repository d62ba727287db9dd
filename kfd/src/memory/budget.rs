//! How much memory there is.

use super::AddressSpace;
use crate::topology::sysfs;
use crate::{Gpu, MemoryKind, Result};
use std::path::Path;

/// The memory of one kind, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// What could be allocated now: an estimate, since other processes draw on it too.
    pub free: u64,
    /// All there is.
    pub total: u64,
}

impl Gpu {
    /// How much memory of `kind` there is.
    ///
    /// Ioctl: `AVAILABLE_MEMORY`, for device memory.
    pub fn budget(&self, kind: MemoryKind) -> Result<Budget> {
        self.space.budget(kind)
    }
}

impl AddressSpace {
    pub(super) fn budget(&self, kind: MemoryKind) -> Result<Budget> {
        if kind == MemoryKind::Host {
            return self.host_budget();
        }
        let gpu_id = self.node.gpu_id();
        let request = crate::sys::AvailableMemory {
            gpu_id,
            ..Default::default()
        };
        let free = self.driver().call(request)?.available;
        // An integrated GPU may draw on more than the memory set aside for it.
        Ok(Budget {
            free,
            total: self.node.memory_size().max(free),
        })
    }

    /// The machine's memory, within the driver's limit on what GPUs may hold.
    fn host_budget(&self) -> Result<Budget> {
        let machine = sysfs::read("/proc/meminfo".as_ref())?;
        let bytes = |key| {
            let line = machine.lines().find_map(|line| line.strip_prefix(key));
            line.and_then(number).unwrap_or(0) * 1024
        };
        let render = self.node.render_node();
        let device = Path::new("/sys/class/drm").join(render.file_name().unwrap_or_default());
        let gtt = |name: &str| number(&sysfs::read(&device.join("device").join(name)).ok()?);
        let limit = gtt("mem_info_gtt_total").unwrap_or(u64::MAX);
        let left = limit.saturating_sub(gtt("mem_info_gtt_used").unwrap_or(0));
        Ok(Budget {
            free: bytes("MemAvailable:").min(left),
            total: bytes("MemTotal:").min(limit),
        })
    }
}

fn number(text: &str) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}

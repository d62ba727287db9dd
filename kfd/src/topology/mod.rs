//! Which GPUs there are, from sysfs alone.

mod copied;
pub(crate) mod missing;
mod node;
mod save_area;
mod scratch;
mod shape;
pub(crate) mod sysfs;
mod target;
mod visibility;

pub use node::Node;
pub use save_area::SaveArea;
pub(crate) use scratch::{Scratch, ScratchBudget};
pub use target::Target;

use crate::sys::HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED;
use crate::{Error, ErrorKind, Result};
use nix::errno::Errno;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use sysfs::Properties;
use visibility::Mask;

pub(crate) const SYSTEM_TOPOLOGY: &str = "/sys/devices/virtual/kfd/kfd/topology";

/// The usable GPUs of a machine, and why each of the others is not.
#[derive(Clone, Debug)]
pub struct Topology {
    gpus: Vec<Node>,
    skipped: Vec<Skipped>,
    /// Every GPU that the driver counts as this process's, usable or not.
    reachable: Vec<(u32, Properties)>,
}

/// A GPU node that cannot be used.
#[derive(Clone, Debug)]
pub struct Skipped {
    index: u32,
    reason: Error,
}

impl Skipped {
    /// The node's number in sysfs.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Why it cannot be used.
    pub fn reason(&self) -> &Error {
        &self.reason
    }
}

impl Topology {
    /// Reads the tree in `folder`, which holds `nodes/`. It may have been captured on another
    /// machine: no device is opened, and the environment is not consulted. A node whose files are
    /// missing or cut short is [skipped](Self::skipped).
    ///
    /// # Errors
    ///
    /// If `folder` has no `nodes/` that can be listed, or no node in that.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        copied::check_folder(folder)?;
        let mut topology = Self::walk(folder, copied::check_properties)?;
        for Skipped { reason, .. } in &mut topology.skipped {
            *reason = copied::explain(reason.clone());
        }
        Ok(topology)
    }

    /// This machine's GPUs, less those that a container or the environment hides.
    pub(crate) fn system() -> Result<Self> {
        let lookup = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        Ok(Self::walk(SYSTEM_TOPOLOGY.as_ref(), probe_render_node)?.visible(lookup))
    }

    fn walk(folder: &Path, probe: impl Fn(&Properties) -> Result<()>) -> Result<Self> {
        let nodes = folder.join("nodes");
        let (mut gpus, mut skipped, mut reachable) = (Vec::new(), Vec::new(), Vec::new());
        for index in sysfs::numbered(&nodes)? {
            let folder = nodes.join(index.to_string());
            let node = Properties::read(&folder).and_then(|properties| {
                if properties.get("simd_count") == Some(0) {
                    return Ok(None);
                }
                probe(&properties)?;
                reachable.push((index, properties.clone()));
                Node::read(index, &folder, properties).map(Some)
            });
            match node {
                Ok(node) => gpus.extend(node),
                Err(mut reason) => {
                    if reason.is(Errno::EPERM) {
                        reason = missing::not_passed_in(reason, "the device cgroup bars this GPU");
                    }
                    skipped.push(Skipped { index, reason });
                }
            }
        }
        Ok(Self {
            gpus,
            skipped,
            reachable,
        })
    }

    /// Applies `ROCR_VISIBLE_DEVICES`, then `HIP_VISIBLE_DEVICES` or else `CUDA_VISIBLE_DEVICES`,
    /// as ROCm does. `lookup` gives a variable's value.
    ///
    /// Each lists ordinals or UUIDs. The GPUs left are in the order listed.
    #[must_use]
    pub fn visible(mut self, lookup: impl Fn(&str) -> Option<String>) -> Self {
        let [runtime, language] = visibility::masks(lookup);
        if let Some(mask) = runtime {
            let all = self.reachable.iter();
            self.hide(&mask, all.map(|(at, gpu)| (*at, node::uuid(gpu))).unzip());
        }
        if let Some(mask) = language {
            let usable = self.gpus.iter();
            self.hide(&mask, usable.map(|gpu| (gpu.index(), gpu.uuid())).unzip());
        }
        self
    }

    fn hide(&mut self, mask: &Mask, (indices, uuids): (Vec<u32>, Vec<Option<String>>)) {
        let chosen = mask.select(&uuids);
        let rank = |gpu: &Node| chosen.iter().position(|&at| indices[at] == gpu.index());
        let cause = format!("{mask} leaves this GPU out");
        let cure = format!("unset it, or list ordinals below {}", indices.len());
        let reason = Error::new(ErrorKind::Hidden, "discovery", cause).try_this(cure);
        let hidden = self.gpus.extract_if(.., |gpu| rank(gpu).is_none());
        self.skipped.extend(hidden.map(|gpu| Skipped {
            index: gpu.index(),
            reason: reason.clone(),
        }));
        self.gpus.sort_by_key(rank);
    }

    /// The GPUs that can be used.
    pub fn gpus(&self) -> &[Node] {
        &self.gpus
    }

    /// The other GPUs.
    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }

    /// The first discrete GPU, or else the first. With none, the error says why.
    pub fn best(&self) -> Result<&Node> {
        let best = self.gpus.iter().min_by_key(|gpu| gpu.is_integrated());
        best.ok_or_else(|| {
            // The GPU that came closest to being usable has the cure worth trying.
            let reasons = self.skipped.iter().map(Skipped::reason);
            let closest = reasons.max_by_key(|reason| match reason.kind() {
                ErrorKind::Hidden => 2,
                ErrorKind::DeviceMissing => 0,
                _ => 1,
            });
            closest.cloned().unwrap_or_else(|| {
                missing::empty_topology(Error::new(ErrorKind::NoGpu, "discovery", "no GPU"))
            })
        })
    }

    /// Whether every GPU's firmware can take part in reporting queue errors through the driver.
    pub(crate) fn supports_exceptions(&self) -> bool {
        (self.reachable.iter())
            .all(|(_, gpu)| gpu.word("capability") & HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED != 0)
    }

    /// The id, target and render node of this machine's other GPUs, usable or not, that the driver
    /// counts as the process's.
    pub(crate) fn others(&self, except: &Node) -> impl Iterator<Item = (u32, Target, PathBuf)> {
        let others = (self.reachable.iter()).filter(|(at, _)| *at != except.index());
        others.filter_map(|(at, gpu)| {
            let folder = Path::new(SYSTEM_TOPOLOGY).join(format!("nodes/{at}"));
            let target = Target::new(gpu.word("gfx_target_version"));
            Some((node::gpu_id(&folder).ok()??, target, node::render_node(gpu)))
        })
    }
}

/// A container lists every node but has only some of their device files. `O_PATH` finds out without
/// entering the driver, which would wake a sleeping GPU.
fn probe_render_node(gpu: &Properties) -> Result<()> {
    let path = &node::render_node(gpu);
    match (File::options().read(true).custom_flags(nix::libc::O_PATH)).open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(missing::not_passed_in(
            Error::io("open", path, &error),
            "this GPU's render node is absent",
        )),
        Err(error) if error.raw_os_error() == Some(Errno::EPERM as i32) => {
            Err(Error::io("open", path, &error))
        }
        // Any other trouble is reported if the GPU is opened.
        _ => Ok(()),
    }
}

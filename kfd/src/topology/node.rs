//! One GPU, as sysfs describes it.

use super::save_area::{self, SaveArea};
use super::scratch::Scratch;
use super::shape::Shape;
use super::sysfs::{self, Properties};
use super::target::Target;
use crate::sys::*;
use crate::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};

/// A GPU, or one compute partition of a GPU, that this crate can drive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    index: u32,
    gpu_id: u32,

    properties: Properties,
    bank: Properties,
    pub(crate) shape: Shape,
}

impl Node {
    pub(super) fn read(index: u32, folder: &Path, properties: Properties) -> Result<Self> {
        let refuse = |kind, cause: &str| Error::new(kind, "discovery", cause).at(folder);
        let target = match properties.word("gfx_target_version") {
            0 => {
                let cause = "the kernel does not name the GPU's instruction set";
                return Err(refuse(ErrorKind::OldKernel, cause).try_this("use Linux 6.1 or later"));
            }
            version => Target::new(version),
        };
        let doorbell = (properties.word("capability") & HSA_CAP_DOORBELL_TYPE_TOTALBITS_MASK)
            >> HSA_CAP_DOORBELL_TYPE_TOTALBITS_SHIFT;
        if !target.is_supported() || doorbell != HSA_CAP_DOORBELL_TYPE_2_0 {
            let cause = format!("{target} with doorbell type {doorbell} is not supported");
            return Err(refuse(ErrorKind::UnsupportedGpu, &cause)
                .try_this("use a GPU from gfx900 (Vega) to gfx1201 (RDNA 4)"));
        }
        let malformed = |what| refuse(ErrorKind::UnsupportedGpu, what);
        let shape = Shape::new(target, &properties)
            .ok_or_else(|| malformed("its compute unit figures are absent or out of range"))?;
        Ok(Self {
            index,
            gpu_id: gpu_id(folder)?.ok_or_else(|| malformed("its gpu_id file has no id"))?,
            bank: Properties::read(&folder.join("mem_banks/0")).unwrap_or_default(),
            properties,
            shape,
        })
    }

    /// The node's number in sysfs, where CPUs count too.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The number by which ioctls name this GPU.
    pub fn gpu_id(&self) -> u32 {
        self.gpu_id
    }

    /// The instruction set. `HSA_OVERRIDE_GFX_VERSION` has no effect on it.
    pub fn target(&self) -> Target {
        self.shape.target
    }

    /// Compute units, over all XCCs.
    pub fn compute_units(&self) -> u32 {
        self.shape.compute_units * self.shape.xccs
    }

    /// The number of compute dies, over which every dispatch is spread.
    pub fn xccs(&self) -> u32 {
        self.shape.xccs
    }

    /// The most group memory (LDS) that a workgroup can have, in bytes.
    pub fn max_group_size(&self) -> u32 {
        self.shape.group_memory
    }

    /// The most waves that a compute unit holds at once.
    pub fn waves_per_compute_unit(&self) -> u32 {
        self.shape.waves_per_unit
    }

    /// The size of a compute unit's vector registers, in bytes.
    pub fn vector_register_bytes(&self) -> u32 {
        save_area::vector_register_bytes(&self.shape)
    }

    /// Shader engines, over all XCCs. Each has its own share of a queue's scratch.
    pub fn shader_engines(&self) -> u32 {
        self.shape.engines * self.shape.xccs
    }

    /// The most private memory (scratch) that a work-item can have, in bytes. In waves of 32
    /// work-items it can have twice that.
    pub fn max_private_size(&self) -> u32 {
        Scratch::max_private_size(&self.shape)
    }

    /// How many compute queues, of all processes, the GPU runs without time-slicing them.
    pub fn hardware_queues(&self) -> u32 {
        self.properties.word("num_cp_queues")
    }

    /// The size of the GPU's own memory, in bytes.
    pub fn memory_size(&self) -> u64 {
        self.bank.get("size_in_bytes").unwrap_or(0)
    }

    /// Whether the CPU can address all of that memory.
    pub fn has_large_bar(&self) -> bool {
        self.bank.word("heap_type") == HSA_MEM_HEAP_TYPE_FB_PUBLIC
    }

    /// Whether the GPU is built into the processor.
    pub fn is_integrated(&self) -> bool {
        self.target().is_integrated() || self.properties.word("cpu_cores_count") > 0
    }

    /// Whether SRAM ECC is on, which a code object's `sramecc` feature must match.
    pub fn has_sram_ecc(&self) -> bool {
        self.has(HSA_CAP_SRAM_EDCSUPPORTED)
    }

    /// The name that `rocminfo` prints and `ROCR_VISIBLE_DEVICES` takes, if the GPU has one.
    pub fn uuid(&self) -> Option<String> {
        uuid(&self.properties)
    }

    /// The DRM device file through which the GPU's memory is mapped.
    pub fn render_node(&self) -> PathBuf {
        render_node(&self.properties)
    }

    /// The sizes of the area into which each compute queue's waves are saved when preempted.
    pub fn save_area(&self) -> SaveArea {
        SaveArea::new(&self.shape, self.published_save_area())
    }

    /// A known risk of this GPU on this kernel, worth showing to the user.
    pub fn warning(&self) -> Option<&'static str> {
        self.undersized_save_area().map(|_| {
            "this kernel may give gfx1151 too small a save area, so that preempted kernels \
             crash; use one that publishes cwsr_size in sysfs"
        })
    }

    /// Any line of the node's `properties` file, such as `device_id` or `fw_version`.
    pub fn property(&self, key: &str) -> Option<u64> {
        self.properties.get(key)
    }

    /// The size on which some kernels insist, though it is too small.
    pub(crate) fn undersized_save_area(&self) -> Option<SaveArea> {
        (self.target().version() == (11, 5, 1) && self.published_save_area().is_none())
            .then(|| SaveArea::with_small_register_file(&self.shape))
    }

    fn published_save_area(&self) -> Option<(u32, u32)> {
        let [context, stack] = ["cwsr_size", "ctl_stack_size"].map(|key| self.properties.word(key));
        ((1..1 << 28).contains(&context) && stack != 0).then_some((context, stack))
    }

    pub(crate) fn has(&self, capability: u32) -> bool {
        self.properties.word("capability") & capability != 0
    }
}

pub(super) fn gpu_id(folder: &Path) -> Result<Option<u32>> {
    let id = sysfs::read(&folder.join("gpu_id"))?.trim().parse().ok();
    Ok(id.filter(|&id| id != 0))
}

pub(super) fn uuid(properties: &Properties) -> Option<String> {
    let id = properties.get("unique_id").filter(|&id| id != 0)?;
    Some(format!("GPU-{id:016x}"))
}

pub(super) fn render_node(properties: &Properties) -> PathBuf {
    format!("/dev/dri/renderD{}", properties.word("drm_render_minor")).into()
}

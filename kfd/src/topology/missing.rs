//! Why a GPU is not there.

use super::sysfs;
use crate::{Error, ErrorKind};
use std::fs;
use std::path::Path;

pub(crate) const PCI_DEVICES: &str = "/sys/bus/pci/devices";

/// The driver runs, but its topology has no GPU.
pub(crate) fn empty_topology(error: Error) -> Error {
    no_gpu_listed(error, PCI_DEVICES.as_ref())
}

pub(crate) fn no_gpu_listed(error: Error, pci: &Path) -> Error {
    if !has_amd_gpu(pci) {
        return no_gpu(error);
    }
    let cause = "an AMD GPU is fitted, but the driver did not take it for compute";
    (error.because(ErrorKind::UnsupportedGpu, cause))
        .try_this("`dmesg | grep -i kfd` says why; a new GPU needs a new kernel and firmware")
}

pub(crate) fn no_gpu(error: Error) -> Error {
    (error.because(ErrorKind::NoGpu, "this machine has no AMD GPU"))
        .try_this("in a virtual machine, pass the GPU through; WSL has no /dev/kfd")
}

pub(crate) fn not_passed_in(error: Error, cause: &str) -> Error {
    (error.because(ErrorKind::DeviceMissing, cause))
        .try_this("start the container with `--device /dev/kfd --device /dev/dri`")
}

/// Whether the bus has an AMD display controller or processing accelerator.
pub(crate) fn has_amd_gpu(pci: &Path) -> bool {
    let starts = |file: &Path, prefixes: &[&str]| {
        sysfs::read(file).is_ok_and(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
    };
    let mut devices = fs::read_dir(pci).into_iter().flatten().flatten();
    devices.any(|device| {
        starts(&device.path().join("vendor"), &["0x1002"])
            && starts(&device.path().join("class"), &["0x03", "0x12"])
    })
}

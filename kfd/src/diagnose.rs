//! Why a device file would not open.

use crate::topology::{SYSTEM_TOPOLOGY, sysfs};
use crate::{Error, ErrorKind, Result, Topology};
use nix::errno::Errno;
use nix::unistd::{Gid, Group};
use std::fs::{self, File};
use std::path::Path;

const PCI_DEVICES: &str = "/sys/bus/pci/devices";

/// Opens `/dev/kfd` or a render node. The standard library repeats an interrupted open.
pub(crate) fn open_device(path: &Path) -> Result<File> {
    let opened = File::options().read(true).write(true).open(path);
    opened.map_err(|error| {
        let error = Error::io("open", path, &error);
        explain(error, path, SYSTEM_TOPOLOGY.as_ref(), PCI_DEVICES.as_ref())
    })
}

fn explain(error: Error, path: &Path, topology: &Path, pci: &Path) -> Error {
    match error.os_error() {
        Some(Errno::EACCES) => wrong_group(error, path),
        Some(Errno::EPERM) => not_passed_in(error, "the device cgroup bars it"),
        Some(Errno::ENOENT | Errno::ENODEV | Errno::ENXIO) => match Topology::read(topology) {
            Ok(found) if found.gpus().len() + found.skipped().len() > 0 => not_passed_in(
                error,
                "the driver lists a GPU, but its device file is absent",
            ),
            Ok(_) => no_gpu_listed(error, pci),
            Err(_) if has_amd_gpu(pci) => {
                let cause = "an AMD GPU is fitted, but the amdgpu driver is not loaded";
                error.because(ErrorKind::DriverNotLoaded, cause).try_this(
                    "run `sudo modprobe amdgpu` on the host, and check for `nomodeset` on the \
                     kernel command line or a blacklist in /etc/modprobe.d",
                )
            }
            Err(_) => no_gpu(error),
        },
        _ => error,
    }
}

/// The driver runs, but its topology has no GPU.
pub(crate) fn empty_topology(error: Error) -> Error {
    no_gpu_listed(error, PCI_DEVICES.as_ref())
}

fn no_gpu_listed(error: Error, pci: &Path) -> Error {
    if !has_amd_gpu(pci) {
        return no_gpu(error);
    }
    let cause = "an AMD GPU is fitted, but the driver did not take it for compute";
    (error.because(ErrorKind::UnsupportedGpu, cause))
        .try_this("`dmesg | grep -i kfd` says why; a new GPU needs a new kernel and firmware")
}

fn no_gpu(error: Error) -> Error {
    (error.because(ErrorKind::NoGpu, "this machine has no AMD GPU"))
        .try_this("in a virtual machine, pass the GPU through; WSL has no /dev/kfd")
}

pub(crate) fn not_passed_in(error: Error, cause: &str) -> Error {
    (error.because(ErrorKind::DeviceMissing, cause))
        .try_this("start the container with `--device /dev/kfd --device /dev/dri`")
}

/// Names the group by number too: a container's `render` is often not the host's.
fn wrong_group(error: Error, path: &Path) -> Error {
    let group = nix::sys::stat::stat(path).ok().map(|status| status.st_gid);
    let kind = ErrorKind::PermissionDenied { group };
    let Some(id) = group else {
        return (error.because(kind, "this user may not use the device"))
            .try_this("join the group that owns it, usually `render`, and log in again");
    };
    let name = Group::from_gid(Gid::from_raw(id)).ok().flatten();
    let name = name.map_or_else(|| id.to_string(), |group| group.name);
    let cause = format!("it belongs to group id {id}, and this process may not use it");
    error.because(kind, cause).try_this(format!(
        "run `sudo usermod -aG {name} $USER` and log in again, or start the container with \
         `--group-add {id}`"
    ))
}

/// Whether the bus has an AMD display controller or processing accelerator.
fn has_amd_gpu(pci: &Path) -> bool {
    let starts = |file: &Path, prefixes: &[&str]| {
        sysfs::read(file).is_ok_and(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
    };
    let mut devices = fs::read_dir(pci).into_iter().flatten().flatten();
    devices.any(|device| {
        starts(&device.path().join("vendor"), &["0x1002"])
            && starts(&device.path().join("class"), &["0x03", "0x12"])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::MetadataExt;

    const RADEON: &[(&str, &str)] = &[("pci/0/vendor", "0x1002"), ("pci/0/class", "0x030000")];
    const CPU_NODE: (&str, &str) = ("kfd/nodes/0/properties", "simd_count 0");

    fn diagnose(errno: Errno, files: &[(&str, &str)]) -> Error {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for (name, text) in files {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        }
        explain(
            Error::os("open", errno),
            root,
            &root.join("kfd"),
            &root.join("pci"),
        )
    }

    #[test]
    fn an_absent_device_file_has_four_causes() {
        let audio = [("pci/0/vendor", "0x1002"), ("pci/0/class", "0x040300")];
        let gpu_node = [("kfd/nodes/1/properties", "simd_count 4")];
        for (files, kind) in [
            (&audio[..], ErrorKind::NoGpu),
            (&[CPU_NODE], ErrorKind::NoGpu),
            (RADEON, ErrorKind::DriverNotLoaded),
            (&[RADEON, &[CPU_NODE]].concat(), ErrorKind::UnsupportedGpu),
            (&gpu_node, ErrorKind::DeviceMissing),
        ] {
            assert_eq!(diagnose(Errno::ENOENT, files).kind(), kind, "{files:?}");
        }
    }

    #[test]
    fn only_a_permission_error_gets_advice_on_groups() {
        let id = tempfile::tempfile().unwrap().metadata().unwrap().gid();
        let denied = diagnose(Errno::EACCES, &[]);
        assert_eq!(
            denied.kind(),
            ErrorKind::PermissionDenied { group: Some(id) }
        );
        assert!(denied.to_string().contains(&format!("--group-add {id}")));

        let other = diagnose(Errno::EINVAL, &[]).to_string();
        assert!(
            other.contains("dmesg") && !other.contains("group"),
            "{other}"
        );
    }
}

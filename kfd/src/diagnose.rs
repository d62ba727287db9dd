//! Why a device file would not open.

use crate::topology::SYSTEM_TOPOLOGY;
use crate::topology::missing::{PCI_DEVICES, has_amd_gpu, no_gpu, no_gpu_listed, not_passed_in};
use crate::{Error, ErrorKind, Result, Topology};
use nix::errno::Errno;
use nix::unistd::{Gid, Group};
use std::fs::File;
use std::path::Path;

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
        Some(Errno::EACCES) => {
            let status = nix::sys::stat::stat(path).ok();
            access_denied(error, status.map(|it| (it.st_gid, it.st_mode)))
        }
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

/// `file` is the device file's group id and mode, if they could be read.
fn access_denied(error: Error, file: Option<(u32, u32)>) -> Error {
    const ROOT: u32 = 0;
    /// How a user namespace shows a group that it has no number for.
    const UNMAPPED: u32 = 65534;
    const GROUP_MAY_USE: u32 = 0o060;

    let group = file.map(|(id, _)| id);
    let kind = ErrorKind::PermissionDenied { group };
    let Some((id, mode)) = file else {
        return (error.because(kind, "this user may not use the device"))
            .try_this("check that it belongs to the group `render`, join that, and log in again");
    };
    let cure = if id == UNMAPPED {
        "join `render` on the host, and start the container with `--group-add keep-groups`".into()
    } else if id == ROOT || mode & GROUP_MAY_USE != GROUP_MAY_USE {
        "on the host, give it to the group `render` with mode 0660, by a udev rule or with \
         `sudo chgrp` and `sudo chmod`, and then join `render`"
            .into()
    } else {
        // The number is given too, since a container's `render` is often not the host's.
        let name = Group::from_gid(Gid::from_raw(id)).ok().flatten();
        let name = name.map_or_else(|| id.to_string(), |group| group.name);
        format!(
            "run `sudo usermod -aG {name} $USER` and log in again, or start the container with \
             `--group-add {id}`"
        )
    };
    let cause = format!("it belongs to group id {id}, and this process may not use it");
    error.because(kind, cause).try_this(cure)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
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
    fn joining_the_files_group_is_advised_only_where_it_is_safe_and_helps() {
        let cure = |file| {
            let error = access_denied(Error::os("open", Errno::EACCES), Some(file));
            error.cure().unwrap().to_owned()
        };
        assert!(cure((109, 0o660)).contains("--group-add 109"));
        assert!(cure((65534, 0o660)).contains("keep-groups"));
        for file in [(0, 0o660), (0, 0o600), (109, 0o640)] {
            let cure = cure(file);
            assert!(cure.contains("udev"), "{cure}");
            assert!(!cure.contains("usermod") && !cure.contains("--group-add"));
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

        let other = diagnose(Errno::EINVAL, &[]).to_string();
        assert!(
            other.contains("dmesg") && !other.contains("group"),
            "{other}"
        );
    }
}

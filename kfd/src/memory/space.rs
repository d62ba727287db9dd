//! The process's address space on one GPU.

use crate::diagnose::open_device;
use crate::sys::*;
use crate::topology::missing::not_passed_in;
use crate::{Error, ErrorKind, Fault, Kfd, Node, Result};
use aql_packets::DeviceAddress;
use nix::errno::Errno;
use nix::libc::S_IFMT;
use nix::sys::stat::fstat;
use std::fmt;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::OnceLock;

pub(crate) struct AddressSpace {
    pub(crate) kfd: &'static Kfd,
    pub(crate) node: &'static Node,
    pub(crate) apertures: Apertures,
    /// The driver knows this very open file, and maps memory for the CPU through no other.
    pub(super) render: File,
    fault: OnceLock<Fault>,
}

impl AddressSpace {
    /// Once this has succeeded for a GPU, it never can again in the same process.
    pub(crate) fn acquire(kfd: &'static Kfd, node: &'static Node) -> Result<Self> {
        let apertures = apertures(kfd, node)?;
        let render = match acquire_vm(&kfd.driver, node.gpu_id(), &node.render_node()) {
            Err(error) if error.is(Errno::EBUSY) && kfd.rocr().is_some() => {
                owning_file(&kfd.driver, node).ok_or(error)?
            }
            acquired => acquired?,
        };
        let fault = OnceLock::new();
        Ok(Self {
            kfd,
            node,
            apertures,
            render,
            fault,
        })
    }

    pub(crate) fn driver(&self) -> &'static Driver {
        &self.kfd.driver
    }

    #[inline]
    pub(crate) fn fault(&self) -> Option<Fault> {
        if self.kfd.driver.epoch.is_inherited() {
            return Some(Fault::Forked);
        }
        self.fault.get().copied()
    }

    pub(crate) fn check(&self, operation: &'static str) -> Result<()> {
        (self.fault()).map_or(Ok(()), |fault| Err(Error::fault(operation, fault)))
    }

    /// The first fault is the cause; later ones follow from it.
    pub(crate) fn kill(&self, fault: Fault) {
        let _ = self.fault.set(fault);
    }
}

/// Opens a GPU's render node, and makes that file's address space the process's.
pub(crate) fn acquire_vm(driver: &Driver, gpu_id: u32, render_node: &Path) -> Result<File> {
    let render = open_device(render_node)?;
    let drm_fd = render.as_raw_fd() as u32;
    driver.call(AcquireVm { drm_fd, gpu_id })?;
    Ok(render)
}

/// The open file whose address space is the process's already. `ACQUIRE_VM` accepts that one again,
/// and refuses any other.
fn owning_file(driver: &Driver, node: &Node) -> Option<File> {
    let device = |file: BorrowedFd<'_>| {
        let status = fstat(file).ok()?;
        Some((status.st_mode & S_IFMT, status.st_rdev))
    };
    let render = device(open_device(&node.render_node()).ok()?.as_fd())?;
    let entries = fs::read_dir("/proc/self/fd").ok()?;
    let mut numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    numbers.find_map(|number| {
        // SAFETY: it is only looked at and duplicated, which at worst fails if it has been closed.
        let file = unsafe { BorrowedFd::borrow_raw(number) };
        let acquire = |file: BorrowedFd<'_>| {
            let (drm_fd, gpu_id) = (file.as_raw_fd() as u32, node.gpu_id());
            driver.call(AcquireVm { drm_fd, gpu_id }).ok()
        };
        (device(file)? == render).then(|| acquire(file))??;
        file.try_clone_to_owned().ok().map(File::from)
    })
}

fn apertures(kfd: &Kfd, node: &Node) -> Result<Apertures> {
    // The driver takes any count up to the number of nodes, and fills in those of this process.
    let listed = kfd.topology().gpus().len() + kfd.topology().skipped().len();
    let mut all = vec![Apertures::default(); listed];
    let mut request = GetApertures {
        kfd_process_device_apertures_ptr: DeviceAddress::from_ptr(all.as_mut_ptr()).get(),
        num_of_nodes: listed as u32,
        pad: 0,
    };
    // SAFETY: the driver writes at most `num_of_nodes` entries, during the call.
    unsafe { kfd.driver.call_raw(&mut request) }?;
    let found = all.into_iter().find(|entry| entry.gpu_id == node.gpu_id());
    found.ok_or_else(|| {
        let error = Error::new(ErrorKind::DeviceMissing, GetApertures::NAME, "").at(KFD_PATH);
        not_passed_in(error, "the driver does not let this process use the GPU")
    })
}

impl fmt::Debug for AddressSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at node {}", self.node.target(), self.node.index())
    }
}

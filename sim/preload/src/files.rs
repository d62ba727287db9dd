//! Which paths and descriptors are simulated.
//!
//! The table of descriptors takes no lock: every `close` in the program consults it.

use std::ffi::{CStr, CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};

use kfd_sim_protocol::{ROOT, TOPOLOGY};

use crate::log::{CONFIG, DIRECTORY};

/// These, and everything under them, are served from the run's directory.
const SIMULATED: [&str; 10] = [
    "/proc/modules",
    "/dev/kfd",
    "/dev/dri",
    "/dev/dma_heap",
    "/sys/devices/virtual/kfd",
    "/sys/bus/pci/devices",
    "/sys/dev/char",
    "/sys/class/kfd",
    "/sys/class/drm",
    "/sys/module/amdgpu",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Kfd,
    /// The render node of the GPU at this place in the configuration.
    Render(u8),
    Heap,
    DmaBuf,
    /// A topology file of a GPU that the device cgroup denies: it opens, and cannot be read.
    Denied,
}

/// An open file description, shared by duplicated descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct File {
    pub(crate) kind: Kind,
    pub(crate) id: u32,
    /// How many forks deep the process that opened it was.
    depth: u16,
}

static TABLE: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; 1 << 16];
static TABLE_USED: AtomicUsize = AtomicUsize::new(0);
static NEXT_ID: AtomicU32 = AtomicU32::new(1);
static DEPTH: AtomicU16 = AtomicU16::new(0);

impl File {
    pub(crate) fn new(kind: Kind) -> Self {
        Self {
            kind,
            id: NEXT_ID.fetch_add(1, SeqCst),
            depth: DEPTH.load(SeqCst),
        }
    }

    pub(crate) fn of(fd: c_int) -> Option<Self> {
        let bits = TABLE.get(fd as usize)?.load(SeqCst);
        let kind = match bits as u16 {
            0 => return None,
            1 => Kind::Kfd,
            2 => Kind::Heap,
            3 => Kind::DmaBuf,
            4 => Kind::Denied,
            render => Kind::Render(render as u8),
        };
        Some(Self {
            kind,
            id: (bits >> 32) as u32,
            depth: (bits >> 16) as u16,
        })
    }

    fn bits(self) -> u64 {
        let kind = match self.kind {
            Kind::Kfd => 1,
            Kind::Heap => 2,
            Kind::DmaBuf => 3,
            Kind::Denied => 4,
            Kind::Render(gpu) => 0x100 | u64::from(gpu),
        };
        u64::from(self.id) << 32 | u64::from(self.depth) << 16 | kind
    }

    pub(crate) fn inherited(self) -> bool {
        self.depth != DEPTH.load(SeqCst)
    }
}

/// Records what `fd` now refers to.
pub(crate) fn assign(fd: c_int, file: Option<File>) {
    if let Some(entry) = TABLE.get(fd as usize) {
        entry.store(file.map_or(0, File::bits), SeqCst);
        TABLE_USED.fetch_max(fd as usize + 1, SeqCst);
    }
}

/// The file behind each simulated descriptor.
pub(crate) fn open() -> impl Iterator<Item = File> {
    (0..TABLE_USED.load(SeqCst) as c_int).filter_map(File::of)
}

pub(crate) fn forked() {
    DEPTH.fetch_add(1, SeqCst);
}

fn within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// `path` as text, if it is simulated.
pub(crate) fn simulated(path: &CStr) -> Option<&str> {
    let path = path.to_str().ok()?;
    SIMULATED
        .iter()
        .any(|folder| within(path, folder))
        .then_some(path)
}

/// Where a simulated path really is.
pub(crate) fn relocate(path: &str) -> CString {
    let real = DIRECTORY.join(ROOT).join(&path[1..]);
    CString::new(real.as_os_str().as_bytes()).expect("neither part holds a NUL")
}

/// What opening a simulated path gives, unless it is a plain file.
pub(crate) fn kind(path: &str) -> Option<Kind> {
    if path == "/dev/kfd" {
        return Some(Kind::Kfd);
    }
    if path.starts_with("/dev/dma_heap/") {
        return Some(Kind::Heap);
    }
    if let Some(minor) = path.strip_prefix("/dev/dri/renderD") {
        let gpu = CONFIG
            .gpus
            .iter()
            .position(|gpu| minor.parse() == Ok(gpu.render_minor))?;
        return Some(Kind::Render(gpu as u8));
    }
    let node = path
        .strip_prefix(TOPOLOGY)
        .or(path.strip_prefix("/sys/class/kfd/kfd/topology"))?;
    let (index, file) = node.strip_prefix("/nodes/")?.split_once('/')?;
    let hidden = CONFIG
        .gpus
        .iter()
        .any(|gpu| gpu.hidden && index.parse() == Ok(gpu.index));
    let attribute = ["gpu_id", "name", "properties"]
        .iter()
        .any(|name| file.ends_with(name));
    (hidden && attribute).then_some(Kind::Denied)
}

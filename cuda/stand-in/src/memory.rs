//! The memory that the GPU can reach.

use crate::status::{Result, Status};
use memmap2::{MmapMut, MmapRaw};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub(crate) const DEVICE_BYTES: usize = 4 << 30;
const HOST_BYTES: usize = 16 << 30;
/// All that the driver promises.
const ALIGNMENT: usize = 512;
/// How much of a new allocation is filled with rubbish. More would take too long.
const RUBBISH_BYTES: usize = 1 << 20;

static REGIONS: Mutex<BTreeMap<u64, Arc<Region>>> = Mutex::new(BTreeMap::new());
/// Device addresses mean nothing to the host, and none is given out twice.
static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(0x7_0000_0000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Device,
    Pinned,
    Registered,
}

pub(crate) struct Region {
    pub(crate) kind: Kind,
    pub(crate) address: u64,
    pub(crate) bytes: usize,
    /// Where the host has these bytes.
    host: usize,
    live: AtomicBool,
    _backing: Option<MmapRaw>,
}

impl Region {
    /// The host's pointer to a range, if all of it is in this region and that is not freed.
    pub(crate) fn pointer(&self, address: u64, bytes: usize) -> Option<*mut u8> {
        let offset = address.checked_sub(self.address)? as usize;
        (offset.checked_add(bytes)? <= self.bytes && self.live.load(Ordering::Relaxed))
            .then(|| ptr::with_exposed_provenance_mut(self.host + offset))
    }
}

/// The bytes of one kind that are allocated or registered.
pub(crate) fn held(kind: Kind) -> usize {
    let regions = REGIONS.lock().unwrap();
    let of_kind = regions.values().filter(|region| region.kind == kind);
    of_kind.map(|region| region.bytes).sum()
}

pub(crate) fn allocate(kind: Kind, bytes: usize) -> Result<u64> {
    Status::INVALID_VALUE.unless(bytes > 0)?;
    let on_device = kind == Kind::Device;
    let limit = if on_device { DEVICE_BYTES } else { HOST_BYTES };
    Status::OUT_OF_MEMORY.unless(bytes <= limit.saturating_sub(held(kind)))?;
    let mut backing = MmapMut::map_anon(ALIGNMENT + bytes).map_err(|_| Status::OUT_OF_MEMORY)?;
    backing[ALIGNMENT..][..bytes.min(RUBBISH_BYTES)].fill(0xCD);
    let backing = MmapRaw::from(backing);
    let host = backing.as_mut_ptr().expose_provenance() + ALIGNMENT;
    let span = (bytes + 1).next_multiple_of(ALIGNMENT) as u64;
    let address = match on_device {
        true => NEXT_ADDRESS.fetch_add(span, Ordering::Relaxed),
        false => host as u64,
    };
    let region = Region {
        kind,
        address,
        bytes,
        host,
        live: true.into(),
        _backing: Some(backing),
    };
    REGIONS.lock().unwrap().insert(address, region.into());
    Ok(address)
}

pub(crate) fn register(address: u64, bytes: usize) -> Result {
    Status::INVALID_VALUE.unless(address != 0 && bytes > 0)?;
    let mut regions = REGIONS.lock().unwrap();
    let last = regions.range(..address + bytes as u64).next_back();
    let is_clear = last.is_none_or(|(start, region)| start + region.bytes as u64 <= address);
    Status::ALREADY_REGISTERED.unless(is_clear)?;
    let region = Region {
        kind: Kind::Registered,
        address,
        bytes,
        host: address as usize,
        live: true.into(),
        _backing: None,
    };
    regions.insert(address, region.into());
    Ok(())
}

/// Frees or unregisters the region of this kind that starts at `address`.
pub(crate) fn release(kind: Kind, address: u64) -> Result {
    let mut regions = REGIONS.lock().unwrap();
    let region = regions.get(&address).filter(|region| region.kind == kind);
    (region.ok_or(Status::INVALID_VALUE)?.live).store(false, Ordering::Relaxed);
    regions.remove(&address);
    Ok(())
}

/// The region that holds all of a range.
pub(crate) fn find(address: u64, bytes: usize) -> Option<Arc<Region>> {
    let regions = REGIONS.lock().unwrap();
    let (_, region) = regions.range(..=address).next_back()?;
    region.pointer(address, bytes).map(|_| region.clone())
}

/// Calls `access` with the host's pointer to a range, which stays mapped meanwhile.
pub(crate) fn with<T>(address: u64, bytes: usize, access: impl FnOnce(*mut u8) -> T) -> Result<T> {
    let region = find(address, bytes).ok_or(Status::ILLEGAL_ADDRESS)?;
    let pointer = region.pointer(address, bytes);
    pointer.map(access).ok_or(Status::ILLEGAL_ADDRESS)
}

pub(crate) fn write(address: u64, bytes: &[u8]) -> Result {
    // SAFETY: the range is mapped, and the client keeps others away from it during a copy.
    with(address, bytes.len(), |to| unsafe {
        to.copy_from(bytes.as_ptr(), bytes.len())
    })
}

//! What an agent reports works, and what it does not report is refused with the same reason.

use super::pattern;
use crate::rig::open;
use aql::{Agent, Buffer, Error, Feature, MemoryKind, Result, Support, Trace};
use memmap2::MmapMut;
use std::fs::{File, OpenOptions};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const LEN: usize = 4096;

#[test]
fn every_answer_is_true() {
    check_every_answer(&open(), None);
}

/// Tries every feature. `peer` is another agent of the same kind, where the machine has one.
pub(super) fn check_every_answer(agent: &Agent, peer: Option<&Agent>) {
    for &feature in Feature::ALL {
        match (agent.support(feature), exercise(agent, peer, feature)) {
            (Support::Yes, Ok(())) => {}
            (Support::No(reason), Err(error @ Error::Unsupported { .. })) => {
                assert!(reason.contains(' '), "{feature}: `{reason}` is no reason");
                assert_eq!(
                    error.to_string(),
                    format!("{feature} is not available: {reason}")
                );
            }
            (said, found) => panic!("{agent} says {said:?} to {feature}, and using it: {found:?}"),
        }
    }
}

fn exercise(agent: &Agent, peer: Option<&Agent>, feature: Feature) -> Result<()> {
    match feature {
        Feature::HostImport => round_trip(agent, &mut agent.import(vec![0; LEN])?),
        Feature::DmaBufImport => {
            let dma_buf = match agent.support(feature) {
                Support::Yes => from_heap("system", LEN)
                    .map_or_else(|| agent.buffer::<u8>(LEN)?.export_dma_buf(), Ok)?,
                Support::No(_) => File::open("/dev/null").unwrap().into(),
            };
            round_trip(agent, &mut agent.import_dma_buf(dma_buf)?)
        }
        Feature::DmaBufExport => {
            let mut dma_buf = File::from(agent.buffer::<u8>(LEN)?.export_dma_buf()?);
            let size = std::io::Seek::seek(&mut dma_buf, std::io::SeekFrom::End(0));
            assert!(size.unwrap() >= LEN as u64);
            Ok(())
        }
        Feature::VisibleDeviceMemory => {
            round_trip(agent, &mut agent.buffer_in(MemoryKind::VisibleDevice, LEN)?)
        }
        Feature::ContiguousMemory => round_trip(
            agent,
            &mut agent.buffer_in(MemoryKind::ContiguousDevice, LEN)?,
        ),
        Feature::CopyEngine => round_trip(agent, &mut agent.buffer(LEN)?),
        Feature::Prefetch => {
            // Pages of its own: a driver may not take back what it has once been asked to move.
            let mut movable = agent.import_movable(MmapMut::map_anon(LEN).unwrap())?;
            movable.prefetch(..)?;
            round_trip(agent, &mut movable)
        }
        Feature::PeerAccess => {
            let owner = peer.cloned().map_or_else(|| second_agent(agent), Ok)?;
            let mut theirs = owner.host_buffer(LEN)?;
            theirs.share_with(agent)?;
            round_trip(agent, &mut theirs)
        }
        Feature::Timestamps => {
            let mut queue = agent.queue_builder().profiling(true).build()?;
            let empty = agent.load(&aql_kernels::program())?.kernel("empty")?;
            let mut trace = Trace::new();
            // SAFETY: the kernel touches nothing.
            trace.collect(unsafe { queue.launch(&empty, aql::Grid::SINGLE, ()) }?)?;
            assert_eq!(trace.spans().len(), 1);
            Ok(())
        }
        _ => panic!("nothing exercises {feature}"),
    }
}

/// Another device of the same kind, or else the same device opened again.
fn second_agent(agent: &Agent) -> Result<Agent> {
    let mut others = Agent::list().into_iter();
    let other = others.find(|other| other.kind() == agent.kind() && *other != agent.selector());
    Agent::open(other.unwrap_or(agent.selector()))
}

/// The device reads what the host wrote to `buffer`, and the host reads what the device wrote.
pub(super) fn round_trip<M>(agent: &Agent, buffer: &mut Buffer<u8, M>) -> Result<()> {
    let (mut copies, mut seen) = (agent.copy_queue()?, agent.host_buffer(buffer.len())?);
    let bytes = pattern(buffer.len());
    buffer.write(0, &bytes)?;
    copies.copy(&mut seen, &*buffer)?;
    copies.fill(&mut *buffer, 0xA5)?;
    assert!(*seen.view()? == *bytes);
    assert!(buffer.to_vec()? == vec![0xA5; bytes.len()]);
    Ok(())
}

/// A new dma-buf from one of Linux's DMA heaps, if this machine lets us use it.
pub(super) fn from_heap(heap: &str, len: usize) -> Option<OwnedFd> {
    const DMA_HEAP_IOCTL_ALLOC: u64 = 0xC018_4800;
    let heap = OpenOptions::new()
        .read(true)
        .open(format!("/dev/dma_heap/{heap}"))
        .ok()?;
    // `dma_heap_allocation_data`: the length; the descriptor and its flags; the heap's flags.
    let mut request = [len as u64, (libc::O_RDWR as u64) << 32, 0];
    // SAFETY: the request has the ioctl's layout, and on success holds a descriptor that is ours.
    unsafe {
        let status = libc::ioctl(
            heap.as_raw_fd(),
            DMA_HEAP_IOCTL_ALLOC as _,
            &raw mut request,
        );
        (status == 0).then(|| OwnedFd::from_raw_fd(request[1] as i32))
    }
}

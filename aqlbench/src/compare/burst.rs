//! The cost of submitting, measured the same way through every runtime.
//!
//! A kernel holds the queue while a burst of vector adds goes into the empty ring behind it. So the
//! time is the host's alone, doorbells included, and none of it is spent on a full ring. Then the
//! kernel is released. Each dispatch writes a sum of its own, and every sum is checked.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use anyhow::{Result, ensure};
use aql::packets::{DeviceAddress, KernelDispatch, Packet};

use super::contender::timed;

pub(super) const BURST: usize = 1000;
/// Slots in every runtime's ring, where that can be chosen.
pub(super) const SLOTS: u32 = 2048;
/// The holding kernel gives up after this many polls, in case a runtime waits for it.
pub(super) const POLLS: u32 = 1 << 26;

/// One runtime's way to dispatch.
pub(super) trait DispatchPath {
    fn operands(&self) -> &Operands;

    /// Launches `spin_until` on the release flag.
    fn hold(&mut self) -> Result<()>;

    /// Launches `vector_add` for each of the first `count` sums. Only this is timed.
    fn submit(&mut self, count: usize) -> Result<()>;

    /// Waits until everything has finished and the host can see its writes.
    fn drain(&mut self) -> Result<()>;
}

/// How long `path` takes to submit `count` dispatches.
pub(super) fn burst(path: &mut dyn DispatchPath, count: usize) -> Result<Duration> {
    path.operands().reset();
    path.hold()?;
    let elapsed = timed(|| path.submit(count));
    path.operands().release_flag.store(1, Release);
    path.drain()?;
    path.operands().check(count)?;
    elapsed
}

/// All that the kernels read and write, in memory that host and device share. It starts zeroed.
#[repr(C)]
pub(super) struct Operands {
    /// Blocks for `vector_add`, and a last one for `spin_until`.
    arguments: [[AtomicU64; 8]; BURST + 1],
    release_flag: AtomicU32,
    addends: [AtomicU32; 2],
    sums: [AtomicU32; BURST],
}

impl Operands {
    pub(super) const RELEASE_FLAG: u64 = offset_of!(Self, release_flag) as u64;
    /// Where the sums start, counted in `f32`s.
    pub(super) const SUMS: usize = offset_of!(Self, sums) / 4;
    pub(super) const ADDEND: f32 = 1.5;

    /// The arguments of dispatch `index`, for operands that the device sees at `base`.
    pub(super) fn add_arguments(base: u64, index: usize) -> [u64; 4] {
        let [a, sums] =
            [offset_of!(Self, addends), offset_of!(Self, sums)].map(|at| base + at as u64);
        [a, a + 4, sums + 4 * index as u64, 1]
    }

    /// Writes the argument blocks, and gives the packets that use them.
    pub(super) fn packets(
        &self,
        base: u64,
        add: KernelDispatch,
        spin_until: KernelDispatch,
    ) -> Packets {
        let packet = |index: usize, kernel: KernelDispatch, values: &[u64]| {
            self.arguments[index]
                .iter()
                .zip(values)
                .for_each(|(word, &value)| word.store(value, Relaxed));
            Packet::from(KernelDispatch {
                kernarg: DeviceAddress::new(base + 64 * index as u64),
                ..kernel
            })
        };
        Packets {
            hold: packet(
                BURST,
                spin_until,
                &[base + Self::RELEASE_FLAG, POLLS.into()],
            ),
            adds: (0..BURST)
                .map(|index| packet(index, add, &Self::add_arguments(base, index)))
                .collect(),
        }
    }

    fn reset(&self) {
        self.addends
            .iter()
            .for_each(|addend| addend.store(Self::ADDEND.to_bits(), Relaxed));
        self.release_flag.store(0, Release);
    }

    /// Checks the first `count` sums, and clears them.
    pub(super) fn check(&self, count: usize) -> Result<()> {
        let is_right =
            |sum: &&AtomicU32| f32::from_bits(sum.swap(0, Relaxed)) == 2.0 * Self::ADDEND;
        let ran = self.sums[..count].iter().filter(is_right).count();
        ensure!(
            ran == count,
            "{ran} of {count} dispatches gave the right sum"
        );
        Ok(())
    }
}

/// A burst as raw packets, made beforehand for us and for ROCr alike.
pub(super) struct Packets {
    pub(super) hold: Packet,
    pub(super) adds: Vec<Packet>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs this many of the dispatches that it is given.
    struct Lossy(Box<Operands>, usize);

    impl DispatchPath for Lossy {
        fn operands(&self) -> &Operands {
            &self.0
        }

        fn hold(&mut self) -> Result<()> {
            Ok(())
        }

        fn submit(&mut self, _: usize) -> Result<()> {
            self.0.sums[..self.1]
                .iter()
                .for_each(|sum| sum.store(3f32.to_bits(), Relaxed));
            Ok(())
        }

        fn drain(&mut self) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_lost_dispatch_fails_even_after_a_good_burst() {
        // SAFETY: the operands are integers.
        let mut lossy = Lossy(Box::new(unsafe { std::mem::zeroed() }), BURST);
        burst(&mut lossy, BURST).unwrap();
        lossy.1 -= 1;
        let error = burst(&mut lossy, BURST).unwrap_err();
        assert_eq!(
            error.to_string(),
            "999 of 1000 dispatches gave the right sum"
        );
    }
}

//! The model agent's memory. What is stored in it is kept in cells that loom checks.

use crate::backend;
use crate::error::Result;
use aql_packets::DeviceAddress;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr::NonNull;
use std::rc::Rc;

/// What a freed buffer holds.
pub(super) const FREED: u64 = u64::MAX;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is reached by pointer")] [u8; 64]);

/// All the memory of one run of a model. No address is used twice in a run.
#[derive(Default)]
struct Heap {
    blocks: Vec<Vec<Line>>,
    shadows: HashMap<DeviceAddress, Rc<crate::Memory>>,
}

thread_local! {
    /// A model's threads share one of these.
    static HEAP: RefCell<Heap> = RefCell::default();
}

/// Frees the memory of the last run.
pub(super) fn reset() {
    HEAP.take();
}

/// The cell that stands for the buffer or the argument block at `address`.
pub(crate) fn shadow(address: DeviceAddress) -> Rc<crate::Memory> {
    HEAP.with_borrow(|heap| heap.shadows[&address].clone())
}

/// Signals, argument blocks, or a buffer of one `u64`.
pub(super) struct Allocation(DeviceAddress);

impl Allocation {
    pub(super) fn new(bytes: usize) -> Self {
        const ARGUMENT_BLOCK: usize = 512;
        let mut lines = vec![Line([0; 64]); bytes.div_ceil(size_of::<Line>())];
        let address = DeviceAddress::from_ptr(lines.as_mut_ptr());
        let starts = (0..bytes as u64).step_by(ARGUMENT_BLOCK);
        let shadows = starts.map(|offset| (address.offset(offset), Rc::default()));
        HEAP.with_borrow_mut(|heap| {
            heap.blocks.push(lines);
            heap.shadows.extend(shadows);
        });
        Self(address)
    }
}

// SAFETY: the bytes are zeroed, and stay where they are until the run is over.
unsafe impl backend::Memory for Allocation {
    fn address(&self) -> DeviceAddress {
        self.0
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.as_ptr())
    }

    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        to.copy_from_slice(&shadow(from).read().to_le_bytes());
        Ok(())
    }

    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        shadow(to).write(bytemuck::pod_read_unaligned(from));
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            shadow(self.0).write(FREED);
        }
    }
}

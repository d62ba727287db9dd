//! What a packet asks for, once it has been checked.

use crate::driver::Handle;
use crate::error::Fault;
use crate::graph::{self, Graphs};
use crate::hand_over::AFTER_EVENT;
use crate::kernel::{Kernel, Ragged};
use crate::memory::Heap;
use crate::program::Loader;
use crate::shape::{LARGEST_GRID, is_ragged};
use crate::transfer::{COPY, FILL};
use aql_packets::{Barrier, Decoded, DeviceAddress, KernelDispatch, Packet, SignalBlock};
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

/// The most work-items along each axis of a workgroup.
const LARGEST_WORKGROUP: [u32; 3] = [1024, 1024, 64];

pub(crate) const NOT_LOADED: &str = "its kernel object is not that of a loaded kernel";

#[derive(Debug)]
pub(crate) enum Work {
    Kernel(Kernel, KernelDispatch),
    /// With the address of its three arguments.
    Copy(DeviceAddress),
    Fill(DeviceAddress),
    Graph(Arc<graph::Shared>, KernelDispatch),
    /// One step of a graph's timed run.
    Timed(Arc<graph::Shared>, KernelDispatch),
    Barrier(Dependencies),
    /// Later work follows this event in another stream.
    After(Handle),
}

impl Work {
    /// Checks `packet`, for a GPU whose workgroups can have `group_size` bytes of group memory.
    pub(crate) fn of(
        packet: Packet,
        loader: &Loader,
        graphs: &Graphs,
        heap: &Heap,
        group_size: u32,
    ) -> Result<Self, Fault> {
        let dispatch = match packet.decode() {
            Decoded::KernelDispatch(dispatch) => dispatch,
            Decoded::BarrierAnd(barrier) => {
                return Dependencies::of(&barrier, true, heap).map(Self::Barrier);
            }
            Decoded::BarrierOr(barrier) => {
                return Dependencies::of(&barrier, false, heap).map(Self::Barrier);
            }
            _ => {
                return Err(Fault::Packet(
                    "only kernel dispatch, barrier-AND and barrier-OR packets run on an NVIDIA GPU",
                ));
            }
        };
        let arguments = dispatch.kernarg;
        let graph = || graphs.find(&dispatch).ok_or(Fault::Packet(NOT_LOADED));
        let (work, has_arguments) = match dispatch.kernel_object {
            COPY => (Self::Copy(arguments), true),
            FILL => (Self::Fill(arguments), true),
            graph::RUN => (Self::Graph(graph()?, dispatch), false),
            graph::TIMED => (Self::Timed(graph()?, dispatch), false),
            AFTER_EVENT => (Self::After(Handle(arguments.get() as usize)), false),
            object => {
                let kernel = loader.find(object).ok_or(Fault::Packet(NOT_LOADED))?;
                check_shape(&kernel, &dispatch, group_size).map_err(Fault::Packet)?;
                let has_arguments = kernel.argument_size() > 0;
                (Self::Kernel(kernel, dispatch), has_arguments)
            }
        };
        if has_arguments && (arguments.is_null() || !arguments.get().is_multiple_of(16)) {
            return Err(Fault::Packet(
                "its arguments are missing or not aligned to 16 bytes",
            ));
        }
        Ok(work)
    }
}

fn check_shape(
    kernel: &Kernel,
    dispatch: &KernelDispatch,
    group_size: u32,
) -> Result<(), &'static str> {
    let sizes = dispatch.workgroup.map(u32::from);
    let fits = |axis: usize| {
        (1..=LARGEST_WORKGROUP[axis]).contains(&sizes[axis])
            && (1..=LARGEST_GRID[axis]).contains(&dispatch.grid[axis].div_ceil(sizes[axis]))
            // The index of every work-item, those beyond the grid too, must fit in 32 bits.
            && u64::from(dispatch.grid[axis]).next_multiple_of(sizes[axis].into()) <= 1 << 32
    };
    if !(0..3).all(fits) || sizes.iter().product::<u32>() > kernel.max_workgroup_size() {
        Err("its grid or workgroup is empty or too large")
    } else if dispatch.group_size > group_size {
        Err("it asks for too much group memory")
    } else if is_ragged(dispatch) && kernel.ragged() == Ragged::Refused {
        Err("its kernel needs whole workgroups, and its grid leaves the last one partial")
    } else {
        Ok(())
    }
}

/// The value of a signal that a packet names. Whoever submits the packet keeps it mapped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signal(NonNull<AtomicI64>);

impl Signal {
    /// The signal at `address`, unless that is null.
    pub(crate) fn at(address: DeviceAddress, heap: &Heap) -> Result<Option<Self>, Fault> {
        if address.is_null() {
            return Ok(None);
        }
        let value = address.offset(offset_of!(SignalBlock, value) as u64);
        let value = heap
            .host_pointer(value, size_of::<i64>())
            .map(NonNull::cast)
            .filter(|value| value.is_aligned());
        let value = value.ok_or(Fault::Packet(
            "it names a signal that is not in this device's host memory",
        ))?;
        Ok(Some(Self(value)))
    }

    /// Writes the times at which its packet started and ended.
    pub(crate) fn set_times(self, times: [u64; 2]) {
        const _: () = assert!(offset_of!(SignalBlock, end) == offset_of!(SignalBlock, start) + 8);
        let to_start = offset_of!(SignalBlock, start) - offset_of!(SignalBlock, value);
        // SAFETY: the value is part of a whole signal, whose times are not read before it is completed.
        unsafe { self.0.byte_add(to_start).cast().write_volatile(times) };
    }

    /// Where the host sees the whole signal.
    pub(crate) fn address(self) -> usize {
        self.0.addr().get() - offset_of!(SignalBlock, value)
    }

    fn is_zero(self) -> bool {
        // SAFETY: it is aligned, and mapped until its packet has completed.
        unsafe { self.0.as_ref() }.load(Ordering::Acquire) == 0
    }

    pub(crate) fn complete(self) {
        // SAFETY: as above; this is the last access.
        unsafe { self.0.as_ref() }.fetch_sub(1, Ordering::Release);
    }
}

/// The signals that a barrier packet waits for.
#[derive(Debug)]
pub(crate) struct Dependencies {
    signals: [Option<Signal>; Barrier::DEPENDENCIES],
    needs_all: bool,
}

impl Dependencies {
    fn of(barrier: &Barrier, needs_all: bool, heap: &Heap) -> Result<Self, Fault> {
        let mut signals = [None; Barrier::DEPENDENCIES];
        for (signal, &address) in signals.iter_mut().zip(&barrier.dependencies) {
            *signal = Signal::at(address, heap)?;
        }
        Ok(Self { signals, needs_all })
    }

    pub(crate) fn are_met(&self) -> bool {
        let mut signals = self.signals.into_iter().flatten();
        match self.needs_all {
            true => signals.all(Signal::is_zero),
            false => signals.any(Signal::is_zero),
        }
    }
}

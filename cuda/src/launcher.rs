//! The packet processor of a default queue: a host thread that hands each packet to the driver.
//!
//! Everything goes to one stream, in order, with an event behind it. An event that keeps no time
//! costs the GPU nothing, so each packet completes as soon as it has finished, whatever follows it.
//!
//! Barrier packets are waited for here and never in the stream, where a wait would hold one of the
//! GPU's few connections to the host.

use crate::context::Current;
use crate::driver::{Handle, LaunchAttribute, LaunchConfig, finished, output};
use crate::error::{Error, Fault};
use crate::kernel::Kernel;
use crate::ptx::prologue::GridParameter;
use crate::serve::{Place, Served};
use crate::transfer;
use crate::work::{Signal, Work, is_ragged};
use aql_packets::{DeviceAddress, KernelDispatch, SignalBlock};
use aql_queue::Consumer;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr;
use std::time::Instant;

const CU_EVENT_DISABLE_TIMING: u32 = 2;
const CU_LAUNCH_ATTRIBUTE_COOPERATIVE: u32 = 2;
const CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: u32 = 4;
const CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

/// Well below the depth at which the driver makes a launch wait, when nothing could be completed.
const MOST_IN_FLIGHT: usize = 256;
/// How many packets are started between looks at those that may have finished.
const BURST: usize = 16;
/// The driver has 8 connections to the GPU. A stream with work behind a running kernel holds one,
/// and with all held, every other stream waits. So only this many queues run ahead at a time; the
/// rest start each packet when the last has finished. That leaves two for other code.
const CONNECTIONS: usize = 6;

/// Runs the queue until it is stopped or faults, and then until the GPU has finished its work.
pub(crate) fn serve(queue: &Served, driver: &Current<'_>, ring: Consumer<'_>) -> Result<(), Fault> {
    let mut launcher = Launcher {
        queue,
        driver,
        ring,
        in_flight: VecDeque::new(),
        spare_events: Vec::new(),
        connection: None,
        progress_at: Instant::now(),
        looked_at: Instant::now(),
        staged: Vec::new(),
        pointers: Vec::new(),
    };
    let served = launcher.take_packets();
    while !launcher.in_flight.is_empty() {
        queue.wait_for(|| Ok(launcher.complete_finished()?.then_some(())))?;
    }
    served
}

struct Launcher<'q> {
    queue: &'q Served,
    driver: &'q Current<'q>,
    ring: Consumer<'q>,
    in_flight: VecDeque<Started>,
    spare_events: Vec<Handle>,
    connection: Option<Place>,
    /// When a packet last started or finished, and when the driver was last asked.
    progress_at: Instant,
    looked_at: Instant,
    /// Arguments that were not in host memory.
    staged: Vec<u8>,
    /// To each argument of a launch.
    pointers: Vec<*mut c_void>,
}

/// A packet that is on the stream.
struct Started {
    event: Handle,
    signal: Option<Signal>,
    may_print: bool,
}

impl Launcher<'_> {
    fn take_packets(&mut self) -> Result<(), Fault> {
        let queue = self.queue;
        while !queue.is_stopping() {
            queue.wait_for(|| {
                let mut started = 0;
                while started < BURST && self.start_next()? {
                    started += 1;
                }
                let completed = self.complete_finished()?;
                Ok((started > 0 || completed || queue.is_stopping()).then_some(()))
            })?;
        }
        Ok(())
    }

    /// Starts the next packet, if there is one and it can start.
    fn start_next(&mut self) -> Result<bool, Fault> {
        let Some(packet) = self.ring.peek().filter(|_| self.has_room()) else {
            return Ok(false);
        };
        let work = self.queue.check(packet)?;
        let signal = Signal::at(packet.completion(), &self.queue.services.heap)?;
        let timed = Some(packet.completion()).filter(|_| self.queue.timestamps && signal.is_some());
        match &work {
            Work::Barrier(dependencies) if !dependencies.are_met() => return Ok(false),
            Work::Barrier(_) if signal.is_none() => {}
            Work::Barrier(_) if self.in_flight.is_empty() && timed.is_none() => {
                signal.into_iter().for_each(Signal::complete)
            }
            _ => {
                let event = self.enqueue(&work, timed);
                let event = event.map_err(|error| self.queue.fault_of(self.driver, error))?;
                let may_print = matches!(&work, Work::Kernel(kernel, _) if kernel.0.may_print);
                self.in_flight.push_back(Started {
                    event,
                    signal,
                    may_print,
                });
                self.progress_at = Instant::now();
            }
        }
        self.ring.pop();
        Ok(true)
    }

    fn has_room(&mut self) -> bool {
        if !self.in_flight.is_empty() && self.connection.is_none() {
            self.connection = self.queue.services.connections.take(CONNECTIONS);
        }
        self.in_flight.len()
            < if self.connection.is_some() {
                MOST_IN_FLIGHT
            } else {
                1
            }
    }

    /// Puts `work` on the stream, between timestamps if it is to be `timed` in a signal, and returns
    /// the event that follows it.
    fn enqueue(&mut self, work: &Work, timed: Option<DeviceAddress>) -> Result<Handle, Error> {
        let (driver, stream, clock) = (
            self.driver,
            self.queue.stream.handle,
            &self.queue.services.clock,
        );
        // SAFETY: the handles are live. Whoever submitted the packet vouches for all that it names.
        unsafe {
            let stamp = |field: usize| {
                timed.map_or(Ok(()), |signal| {
                    clock.write(driver, stream, signal.offset(field as u64))
                })
            };
            stamp(offset_of!(SignalBlock, start))?;
            match *work {
                Work::Kernel(ref kernel, ref dispatch) => self.launch(kernel, dispatch)?,
                Work::Copy(arguments) => {
                    let [to, from, bytes] = self
                        .arguments(arguments, 24)?
                        .cast::<[u64; 3]>()
                        .read_unaligned();
                    driver.cuMemcpyAsync(to, from, bytes as usize, stream)?;
                }
                Work::Fill(arguments) => {
                    let [to, pattern, bytes] = self
                        .arguments(arguments, 24)?
                        .cast::<[u64; 3]>()
                        .read_unaligned();
                    transfer::fill(driver, stream, to, pattern as u32, bytes)?;
                }
                Work::Barrier(_) => {}
            }
            stamp(offset_of!(SignalBlock, end))?;
            if self.spare_events.is_empty() {
                self.spare_events.push(output(|event| {
                    driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING)
                })?);
            }
            driver.cuEventRecord(self.spare_events[0], stream)?;
            Ok(self.spare_events.swap_remove(0))
        }
    }

    /// Where the host can read the `bytes` at `address`. Any in device memory are fetched first.
    fn arguments(&mut self, address: DeviceAddress, bytes: usize) -> Result<*const u8, Error> {
        if bytes == 0 {
            return Ok(ptr::null());
        }
        if let Some(pointer) = self.queue.services.heap.host_pointer(address, bytes) {
            return Ok(pointer.as_ptr());
        }
        self.staged.resize(bytes, 0);
        let stream = self.queue.stream.handle;
        // SAFETY: there is room, and the copy ends here. The driver checks the source.
        unsafe {
            self.driver.cuMemcpyDtoHAsync_v2(
                self.staged.as_mut_ptr(),
                address.get(),
                bytes,
                stream,
            )?;
            self.driver.cuStreamSynchronize(stream)?;
        }
        Ok(self.staged.as_ptr())
    }

    /// # Safety
    ///
    /// The dispatch must have been checked, and be sound to run.
    unsafe fn launch(&mut self, kernel: &Kernel, dispatch: &KernelDispatch) -> Result<(), Error> {
        let arguments = self.arguments(dispatch.kernarg, kernel.argument_size() as usize)?;
        let grid = GridParameter {
            items: dispatch.grid,
            dimensions: (dispatch.dimensions & 3).into(),
            is_ragged: is_ragged(dispatch).into(),
        };
        let own = kernel
            .parameters()
            .iter()
            .map(|bytes| arguments.wrapping_add(bytes.start as usize));
        let added = kernel.0.has_prologue.then_some(ptr::from_ref(&grid).cast());
        self.pointers.clear();
        self.pointers
            .extend(own.chain(added).map(|pointer| pointer.cast_mut().cast()));

        let [x, y, z, cooperative, ..] = dispatch.reserved1.to_le_bytes().map(u32::from);
        let wanted = [
            (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [x, y, z]),
            (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [cooperative, 0, 0]),
            // No kernel asks for its successor early, so that starts only once every block has
            // ended. Earlier, its waiting blocks could fill the GPU and keep other queues out.
            (
                CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                [(kernel.0.waits && cooperative == 0).into(), 0, 0],
            ),
        ];
        let (mut attributes, mut count) = ([LaunchAttribute::default(); 3], 0);
        for (id, value) in wanted.into_iter().filter(|(_, value)| value[0] != 0) {
            attributes[count].id = id;
            attributes[count].value[..3].copy_from_slice(&value);
            count += 1;
        }
        let block = dispatch.workgroup.map(u32::from);
        let config = LaunchConfig {
            grid: [0, 1, 2].map(|axis| dispatch.grid[axis].div_ceil(block[axis])),
            block,
            shared: dispatch.group_size.saturating_sub(kernel.group_size()),
            stream: self.queue.stream.handle,
            attributes: attributes.as_ptr(),
            attribute_count: count as u32,
        };
        // SAFETY: there is a pointer to each parameter, and the caller vouches for the rest.
        unsafe {
            self.driver.cuLaunchKernelEx(
                &config,
                kernel.0.handle,
                self.pointers.as_mut_ptr(),
                ptr::null_mut(),
            )
        }
    }

    /// Completes the packets that have finished, and says whether there were any.
    fn complete_finished(&mut self) -> Result<bool, Fault> {
        if self.in_flight.is_empty() {
            return Ok(false);
        }
        // Each look takes a lock that every launch in the process needs, so they grow rarer.
        let now = Instant::now();
        if 64 * (now - self.looked_at) < now - self.progress_at {
            return Ok(false);
        }
        self.looked_at = now;
        let (driver, mut failure) = (self.driver, None);
        let count = self.in_flight.partition_point(|started| {
            // SAFETY: the event is live.
            let answer = finished(unsafe { driver.cuEventQuery(started.event) });
            answer.map_err(|error| failure = Some(error)) == Ok(true)
        });
        if let Some(printer) = self
            .in_flight
            .range(..count)
            .rfind(|started| started.may_print)
        {
            // SAFETY: likewise. It returns at once, having written out what kernels printed.
            let _ = unsafe { driver.cuEventSynchronize(printer.event) };
        }
        for started in self.in_flight.drain(..count) {
            started.signal.into_iter().for_each(Signal::complete);
            self.spare_events.push(started.event);
            self.progress_at = now;
        }
        if self.in_flight.is_empty() {
            self.connection = None;
        }
        failure.map_or(Ok(count > 0), |error| {
            Err(self.queue.device_fault(driver, &error))
        })
    }
}

impl Drop for Launcher<'_> {
    fn drop(&mut self) {
        let in_flight = self.in_flight.iter().map(|started| started.event);
        for event in in_flight.chain(self.spare_events.iter().copied()) {
            // SAFETY: it is not used again.
            let _ = unsafe { self.driver.cuEventDestroy_v2(event) };
        }
    }
}

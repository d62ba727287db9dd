//! The packet processor of a default queue: a host thread that hands each packet to the driver.
//!
//! Everything goes to one stream, in order, and completes in [runs](crate::runs). Slots are freed with
//! their run, so the read index shows how far the GPU has got.
//!
//! Barrier packets are waited for here and never in the stream, where a wait would hold one of the
//! GPU's few connections to the host.

use crate::context::Current;
use crate::driver::{
    CU_EVENT_DISABLE_TIMING, Handle, LaunchAttribute, LaunchConfig, finished, output,
};
use crate::error::{Error, Fault};
use crate::kernel::Kernel;
use crate::ptx::prologue::GridParameter;
use crate::runs::{self, Runs, Started};
use crate::serve::{Place, Served};
use crate::work::{Signal, Work};
use crate::{graph, shape, transfer};
use aql_packets::{DeviceAddress, KernelDispatch, SignalBlock};
use aql_queue::Consumer;
use std::ffi::c_void;
use std::mem::{self, offset_of};
use std::ptr;
use std::time::{Duration, Instant};

const CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

/// Well below the depth at which the driver makes a launch wait, when nothing could be completed.
const MOST_IN_FLIGHT: usize = 256;
/// How many packets are started between looks at those that may have finished.
const BURST: usize = 32;
/// The driver has 8 connections to the GPU. A stream with work behind a running kernel holds one,
/// and with all held, every other stream waits. So only this many queues run ahead at a time; the
/// rest start each packet when the last has finished. That leaves two for other code.
const CONNECTIONS: usize = 6;
/// A thread that has just held its stream back is about to launch, and a look would get in its way. So
/// there is none for this long, unless a run has already waited [`MOST_UNSEEN`] for one.
const AFTER_HAND_OVER: Duration = Duration::from_micros(25);
const MOST_UNSEEN: Duration = Duration::from_micros(100);

/// Runs the queue until it is stopped or faults, and then until the GPU has finished its work.
pub(crate) fn serve(queue: &Served, driver: &Current<'_>, ring: Consumer<'_>) -> Result<(), Fault> {
    let mut launcher = Launcher {
        queue,
        driver,
        ring,
        runs: Runs::default(),
        spare_events: Vec::new(),
        connection: None,
        last_may_trigger: false,
        progress_at: Instant::now(),
        looked_at: Instant::now(),
        quiet_until: Instant::now(),
        staged: Vec::new(),
        pointers: Vec::new(),
    };
    let served = launcher.take_packets().and(launcher.end_run());
    queue.wait_for(false, || {
        launcher.complete_finished()?;
        // SAFETY: the stream is live. A failure can leave work on it that no event follows.
        let is_idle =
            || finished(unsafe { driver.cuStreamQuery(queue.stream.handle) }) != Ok(false);
        Ok((launcher.runs.ended.is_empty() && is_idle()).then_some(()))
    })?;
    served
}

struct Launcher<'q> {
    queue: &'q Served,
    driver: &'q Current<'q>,
    ring: Consumer<'q>,
    runs: Runs,
    spare_events: Vec<Handle>,
    connection: Option<Place>,
    /// Whether the last kernel may let the next start before it has ended.
    last_may_trigger: bool,
    /// When a packet last started or finished, and when the driver was last asked.
    progress_at: Instant,
    looked_at: Instant,
    /// [`AFTER_HAND_OVER`] past the last one.
    quiet_until: Instant,
    /// Arguments that were not in host memory.
    staged: Vec<u8>,
    /// To each argument of a launch.
    pointers: Vec<*mut c_void>,
}

impl Launcher<'_> {
    fn take_packets(&mut self) -> Result<(), Fault> {
        let queue = self.queue;
        while !queue.is_stopping() {
            queue.wait_for(self.runs.started() > 0, || {
                let mut started = 0;
                while started < BURST && self.start_next()? {
                    started += 1;
                }
                self.end_run()?;
                let completed = self.complete_finished()?;
                Ok((started > 0 || completed || queue.is_stopping()).then_some(()))
            })?;
        }
        Ok(())
    }

    /// Starts the next packet, if there is one and it can start.
    fn start_next(&mut self) -> Result<bool, Fault> {
        let next = self.ring.peek_ahead(self.runs.started());
        let Some(packet) = next.filter(|_| self.has_room()) else {
            return Ok(false);
        };
        let work = self.queue.check(packet)?;
        let signal = Signal::at(packet.completion(), &self.queue.services.heap)?;
        let timed = Some(packet.completion()).filter(|_| self.queue.timestamps && signal.is_some());
        match &work {
            Work::Barrier(dependencies) if !dependencies.are_met() => return Ok(false),
            Work::Barrier(_) if self.runs.started() == 0 && timed.is_none() => {
                self.ring.pop();
                signal.into_iter().for_each(Signal::complete);
                return Ok(true);
            }
            Work::Timed(..) if self.runs.started() > 0 => return Ok(false),
            Work::Timed(graph, step) => {
                let times = self.time_step(graph, step)?;
                self.ring.pop();
                if let Some(signal) = signal {
                    signal.set_times(times);
                    signal.complete();
                }
                return Ok(true);
            }
            _ => {}
        }
        let Some(arguments) = self.arguments(&work)? else {
            return Ok(false);
        };
        let is_brief = match &work {
            Work::Kernel(kernel, dispatch) => runs::is_brief(kernel, shape::items(dispatch)),
            _ => false,
        };
        if self.runs.must_end(is_brief) {
            self.end_run()?;
        }
        self.stamp(timed, offset_of!(SignalBlock, start))?;
        let enqueued = self.enqueue(&work, arguments);
        enqueued.map_err(|error| self.queue.fault_of(self.driver, error))?;
        if timed.is_some() && !self.has_connection() {
            // The second stamp would be work behind a running kernel.
            self.wait_for_stream()?;
        }
        self.stamp(timed, offset_of!(SignalBlock, end))?;
        let (may_print, kernel) = match work {
            Work::Kernel(kernel, it) => (kernel.0.may_print, Some((kernel, shape::items(&it)))),
            Work::Graph(graph, _) => (graph.may_print, None),
            _ => (false, None),
        };
        self.runs.push(Started {
            signal,
            // A timed kernel may have ended already, so its run can show only that it was slow.
            kernel: kernel.map(|(it, items)| (it, if timed.is_some() { 0 } else { items })),
            may_print,
        });
        Ok(true)
    }

    /// The times of one step of a graph, whose first runs them all. No earlier packet may be in flight.
    fn time_step(
        &mut self,
        graph: &graph::Shared,
        step: &KernelDispatch,
    ) -> Result<[u64; 2], Fault> {
        let (queue, driver, stream) = (self.queue, self.driver, self.queue.stream.handle);
        let (services, position) = (&*queue.services, step.private_size as usize);
        let fault = |error| queue.fault_of(driver, error);
        if position == 0 {
            let device = (&*services.gpu, &services.heap, &services.clock);
            // SAFETY: the stream is live. Whoever submitted the packet vouches for the graph.
            unsafe { graph.launch_timed(device, stream, step) }.map_err(fault)?;
            self.last_may_trigger = true;
            self.wait_for_stream()?;
            // SAFETY: likewise. It returns at once, having written out what kernels printed.
            unsafe { driver.cuStreamSynchronize(stream) }.map_err(fault)?;
        }
        graph.span(position).map_err(fault)
    }

    fn has_room(&mut self) -> bool {
        self.runs.started() == 0 || self.has_connection() && self.runs.started() < MOST_IN_FLIGHT
    }

    /// Takes a connection, if the queue has none and one is free.
    fn has_connection(&mut self) -> bool {
        if self.connection.is_none() {
            self.connection = self.queue.services.connections.take(CONNECTIONS);
        }
        self.connection.is_some()
    }

    /// Nothing is completed meanwhile, so no earlier packet may be in flight.
    fn wait_for_stream(&self) -> Result<(), Fault> {
        let (queue, driver) = (self.queue, self.driver);
        queue.wait_for(false, || {
            // SAFETY: the stream is live.
            let is_idle = finished(unsafe { driver.cuStreamQuery(queue.stream.handle) });
            let is_idle = is_idle.map_err(|error| queue.device_fault(driver, &error))?;
            Ok(is_idle.then_some(()))
        })
    }

    /// Puts an event behind the open run, unless that is empty.
    fn end_run(&mut self) -> Result<(), Fault> {
        if self.runs.open().len() == 0 {
            return Ok(());
        }
        let event = self.record_event();
        let event = event.map_err(|error| self.queue.fault_of(self.driver, error))?;
        let signals = self.runs.open().filter_map(|packet| packet.signal);
        (self.queue.hand_overs).add_run(signals.map(Signal::address), event);
        self.progress_at = Instant::now();
        self.runs.end(event, self.progress_at);
        Ok(())
    }

    fn record_event(&mut self) -> Result<Handle, Error> {
        // SAFETY: the handles are live, and the pointer is to a local.
        unsafe {
            if self.spare_events.is_empty() {
                let event =
                    output(|event| self.driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING))?;
                self.spare_events.push(event);
            }
            self.driver
                .cuEventRecord(self.spare_events[0], self.queue.stream.handle)?;
        }
        Ok(self.spare_events.swap_remove(0))
    }

    /// Has the GPU write its time to a `field` of the signal, if the packet is `timed` in one.
    fn stamp(&self, timed: Option<DeviceAddress>, field: usize) -> Result<(), Fault> {
        let (queue, driver) = (self.queue, self.driver);
        let Some(word) = timed.map(|signal| signal.offset(field as u64)) else {
            return Ok(());
        };
        // SAFETY: the stream is live, and whoever submitted the packet keeps its signal.
        unsafe {
            queue
                .services
                .clock
                .write(driver, queue.stream.handle, word)
        }
        .map_err(|error| queue.fault_of(driver, error))
    }

    /// Puts `work` on the stream, with what [`arguments`](Self::arguments) has just given for it.
    fn enqueue(&mut self, work: &Work, arguments: *const u8) -> Result<(), Error> {
        let (driver, stream) = (self.driver, self.queue.stream.handle);
        // SAFETY: the handles are live. Whoever submitted the packet vouches for all that it names.
        unsafe {
            match work {
                Work::Kernel(kernel, dispatch) => self.launch(kernel, dispatch, arguments),
                Work::Copy(_) => {
                    let [to, from, bytes] = arguments.cast::<[u64; 3]>().read_unaligned();
                    driver.cuMemcpyAsync(to, from, bytes as usize, stream)
                }
                Work::Fill(_) => {
                    let [to, pattern, bytes] = arguments.cast::<[u64; 3]>().read_unaligned();
                    transfer::fill(driver, stream, to, pattern as u32, bytes)
                }
                Work::Graph(graph, packet) => {
                    self.last_may_trigger = true;
                    graph.launch(driver, stream, packet)
                }
                Work::After(event) => {
                    // The kernel before that event may be one that does.
                    self.last_may_trigger = true;
                    self.queue.hand_overs.wait_for(driver, stream, *event)
                }
                Work::Timed(..) | Work::Barrier(_) => Ok(()),
            }
        }
    }

    /// Where the host can read the arguments of `work`. Fetching any from device memory blocks the
    /// thread, so for those this is `None` until all earlier packets have been completed.
    fn arguments(&mut self, work: &Work) -> Result<Option<*const u8>, Fault> {
        let (address, bytes) = match work {
            Work::Kernel(kernel, dispatch) => (dispatch.kernarg, kernel.argument_size() as usize),
            Work::Copy(address) | Work::Fill(address) => (*address, size_of::<[u64; 3]>()),
            Work::Graph(..) | Work::Timed(..) | Work::Barrier(_) | Work::After(_) => {
                (DeviceAddress::NULL, 0)
            }
        };
        if bytes == 0 {
            return Ok(Some(ptr::null()));
        }
        if let Some(pointer) = self.queue.services.heap.host_pointer(address, bytes) {
            return Ok(Some(pointer.as_ptr()));
        }
        if self.runs.started() > 0 {
            return Ok(None);
        }
        self.staged.resize(bytes, 0);
        let (driver, stream) = (self.driver, self.queue.stream.handle);
        // SAFETY: there is room, and the copy ends here. The driver checks the source.
        let fetched = unsafe {
            (driver.cuMemcpyDtoHAsync_v2(self.staged.as_mut_ptr(), address.get(), bytes, stream))
                .and_then(|()| driver.cuStreamSynchronize(stream))
        };
        fetched.map_err(|error| self.queue.fault_of(driver, error))?;
        Ok(Some(self.staged.as_ptr()))
    }

    /// # Safety
    ///
    /// The dispatch must have been checked, and be sound to run with these arguments.
    unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        dispatch: &KernelDispatch,
        arguments: *const u8,
    ) -> Result<(), Error> {
        let grid = GridParameter::of(dispatch);
        self.pointers.clear();
        self.pointers.extend(kernel.pointers(arguments, &grid));

        // Only where this starts once every block of the last kernel has ended. Earlier, its waiting
        // blocks could fill the GPU and keep other queues out.
        let follows_trigger = mem::replace(&mut self.last_may_trigger, kernel.0.may_trigger);
        let is_early = kernel.0.waits && !shape::is_cooperative(dispatch) && !follows_trigger;
        let early = shape::attribute(
            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            [is_early.into(), 0, 0],
        );
        let (mut attributes, mut count) = ([LaunchAttribute::default(); 3], 0);
        for attribute in shape::attributes(dispatch).chain(early) {
            attributes[count] = attribute;
            count += 1;
        }
        let config = LaunchConfig {
            grid: shape::blocks(dispatch),
            block: dispatch.workgroup.map(u32::from),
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
        let Some(oldest) = self.runs.ended.front() else {
            return Ok(false);
        };
        let now = Instant::now();
        if self.queue.hand_overs.was_asked() {
            self.quiet_until = now + AFTER_HAND_OVER;
        }
        // Each look takes a lock that every launch in the process needs, so they grow rarer.
        if now < self.quiet_until.min(oldest.ended_at + MOST_UNSEEN)
            || 64 * (now - self.looked_at) < now - self.progress_at
        {
            return Ok(false);
        }
        self.looked_at = now;
        let (driver, mut failure) = (self.driver, None);
        let count = self.runs.ended.partition_point(|run| {
            // SAFETY: the event is live.
            let answer = finished(unsafe { driver.cuEventQuery(run.event) });
            answer.map_err(|error| failure = Some(error)) == Ok(true)
        });
        if let Some(run) = self.runs.ended.range(..count).rfind(|run| run.may_print) {
            // SAFETY: likewise. It returns at once, having written out what kernels printed.
            let _ = unsafe { driver.cuEventSynchronize(run.event) };
        }
        self.queue.hand_overs.remove_runs(count);
        (self.runs).finish(count, now, &mut self.spare_events, |signal| {
            self.ring.pop();
            signal.into_iter().for_each(Signal::complete);
            self.progress_at = now;
        });
        if self.runs.ended.is_empty() {
            self.connection = None;
        }
        failure.map_or(Ok(count > 0), |error| {
            Err(self.queue.device_fault(driver, &error))
        })
    }
}

impl Drop for Launcher<'_> {
    fn drop(&mut self) {
        self.queue.hand_overs.remove_runs(self.runs.ended.len());
        let in_flight = self.runs.ended.iter().map(|run| run.event);
        for event in in_flight.chain(self.spare_events.iter().copied()) {
            // SAFETY: it is not used again.
            let _ = unsafe { self.driver.cuEventDestroy_v2(event) };
        }
    }
}

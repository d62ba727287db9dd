//! Workloads through HIP.

use std::ffi::CString;
use std::ptr::null_mut;

use anyhow::Result;

use super::{Call, HOST_MALLOC_COHERENT, Handle, Stream};
use crate::workload::{Allocation, Argument, Runtime, Step, Tensor, Workload};

const DEVICE_SCHEDULE_SPIN: u32 = 1;
const MEMCPY_DEFAULT: u32 = 4;
const STREAM_CAPTURE_MODE_GLOBAL: u32 = 0;

pub(crate) struct HipWorkload {
    stream: Stream,
    addresses: Vec<u64>,
}

pub(crate) enum Recording {
    Launches(Vec<(Call, Vec<u8>)>),
    Graph(Handle),
}

impl HipWorkload {
    /// Nothing is ever freed.
    pub(crate) fn start(ordinal: u32, code: &'static [u8], workload: &Workload) -> Result<Self> {
        let stream = Stream::start(ordinal, code)?;
        let api = &stream.api;
        // SAFETY: it takes no pointer.
        unsafe { api.hipSetDeviceFlags(DEVICE_SCHEDULE_SPIN) }?;
        let allocate = |&Allocation { words, is_on_host }| {
            let mut memory = null_mut();
            // SAFETY: the pointer is to a local.
            unsafe {
                match is_on_host {
                    true => api.hipHostMalloc(&mut memory, 4 * words, HOST_MALLOC_COHERENT)?,
                    false => api.hipMalloc(&mut memory, 4 * words)?,
                }
            }
            Ok(memory as u64)
        };
        Ok(Self {
            addresses: (workload.allocations.iter().map(allocate)).collect::<Result<_>>()?,
            stream,
        })
    }

    fn calls(&self, steps: &[Step]) -> Result<Vec<(Call, Vec<u8>)>> {
        let call = |step: &Step| {
            let mut packed = Vec::new();
            for argument in &step.arguments {
                match *argument {
                    Argument::Read(tensor) | Argument::Write(tensor) => {
                        packed.resize(packed.len().next_multiple_of(8), 0);
                        packed.extend(tensor.address(&self.addresses).to_ne_bytes());
                    }
                    Argument::Value(value) => packed.extend(value.to_ne_bytes()),
                }
            }
            let call = Call {
                function: self.stream.function(&CString::new(&*step.kernel)?)?,
                groups: step.groups,
                threads: step.threads,
                group_memory: step.group_memory,
            };
            Ok((call, packed))
        };
        steps.iter().map(call).collect()
    }

    fn launch(&self, calls: &[(Call, Vec<u8>)]) -> Result<()> {
        // SAFETY: each step's kernel keeps to its tensors, which are never freed.
        (calls.iter()).try_for_each(|(call, packed)| unsafe { self.stream.launch(*call, packed) })
    }
}

impl Runtime for HipWorkload {
    type Recording = Recording;

    fn launches(&mut self, steps: &[Step]) -> Result<Recording> {
        self.calls(steps).map(Recording::Launches)
    }

    fn graph(&mut self, steps: &[Step]) -> Result<Recording> {
        let (calls, Stream { api, handle, .. }) = (self.calls(steps)?, &self.stream);
        let [mut graph, mut executable] = [null_mut(); 2];
        // SAFETY: the stream is live, and the pointers are to locals.
        unsafe {
            api.hipStreamBeginCapture(*handle, STREAM_CAPTURE_MODE_GLOBAL)?;
            self.launch(&calls)?;
            api.hipStreamEndCapture(*handle, &mut graph)?;
            api.hipGraphInstantiateWithFlags(&mut executable, graph, 0)?;
        }
        Ok(Recording::Graph(executable))
    }

    fn run(&mut self, recording: &Recording) -> Result<()> {
        let Stream { api, handle, .. } = &self.stream;
        match recording {
            Recording::Launches(calls) => self.launch(calls)?,
            // SAFETY: the graph holds what `launch` would do.
            Recording::Graph(graph) => unsafe { api.hipGraphLaunch(*graph, *handle) }?,
        }
        self.stream.synchronize()
    }

    fn read(&mut self, tensor: Tensor) -> Result<Vec<u32>> {
        let (mut words, from) = (vec![0; tensor.words], tensor.address(&self.addresses));
        let (to, bytes) = (words.as_mut_ptr(), 4 * tensor.words);
        // SAFETY: both ranges are this long, and the copy has ended when the call returns.
        unsafe { self.stream.api.hipMemcpy(to, from, bytes, MEMCPY_DEFAULT) }?;
        Ok(words)
    }
}

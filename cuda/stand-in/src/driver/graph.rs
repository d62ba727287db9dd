//! Graphs. Nodes run in the order in which they were added, one at a time, so an edge may only point
//! forwards.

use super::call::{CALLS, entry_points};
use super::handles::{Handle, Table};
use super::launch::{Launch, Parameters};
use super::stream::STREAMS;
use crate::ptx::run::Shape;
use crate::status::Status;
use std::sync::{Arc, Mutex};

/// A node's handle is its place in its graph, from 1.
type Nodes = Mutex<Vec<Arc<Launch>>>;

pub(super) static GRAPHS: Table<Nodes> = Table::new();
pub(super) static EXECUTABLES: Table<Nodes> = Table::new();

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
struct Node {
    function: Handle,
    shape: Shape,
    parameters: Parameters,
}

/// `CUgraphEdgeData`: that of an ordinary edge, and of a programmatic one.
const EDGES: [[u8; 8]; 2] = [[0; 8], [1, 0, 1, 0, 0, 0, 0, 0]];

entry_points! { Context:
    fn cuGraphCreate(graph: &mut Handle, _flags: u32) {
        *graph = GRAPHS.add(Mutex::default());
    }

    fn cuGraphAddKernelNode(
        added: &mut Handle,
        graph: Handle,
        _after: *const Handle,
        _count: usize,
        node: &Node,
    ) {
        // SAFETY: these are the client's parameters.
        let launch = unsafe { Launch::new(node.function, node.shape, node.parameters) }?;
        let graph = GRAPHS.get(graph);
        let mut nodes = graph.lock().unwrap();
        nodes.push(launch.into());
        *added = nodes.len();
    }

    fn cuGraphAddDependencies_v2(
        graph: Handle,
        from: *const Handle,
        to: *const Handle,
        data: *const [u8; 8],
        count: usize,
    ) {
        let nodes = GRAPHS.get(graph).lock().unwrap().len();
        for edge in 0..count {
            // SAFETY: the client has this many of each.
            let (from, to, data) = unsafe { (*from.add(edge), *to.add(edge), *data.add(edge)) };
            Status::INVALID_VALUE.unless(0 < from && from < to && to <= nodes && EDGES.contains(&data))?;
            if data != EDGES[0] {
                *CALLS.lock().unwrap().entry("early node").or_default() += 1;
            }
        }
    }

    fn cuGraphKernelNodeSetAttribute(node: Handle, _attribute: u32, _value: &[u32; 16]) {
        Status::INVALID_VALUE.unless(node != 0)?;
    }

    fn cuGraphDestroy(graph: Handle) {
        GRAPHS.remove(graph);
    }

    fn cuGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, _flags: u64) {
        *executable = EXECUTABLES.add(GRAPHS.get(graph).lock().unwrap().clone().into());
    }

    fn cuGraphExecKernelNodeSetParams(executable: Handle, place: Handle, node: &Node) {
        // SAFETY: these are the client's parameters.
        let launch = unsafe { Launch::new(node.function, node.shape, node.parameters) }?;
        EXECUTABLES.get(executable).lock().unwrap()[place - 1] = launch.into();
    }

    fn cuGraphExecDestroy(executable: Handle) {
        EXECUTABLES.remove(executable);
    }

    fn cuGraphUpload(executable: Handle, stream: Handle) {
        EXECUTABLES.get(executable);
        STREAMS.get(stream);
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        let launches = EXECUTABLES.get(executable).lock().unwrap().clone();
        STREAMS.get(stream).push(move || launches.iter().try_for_each(|launch| launch.run()));
    }
}

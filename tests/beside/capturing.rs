//! Our queues while CUDA captures a graph. This needs NVIDIA's own driver.

use crate::rig::{MOMENT, Rig};
use aql::Program;
use libloading::Library;
use std::ffi::c_void;
use std::thread;

/// The default mode, and PyTorch's, in which a call from any thread can ruin the capture.
const GLOBAL: u32 = 0;

/// Dropping this has a thread unload it.
const LARGE: &str = ".version 7.0\n.target sm_70\n.address_size 64
    .visible .global .align 4 .b8 large[33554432];
    .visible .entry k() { ret; }";

type Begin = unsafe extern "C" fn(*mut c_void, u32) -> i32;
type End = unsafe extern "C" fn(*mut c_void, *mut usize) -> i32;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_capture_refuses_hand_overs_and_outlasts_our_running_work() {
    let rig = Rig::new();
    let (mut queue, mut stream, raw) = (rig.queue(), rig.stream(), rig.theirs.stream());
    // First, since a load waits for running kernels.
    let module = rig.agent.load(&Program::new().ptx(LARGE)).unwrap();
    let (x, gate) = (rig.their_buffer(0), rig.hold(&mut queue));
    let (done, mut graph) = (rig.launch(&mut queue, "empty", 1, ()), 0);
    // SAFETY: the driver is loaded already, the signatures are those of cuda.h, and the stream lives.
    unsafe {
        let driver = Library::new("libcuda.so.1").unwrap();
        let begin = driver.get::<Begin>(b"cuStreamBeginCapture_v2").unwrap();
        let end = driver.get::<End>(b"cuStreamEndCapture").unwrap();
        assert_eq!(begin(raw, GLOBAL), 0);
        rig.their_step(x.address(), x.address(), 2);
        for refused in [stream.before(&mut queue).map(drop), stream.after(done)] {
            assert!(refused.unwrap_err().to_string().contains("capturing"));
        }
        thread::sleep(MOMENT);
        drop(gate);
        done.wait().unwrap();
        drop(module);
        thread::sleep(MOMENT);
        assert_eq!(end(raw, &mut graph), 0);
    }
    stream.before(&mut queue).unwrap().wait().unwrap();
}

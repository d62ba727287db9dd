//! A small interpreter of gfx90a and gfx942 machine code, for the simulator.
//!
//! [`Dispatch::new`] reads the kernel and queue descriptors as the command processor does. A
//! [`Workgroup`] then runs one of the dispatch's workgroups at a time, a bounded number of steps
//! a call, against any [`Memory`].
//!
//! ```
//! use kfd_sim_isa::{Dispatch, Launch, Memory, Progress, Stop, Workgroup};
//!
//! fn run<M: Memory>(memory: &mut M, launch: &Launch) -> Result<(), Stop<M::Fault>> {
//!     let dispatch = Dispatch::new(memory, launch)?;
//!     let mut group = Workgroup::default(); // keep it: starting it again allocates nothing
//!     for index in 0..dispatch.workgroups() {
//!         group.start(&dispatch, index);
//!         while group.run(memory, 10_000)? != Progress::Done {}
//!     }
//!     Ok(())
//! }
//! ```
//!
//! A [`Grid`] runs a whole dispatch that way, with workgroups side by side where they wait.
//!
//! It knows the scalar, integer, `f16`, `f32`, `f64`, cross-lane and matrix instructions that
//! compilers emit for ordinary code, and of gfx10 to gfx12 those of a trap handler. Any other is
//! [`Stop::UnknownOpcode`]. It finishes each instruction before the next, so it cannot see a
//! missing `s_waitcnt`. It always rounds to nearest and keeps denormals.
#![forbid(unsafe_code)]

mod access;
mod dispatch;
mod grid;
mod lds;
mod matrix;
mod memory;
mod operation;
mod packed;
mod rdna;
mod route;
mod scalar;
mod source;
mod tables;
mod transfer;
mod vector;
mod wave;
mod workgroup;

pub use dispatch::{Dispatch, Launch, Target, TrapHandler};
pub use grid::Grid;
pub use memory::{Caching, Memory};
pub use workgroup::Workgroup;

/// Why [`Workgroup::run`] returned. It may be called again after any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Every wave has ended.
    Done,
    /// The steps ran out.
    Running,
    /// A wave slept, so it is waiting for something.
    Slept,
    /// A wave sent `MSG_INTERRUPT` with the low 24 bits of `m0`. From a trap handler, bits 9:0
    /// are the doorbell id and bit 9 + N is exception code N; otherwise it is an event id.
    Interrupt(u32),
    /// Every wave that is left is halted, or waits for a halted one. It will never finish.
    Halted,
}

/// Why a dispatch cannot go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop<F> {
    /// [`Memory`] refused an access.
    Fault(F),
    /// The interpreter does not know this instruction.
    UnknownOpcode {
        /// Its address.
        pc: u64,
        /// Its first word.
        word: u32,
    },
    /// The kernel or its set-up broke a rule that hardware would punish with wrong results:
    /// an access outside LDS or scratch, say, or a descriptor that contradicts itself.
    Violation(String),
}

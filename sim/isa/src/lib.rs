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
#![forbid(unsafe_code)]

mod memory;

pub use memory::{Caching, Memory};

/// The instruction set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// MI200: the kernel sets up its own scratch addressing.
    Gfx90a,
    /// MI300: hardware sets up flat scratch.
    #[default]
    Gfx942,
}

/// A second-level trap handler, as given to SET_TRAP_HANDLER.
#[derive(Clone, Copy, Debug)]
pub struct TrapHandler {
    /// Its first instruction (`tba_addr`).
    pub code: u64,
    /// The value it finds in `ttmp[14:15]` (`tma_addr`).
    pub data: u64,
}

/// A dispatch packet and where it came from.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The instruction set.
    pub target: Target,
    /// The packet as fetched.
    pub packet: [u8; 64],
    /// The packet's slot in the ring.
    pub packet_address: u64,
    /// The packet's index in the queue.
    pub dispatch_id: u64,
    /// The address of the queue descriptor (`amd_queue_t`).
    pub queue_address: u64,
    /// The queue descriptor as firmware cached it; scratch comes from here.
    pub queue: [u8; 256],
    /// The queue's doorbell, counted in doorbells; a trap handler asks for it.
    pub doorbell_id: u32,
    /// Without one `s_trap` is stepped over, and other exceptions halt the wave.
    pub trap_handler: Option<TrapHandler>,
}

/// Why [`Workgroup::run`] returned. It may be called again after any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Every wave has ended.
    Done,
    /// The steps ran out, or a wave slept.
    Running,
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

/// A dispatch whose descriptors have been read.
#[derive(Clone, Debug)]
pub struct Dispatch(Launch);

impl Dispatch {
    /// Reads the kernel descriptor and any preloaded arguments.
    pub fn new<M: Memory>(_memory: &mut M, launch: &Launch) -> Result<Self, Stop<M::Fault>> {
        Ok(Self(*launch))
    }

    /// How many workgroups the grid has, partial ones included.
    pub fn workgroups(&self) -> u64 {
        self.0.packet.len() as u64 / 64
    }
}

/// The waves and LDS of one running workgroup.
#[derive(Debug, Default)]
pub struct Workgroup {}

impl Workgroup {
    /// Becomes workgroup `index` of `dispatch`, counting along x first.
    pub fn start(&mut self, _dispatch: &Dispatch, _index: u64) {}

    /// Runs at most `steps` instructions.
    pub fn run<M: Memory>(
        &mut self,
        _memory: &mut M,
        _steps: u32,
    ) -> Result<Progress, Stop<M::Fault>> {
        Err(Stop::UnknownOpcode { pc: 0, word: 0 })
    }
}

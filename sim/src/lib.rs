//! A strict stand-in for the amdkfd driver and an AMD GPU, preloaded under an unmodified program.
//!
//! [`Sim`] describes a machine. It runs a command on it, or a part of the calling test, and gives
//! back an [`Outcome`]: every rule that was broken, what was left alive, and a trace if asked.
//!
//! ```no_run
//! use kfd_sim::{Gpu, Sim};
//!
//! // In a #[test]:
//! for gpu in Gpu::ALL {
//!     let outcome = Sim::new(gpu).test(|sim| {
//!         // This runs in a process of its own, which has the GPU.
//!         let kfd = std::fs::File::open("/dev/kfd").unwrap();
//!         assert_eq!(sim.report().descriptors, 1);
//!         drop(kfd);
//!     });
//!     assert_eq!(outcome.assert_clean().report().descriptors, 0);
//! }
//! ```

mod inside;
mod machine;
mod outcome;
mod profile;
mod run;
mod stretch;
mod sysfs;

pub use inside::Inside;
pub use kfd_sim_protocol::{
    Finding, Interface, Node, Place, Processor, QueueArgs, Report, Rule, SaveArea, Severity, Trace,
    Trouble, Usage,
};
pub use machine::Sim;
pub use outcome::Outcome;
pub use profile::Gpu;
pub use stretch::{Demand, Fence};

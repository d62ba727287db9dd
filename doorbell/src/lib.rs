//! The words that a host and a packet processor write to tell each other something.
//!
//! The host writes a [`Doorbell`] to say that there is work. The device writes a [`Signal`] to say
//! that it is done. Both are ordinary stores to mapped memory, which is why neither needs a
//! syscall. [`fence`] holds the CPU fences that devices need and Rust's atomics do not give.
//!
//! ```
//! use aql_doorbell::{Interrupt, Signal};
//!
//! let signal = Signal::new(1, Interrupt::NONE);
//! let wake = signal.complete(); // the device's half
//! assert_eq!((signal.value(), wake), (0, None));
//! ```

#![no_std]

mod doorbell;
pub mod fence;
mod pace;
mod shim;
mod signal;

pub use doorbell::Doorbell;
#[doc(hidden)]
pub use pace::Pace;
pub use signal::{Interrupt, Signal};

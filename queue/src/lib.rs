//! The HSA AQL ring, both sides, over memory that it is given.
//!
//! A [`Producer`] (one thread, no locked instruction) or a [`SharedProducer`] (any number) writes
//! packets. A GPU, or a [`Consumer`] in software, reads them. Beside the ring are the parts that
//! make a launch safe: a [`Timeline`] of completion signals, an [`ArgumentPool`] and the [`Uses`]
//! of a resource.
//!
//! ```
//! use aql_packets::{Barrier, Packet};
//! use aql_queue::{Capacity, HeapRing};
//!
//! let mut ring = HeapRing::new(Capacity::new(64).unwrap());
//! let (mut producer, mut consumer) = ring.split();
//! producer.submit(Barrier::DRAIN)?;
//! assert_eq!(consumer.pop(), Some(Packet::from(Barrier::DRAIN)));
//! # Ok::<(), aql_queue::SubmitError>(())
//! ```
//!
//! # Guarantees
//!
//! - After construction nothing here allocates, takes a lock, waits or enters the kernel.
//! - The write index and the doorbell never go backwards and never cover an unfinished packet.
//! - A batch is all or nothing, takes adjacent slots and rings once, with its last index.
//! - A [`Reservation`] that is dropped unfinished, by an error or a panic, becomes packets that do
//!   nothing, and the ring carries on.
//!
//! # Progress
//!
//! [`Producer`] and [`Consumer`] are wait-free. [`SharedProducer`] is lock-free: a call repeats a
//! step only because another call has succeeded, and none waits for another. Packets reach the
//! device in the order they were reserved, so a producer that stalls inside a call, or while it
//! holds a reservation, delays every later packet; their producers still return at once, until the
//! ring is full. Once all calls have returned, the last packet has been rung.

#![no_std]

extern crate alloc;

mod arguments;
mod consumer;
mod exclusive;
mod heap;
mod index;
mod laps;
mod reservation;
mod ring;
mod shared;
mod shim;
mod timeline;
mod uses;

pub use arguments::ArgumentPool;
pub use consumer::Consumer;
pub use exclusive::Producer;
pub use heap::HeapRing;
pub use index::{Capacity, PacketIndex};
pub use reservation::{Produce, Reservation, SubmitError};
pub use ring::RingMemory;
pub use shared::SharedProducer;
pub use shim::Slot;
pub use timeline::{Sleeper, Timeline};
pub use uses::{Access, Lane, Stamp, Uses};

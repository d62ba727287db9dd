//! Queues. Each kind is a ring, and hands its work to the one sequence in `runtime/submit.rs`.

mod arguments;
mod builder;
mod copy;
mod exclusive;
mod generic;
mod hand_over;
mod launch;
mod packet_ring;
mod replay;
mod shared;
mod state;

pub use builder::QueueBuilder;
pub use copy::CopyQueue;
pub use exclusive::Queue;
pub use generic::Submit;
pub(crate) use hand_over::{submit_ordered, track_of};
pub use shared::SharedQueue;

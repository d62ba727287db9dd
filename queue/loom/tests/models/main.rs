//! Loom runs each model under the thread interleavings, and the stale reads, that Rust's memory
//! model allows, and fails it on a data race, a deadlock or a broken assertion.
//!
//! The search is bounded: each model states how often a thread may be preempted, and
//! `LOOM_MAX_PREEMPTIONS` overrides them all. Loom does not reorder a load after a later store, and
//! knows nothing of write-combined memory or of a real device. `../../teeth` shows that the models
//! notice each ordering being weakened.

#![allow(
    dead_code,
    unreachable_pub,
    unused_imports,
    reason = "most of the `aql` crate is included, and the models use a part"
)]

extern crate aql_queue_loom as aql_queue;

#[path = "../../../tests/common/mod.rs"]
mod common;
mod library;
mod ring;
mod sleep;
mod timeline;

// The source of the `aql` crate, for the models in `library`.
#[path = "../../../../src/error.rs"]
mod error;
#[path = "../../../../src/feature.rs"]
mod feature;
#[path = "../../../../src/kinds.rs"]
mod kinds;
#[path = "../../../../src/launch/mod.rs"]
mod launch;
#[path = "../../../../src/memory/mod.rs"]
mod memory;
#[path = "../../../../src/names.rs"]
mod names;
#[path = "../../../../src/queue/mod.rs"]
mod queue;
#[path = "../../../../src/runtime/mod.rs"]
mod runtime;
#[path = "../../../../src/selector.rs"]
mod selector;
#[path = "../../../../src/signal.rs"]
mod signal;

// What takes the place of the rest of it.
#[path = "library/backend.rs"]
mod backend;
#[path = "library/sync.rs"]
mod sync;
mod graph {
    /// Both are submitted by the same code.
    pub(crate) type Plan = crate::launch::Batch;
}
mod program {
    pub(crate) struct Program<'a>(&'a [u8]);
}

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    /// Whether [`together`] starts its threads last to first. A model's threads share one of these.
    static REVERSED: Cell<bool> = const { Cell::new(false) };
}

/// Explores `model`, which returns whether this run reached the case that it is about. Some run
/// must, so that no model passes by never getting there.
fn explore(preemptions: usize, model: impl Fn() -> bool + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    // Setting up a few of the library's queues takes more steps than loom allows by default.
    builder.max_branches = 20_000;
    let reached = Arc::new(AtomicBool::new(false));
    let model = Arc::new(model);
    // Loom remembers only an atomic's last access, so it misses the race between one thread's load
    // and a later thread's load-then-store. Starting the threads in both orders makes up for much.
    for reversed in [false, true] {
        REVERSED.set(reversed);
        let (model, reached) = (Arc::clone(&model), Arc::clone(&reached));
        builder.check(move || _ = reached.fetch_or(model(), Ordering::Relaxed));
    }
    assert!(reached.load(Ordering::Relaxed), "the model is vacuous");
}

type Thread<'a> = &'a mut (dyn FnMut() + 'a);

/// Runs each closure on a thread of its own, and joins them all.
/// None may spin: each tries a bounded number of times, and the model checks what is left over.
fn together<'a>(threads: impl IntoIterator<Item = Thread<'a>>) {
    let spawn = |thread| {
        // SAFETY: the thread is joined below, and after a panic loom never resumes it.
        loom::thread::spawn(unsafe { std::mem::transmute::<Thread<'a>, Thread<'static>>(thread) })
    };
    let mut threads = Vec::from_iter(threads);
    if REVERSED.get() {
        threads.reverse();
    }
    let first = threads.remove(0);
    let others: Vec<_> = threads.into_iter().map(spawn).collect();
    first();
    others.into_iter().for_each(|other| other.join().unwrap());
}

/// Runs each expression on a thread of its own: see [`together`].
macro_rules! race {
    ($($thread:expr),+ $(,)?) => {
        $crate::together([$(&mut (|| { $thread; }) as $crate::Thread),+])
    };
}
use race;

/// Plain memory, on which loom reports any two accesses that are not ordered.
#[derive(Default)]
struct Memory(loom::cell::UnsafeCell<u64>);

impl Memory {
    fn read(&self) -> u64 {
        // SAFETY: loom checks that nobody is writing.
        self.0.with(|word| unsafe { *word })
    }

    fn write(&self, value: u64) {
        // SAFETY: loom checks that the access is exclusive.
        self.0.with_mut(|word| unsafe { *word = value });
    }
}

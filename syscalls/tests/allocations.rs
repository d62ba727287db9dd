//! The allocation counter, in a program that has installed it.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;

use aql_syscalls::{CountingAllocator, Threads, allocations, count};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new(std::alloc::System);

#[test]
fn every_way_to_allocate_is_counted() {
    let ((), made) = allocations(|| {
        black_box(Box::new(1));
        black_box(vec![0_u8; 64]).reserve(4096);
    })
    .unwrap();
    assert_eq!(made, 3);
}

#[test]
fn other_threads_are_not_counted() {
    let step = Barrier::new(2);
    let meet_twice = |between: fn()| {
        step.wait();
        between();
        step.wait();
    };
    thread::scope(|scope| {
        scope.spawn(|| meet_twice(|| drop(black_box(Box::new(1)))));
        assert_eq!(allocations(|| meet_twice(|| ())).unwrap().1, 0);
    });
}

#[test]
fn markers_are_not_counted() {
    let (made, _) = count(Threads::Caller, |probe| allocations(|| probe.phase("next"))).unwrap();
    assert_eq!(made.unwrap().1, 0);
}

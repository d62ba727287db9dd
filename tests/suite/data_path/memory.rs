//! Budgets and pools.

use crate::rig::{Gate, Rig, open};
use aql::{Buffer, Error, MemoryKind, Pool};

#[test]
fn running_out_names_the_kind_and_both_sizes() {
    const PETABYTE: u64 = 1 << 50;
    let agent = open();
    for wanted in [MemoryKind::Host, MemoryKind::Device] {
        let budget = agent.budget(wanted).unwrap();
        assert!(0 < budget.free && budget.free <= budget.total, "{budget:?}");
        let error = agent
            .buffer_in::<u8>(wanted, PETABYTE as usize)
            .unwrap_err();
        let Error::OutOfMemory {
            kind,
            requested,
            available,
            ..
        } = error
        else {
            panic!("{error:?}");
        };
        assert_eq!((kind, requested), (wanted, PETABYTE));
        assert!((1..=budget.total).contains(&available), "{error}");
        assert_eq!(
            agent.buffer_in::<u8>(wanted, 1).unwrap().to_vec().unwrap(),
            [0]
        );
    }
}

#[test]
fn a_pool_gives_and_takes_back_buffers_with_no_syscall() {
    let rig = Rig::new();
    let mut queue = rig.agent.queue().unwrap();
    let (mut host, mut device) = (
        rig.agent.host_pool(4, 50).unwrap(),
        rig.agent.pool(4, 2).unwrap(),
    );
    rig.prepare(&["count"]);
    let used = aql_syscalls::forbid(|| {
        for _ in 0..1000 {
            drop(device.take::<u32>(1).unwrap());
        }
        [(); 50].map(|()| {
            let mut counter = host.take(1).unwrap();
            rig.count(&mut queue, &mut counter);
            counter
        })
    });
    for counter in used.unwrap() {
        assert_eq!(*counter.view().unwrap(), [1]);
    }
}

#[test]
fn a_pools_buffers_do_not_overlap_and_outlive_it() {
    fn check<M>(mut pool: Pool<M>) {
        let len = pool.block_size();
        assert!(len >= 300);
        assert!(matches!(pool.take::<u8>(len + 1), Err(Error::Invalid(_))));
        let mut buffers: [Buffer<u8, M>; 4] = [(); 4].map(|()| pool.take(len).unwrap());
        assert!(matches!(pool.take::<u8>(1), Err(Error::OutOfMemory { .. })));
        drop(pool);
        for (buffer, value) in buffers.iter_mut().zip(1..) {
            buffer.write(0, &vec![value; len]).unwrap();
        }
        for (buffer, value) in buffers.iter().zip(1..) {
            assert_eq!(buffer.to_vec().unwrap(), vec![value; len]);
        }
    }
    let agent = open();
    check(agent.pool(300, 4).unwrap());
    check(agent.host_pool(300, 4).unwrap());
}

#[test]
fn a_block_comes_back_only_when_its_work_has_finished() {
    let rig = Rig::new();
    let (mut queue, mut pool) = (rig.small_queue(), rig.agent.pool(4, 1).unwrap());
    let gate = Gate::close(&mut queue);
    let done = rig.count(&mut queue, &mut pool.take(1).unwrap());
    assert!(matches!(
        pool.take::<u32>(1),
        Err(Error::OutOfMemory { .. })
    ));
    gate.open();
    done.wait().unwrap();
    assert_eq!(pool.take::<u32>(1).unwrap().to_vec().unwrap(), [1]);
}

//! Copies and fills.

use super::{pattern, series};
use crate::rig::{Gate, Rig, assert_pending, open};
use aql::packets::sdma::MAX_BYTES;
use aql::{CopyQueue, Error, Pod};
use std::fmt::Debug;

/// Starts and lengths, from one byte to more than one SDMA command can move.
const RANGES: [(usize, usize); 7] = [
    (0, 1),
    (1, 2),
    (3, 7),
    (4, 64),
    (5, 4097),
    (0, MAX_BYTES as usize),
    (1, MAX_BYTES as usize + 6),
];

#[test]
fn a_copy_moves_exactly_its_range_in_every_direction() {
    let agent = open();
    let mut copies = agent.copy_queue().unwrap();
    for (start, len) in RANGES {
        let (bytes, range) = (pattern(len), start..start + len);
        let source = agent.host_buffer_from(&bytes).unwrap();
        let [mut near, mut far] = [len + 2, range.end + 9].map(|len| agent.buffer(len).unwrap());
        let [mut back, mut last] = [(); 2].map(|()| agent.host_buffer(far.len()).unwrap());
        copies.copy(near.slice_mut(2..).unwrap(), &source).unwrap();
        copies
            .copy(far.slice_mut(range).unwrap(), near.slice(2..).unwrap())
            .unwrap();
        copies.copy(&mut back, &far).unwrap();
        copies.copy(&mut last, &back).unwrap();
        let expected = [vec![0; start], bytes, vec![0; 9]].concat();
        assert!(*last.view().unwrap() == *expected, "{len} bytes at {start}");
    }
}

#[test]
fn a_fill_sets_exactly_its_range_with_elements_of_each_size() {
    fn check<T: Pod + PartialEq + Debug>(copies: &mut CopyQueue, value: T) {
        for (start, bytes) in RANGES {
            let range = start..start + bytes.div_ceil(size_of::<T>());
            let mut buffer = copies.agent().buffer(range.end + 5).unwrap();
            copies
                .fill(buffer.slice_mut(range.clone()).unwrap(), value)
                .unwrap();
            let mut expected = vec![T::zeroed(); buffer.len()];
            expected[range.clone()].fill(value);
            assert!(
                buffer.to_vec().unwrap() == expected,
                "{value:?} in {range:?}"
            );
        }
    }
    let copies = &mut open().copy_queue().unwrap();
    check(copies, 0xA5_u8);
    check(copies, 0x0102_u16);
    check(copies, 0x0102_0304_u32);
}

#[test]
fn a_fills_pattern_starts_where_its_range_does() {
    let agent = open();
    let (mut copies, mut bytes) = (
        agent.copy_queue().unwrap(),
        agent.host_buffer::<u8>(14).unwrap(),
    );
    copies
        .fill(
            bytes.slice_mut(1..13).unwrap().cast().unwrap(),
            [1_u8, 2, 3, 4],
        )
        .unwrap();
    assert_eq!(
        *bytes.view().unwrap(),
        [0, 1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4, 0]
    );
}

#[test]
fn the_ring_wraps() {
    const COPIES: usize = 20_000;
    let agent = open();
    let mut copies = agent
        .queue_builder()
        .capacity(64)
        .wait_when_full(true)
        .build_copy()
        .unwrap();
    let from = agent.host_buffer_from(&pattern(COPIES)).unwrap();
    let mut to = agent.host_buffer(COPIES).unwrap();
    for at in 0..COPIES {
        copies
            .copy(to.slice_mut(at..=at).unwrap(), from.slice(at..=at).unwrap())
            .unwrap();
    }
    assert!(*to.view().unwrap() == *pattern(COPIES));
}

#[test]
fn a_full_copy_queue_says_so_and_recovers() {
    let rig = Rig::new();
    let (mut queue, mut counter) = (rig.small_queue(), rig.agent.buffer(1).unwrap());
    let mut copies = rig.agent.queue_builder().capacity(64).build_copy().unwrap();
    let gate = Gate::close(&mut queue);
    rig.count(&mut queue, &mut counter);
    let refusal = (0..=64).find_map(|value| copies.fill(&mut counter, value).err());
    assert!(matches!(refusal, Some(Error::Full)), "{refusal:?}");
    gate.open();
    copies.wait_idle().unwrap();
    copies.fill(&mut counter, 99).unwrap();
    assert_eq!(counter.to_vec().unwrap(), [99]);
}

#[test]
fn lengths_must_agree_and_may_be_zero() {
    let agent = open();
    let (mut copies, from) = (
        agent.copy_queue().unwrap(),
        agent.buffer_from(&[1_u8; 4]).unwrap(),
    );
    let mut to = agent.buffer(3).unwrap();
    assert!(matches!(
        copies.copy(&mut to, &from),
        Err(Error::Invalid(_))
    ));
    let nothing = copies.copy(to.slice_mut(..0).unwrap(), from.slice(4..).unwrap());
    nothing.unwrap().wait().unwrap();
    assert_eq!(to.to_vec().unwrap(), [0; 3]);
}

/// The host submits everything while the first step is held, and then only opens the gate.
#[test]
fn copies_and_kernels_are_ordered_on_the_device_with_no_syscall() {
    let rig = Rig::new();
    let agent = &rig.agent;
    let [mut upload, mut download] = [(); 2].map(|()| agent.copy_queue().unwrap());
    let (mut compute, input) = (
        agent.queue().unwrap(),
        agent.host_buffer_from(&series(640, |i| i)).unwrap(),
    );
    let [mut x, mut y] = [(); 2].map(|()| agent.buffer(64).unwrap());
    let mut output = agent.host_buffer(640).unwrap();
    let gate = Gate::close(&mut compute);
    rig.prepare(&["scale_add"]);
    let submitted = aql_syscalls::forbid(|| {
        for tile in (0..640).step_by(64).map(|start| start..start + 64) {
            upload
                .copy(&mut x, input.slice(tile.clone()).unwrap())
                .unwrap();
            rig.scale_add(&mut compute, &x, &mut y, [7, 2]);
            download.copy(output.slice_mut(tile).unwrap(), &y).unwrap();
        }
        [upload.barrier().unwrap(), download.barrier().unwrap()]
    });
    submitted.unwrap().into_iter().for_each(assert_pending);
    assert!(matches!(output.try_view(), Err(Error::Busy)));
    gate.open();
    assert_eq!(*output.view().unwrap(), series(640, |i| 7 * i + 2));
}

#[test]
fn a_copy_does_not_wait_for_a_kernel_that_only_shares_its_source() {
    let rig = Rig::new();
    let (mut queue, mut copies) = (rig.small_queue(), rig.agent.copy_queue().unwrap());
    let x = rig.agent.buffer_from(&[1, 2, 3]).unwrap();
    let (mut y, mut copy) = (
        rig.agent.buffer(3).unwrap(),
        rig.agent.host_buffer(3).unwrap(),
    );
    let _gate = Gate::close(&mut queue);
    let kernel = rig.scale_add(&mut queue, &x, &mut y, [1, 0]);
    copies.copy(&mut copy, &x).unwrap();
    assert_eq!(*copy.view().unwrap(), [1, 2, 3]);
    assert_pending(kernel);
}

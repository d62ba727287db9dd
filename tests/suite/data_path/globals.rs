//! Device globals, by name.

use crate::rig::Rig;
use aql::{Error, Grid, Module};

fn accumulator(module: &Module) -> u32 {
    let mut value = [0];
    module.read_global("accumulator", 0, &mut value).unwrap();
    value[0]
}

#[test]
fn the_host_and_kernels_see_each_others_writes() {
    let mut rig = Rig::new();
    let (mut queue, add) = (rig.small_queue(), rig.kernel("global_add"));
    let mut out = rig.agent.buffer::<u32>(1).unwrap();
    // SAFETY: the kernel writes one element, and the host uses the global only between launches.
    let mut add =
        |amount: u32| unsafe { queue.launch(&add, Grid::SINGLE, (&mut out, amount)) }.unwrap();
    assert_eq!(accumulator(&rig.module), 100);
    add(5);
    assert_eq!(accumulator(&rig.module), 105);
    add(1);
    rig.module
        .write_global("accumulator", 0, &[1000_u32])
        .unwrap();
    add(7);
    assert_eq!(out.to_vec().unwrap(), [1007]);
    assert_eq!(
        accumulator(&Rig::on(rig.agent).module),
        100,
        "each load has its own"
    );
}

#[test]
fn a_wrong_name_or_range_is_an_error() {
    let mut module = Rig::new().module;
    assert_eq!(module.global("accumulator").unwrap().1, 4);
    let missing = module
        .read_global("total", 0, &mut [0_u32])
        .unwrap_err()
        .to_string();
    assert!(
        missing.contains("`total`") && missing.contains("`accumulator`"),
        "{missing}"
    );
    for (start, len) in [(0, 2), (1, 1), (usize::MAX, 1)] {
        let written = module.write_global("accumulator", start, &vec![0_u32; len]);
        assert!(matches!(written, Err(Error::OutOfRange { .. })));
    }
    module.write_global::<u32>("accumulator", 1, &[]).unwrap();
    assert_eq!(accumulator(&module), 100);
}

//! Variables that the host reads and writes.

use crate::rig::{assert_says, compile, load, result, simulated};

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_constant_variable_can_be_written() {
    simulated(|_| {
        let (agent, mut module) = load(&compile("constant.hip"));
        assert_eq!(result(&agent, &module, "amplify"), 10);
        module.write_global("gain", 0, &[9]).unwrap();
        assert_eq!(result(&agent, &module, "amplify"), 90);
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_managed_variable_is_its_data_to_both_sides() {
    simulated(|_| {
        let (agent, mut module) = load(&compile("managed.hip"));
        assert_eq!(result(&agent, &module, "next"), 42);
        assert_eq!(module.global("total").unwrap().1, size_of::<i32>());
        module.write_global("total", 0, &[6]).unwrap();
        assert_eq!(result(&agent, &module, "next"), 7);
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn each_source_files_copy_of_a_variable_has_a_name() {
    simulated(|_| {
        let library = ["twins.hip -DUNIT=1", "twins.hip -DUNIT=2"].map(compile);
        let (agent, mut module) = load(&library.concat());
        for name in ["_ZL5level", "level"] {
            let refused = module.write_global(name, 0, &[9]);
            assert_says(refused, &["ambiguous", "`_ZL5level@0`", "`_ZL5level@1`"]);
        }
        module.write_global("level@1", 0, &[9]).unwrap();
        assert_eq!(result(&agent, &module, "read_level1"), 1);
        assert_eq!(result(&agent, &module, "read_level2"), 9);
    });
}

//! Finding a kernel, and what it takes.

use crate::rig::{assert_says, compile, load, result, simulated};
use aql::ParameterKind::{Buffer, GroupPointer, Value};

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn copies_of_a_kernel_are_one_unless_they_differ() {
    simulated(|_| {
        let library = ["twins.hip -DUNIT=1", "twins.hip -DUNIT=2"].map(compile);
        let (agent, module) = load(&library.concat());
        assert_says(module.kernel("_ZL5whichPi"), &["ambiguous", "@0", "@1"]);
        assert_eq!(result(&agent, &module, "_ZL5whichPi@0"), 1);
        assert_eq!(result(&agent, &module, "which@1"), 2);

        assert_eq!(result(&agent, &module, "answer<42>"), 42);
        for copy in ["answer<42>@0", "answer<42>@1", "answer@0"] {
            assert_eq!(result(&agent, &module, copy), 42);
        }
        assert_says(module.kernel("answer@1"), &["ambiguous"]);
        assert!(module.kernel("answer<7>@0").is_err());
        assert_eq!(result(&agent, &module, "void answer<7>(int *)"), 7);
        assert_says(module.kernel("answer"), &["ambiguous", "<7>", "<42>"]);
        assert_says(
            module.kernel("anwser<42>"),
            &["first: `_Z6answerILi42EEvPi`"],
        );
        assert!(
            module
                .kernel_names()
                .all(|name| module.kernel(name).is_ok())
        );
        assert_eq!(module.kernel_names().count(), 11);
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_number_runs_the_copy_of_that_file() {
    simulated(|_| {
        let library = ["twins.hip -DUNIT=1", "twins.hip -DUNIT=2"].map(compile);
        let (agent, module) = load(&library.concat());
        let results = ["local", "apply", "shared"]
            .map(|name| [0, 1].map(|file| result(&agent, &module, &format!("{name}@{file}"))));
        assert_eq!(results, [[1, 2]; 3]);
        for name in ["local", "apply"] {
            assert_says(module.kernel(name), &["ambiguous", "@0", "@1"]);
        }
        assert_eq!(result(&agent, &module, "shared"), 1);
    });
}

#[test]
fn parameters_have_kinds_and_names() {
    simulated(|_| {
        let (_, module) = load(include_bytes!("../../codeobj/tests/fixtures/v6.hsaco"));
        let mixed = module.kernel("mixed").unwrap();
        let parameters = mixed.parameters().iter();
        let described = parameters.map(|it| (it.name.unwrap(), it.kind.unwrap()));
        assert!(described.eq([
            ("out", Buffer),
            ("small", Value),
            ("wide", Value),
            ("dynamic", GroupPointer { align: 16 }),
        ]));
        assert!(mixed.uses_dynamic_group_memory() && !mixed.uses_dynamic_stack());
    });
}

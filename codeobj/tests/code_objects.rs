//! Kernel tables, globals and images, against what `fixtures/features.cl` declares.

mod common;

use aql_codeobj::{CodeObject, Error, Hidden, HostService, ParameterKind};
use common::*;

fn read<const N: usize>(image: &[u8], offset: u64) -> [u8; N] {
    *image[offset as usize..].first_chunk().unwrap()
}

fn pointer(object: &CodeObject, image: &[u8], name: &str) -> u64 {
    u64::from_le_bytes(read(image, object.global(name).unwrap().offset()))
}

#[test]
fn each_version_gives_its_target_and_wave_size() {
    for (file, version, id, wave32) in [
        (V4, 4, "gfx90a:xnack-", false),
        (V5, 5, "gfx1100", true),
        (V6, 6, "gfx9-4-generic", false),
    ] {
        let object = only(file);
        assert_eq!((object.version(), object.target()), (version, target(id)));
        assert_eq!(object.kernel("mixed").unwrap().is_wave32(), wave32);
        assert_eq!(object.as_bytes(), file);
    }
}

#[test]
fn a_kernel_is_described_as_its_source_declares_it() {
    for object in [V4, V5, V6].map(only) {
        let mixed = object.kernel("mixed").unwrap();
        let parameters = mixed.parameters().iter();
        let parameters = parameters.map(|p| (p.name().unwrap(), p.offset(), p.size(), p.kind()));
        assert_eq!(
            parameters.collect::<Vec<_>>(),
            [
                ("out", 0, 8, ParameterKind::Buffer),
                ("small", 8, 1, ParameterKind::Value),
                ("wide", 16, 8, ParameterKind::Value),
                ("dynamic", 24, 4, ParameterKind::GroupPointer { align: 16 }),
            ]
        );
        assert_eq!((mixed.kernarg_size(), mixed.kernarg_align()), (28, 16));
        assert_eq!((mixed.group_size(), mixed.private_size()), (128, 0));
        assert_eq!(mixed.required_workgroup_size(), Some([8, 4, 2]));
        assert_eq!(mixed.max_workgroup_size(), 64);
        assert_eq!(mixed.host_services().count(), 0);
        assert!(!mixed.uses_dynamic_stack());

        let stack = object.kernel("stack").unwrap();
        assert_eq!(stack.required_workgroup_size(), None);
        assert!(stack.uses_dynamic_stack());
        assert_eq!(stack.needs_uniform_workgroups(), object.version() > 4);
    }
}

#[test]
fn hidden_arguments_lie_where_each_version_puts_them() {
    use {Hidden::*, HostService::*};
    let v4 = [
        (0, GlobalOffset(0)),
        (16, GlobalOffset(2)),
        (24, Service(Hostcall)),
        (48, Service(MultigridSync)),
    ];
    let v5 = [
        (4, BlockCount(1)),
        (12, GroupSize(0)),
        (22, Remainder(2)),
        (48, GlobalOffset(1)),
        (64, GridDimensions),
        (80, Service(Hostcall)),
        (96, Service(Heap)),
        (104, Service(DefaultQueue)),
        (112, Service(CompletionAction)),
        (200, QueueAddress),
    ];
    for (file, expected) in [(V4, &v4[..]), (V5, &v5), (V6, &v5)] {
        let object = only(file);
        let kernel = object.kernel("everything_hidden").unwrap();
        assert_eq!(kernel.parameters().len(), 1);
        for &(offset, kind) in expected {
            let hidden = kernel.hidden_arguments().iter().find(|h| h.kind() == kind);
            assert_eq!(hidden.map(|h| h.offset()), Some(8 + offset), "{kind:?}");
        }
        assert!(kernel.host_services().any(|service| service == Hostcall));
    }
}

#[test]
fn the_image_holds_globals_descriptors_and_relocated_pointers() {
    for object in [V4, V5, V6].map(only) {
        let image = object.image(BASE).unwrap();
        assert_eq!(image.len() as u64, object.image_size());
        assert!(image.ends_with(&[0; 4096]));
        let int = |offset| u32::from_le_bytes(read(&image, offset));

        let [limit, values, zeros] =
            ["limit", "values", "zeros"].map(|n| object.global(n).unwrap());
        assert_eq!((int(limit.offset()), limit.is_writable()), (99, false));
        assert_eq!((values.size(), values.is_writable()), (16, true));
        assert_eq!(read(&image, zeros.offset()), [0; 8192]);
        assert_eq!(int(pointer(&object, &image, "to_exported") - BASE), 30);
        assert_eq!(int(pointer(&object, &image, "to_unexported") - BASE), 77);
        assert_eq!(
            int(object.kernel("mixed").unwrap().descriptor_offset()),
            128
        );
    }
}

#[test]
fn each_relocation_type_writes_its_part_of_the_address() {
    let entries = (section(V5, ".rela.dyn")..).step_by(24);
    let kind_at = entries.map(|at| at + 8).find(|&at| V5[at] == 3).unwrap();
    let relocated = |kind| {
        let object = only(&patched(V5, kind_at, &[kind]));
        Ok(pointer(&object, &object.image(BASE)?, "to_exported"))
    };
    let address = BASE + only(V5).global("values").unwrap().offset() + 8;
    assert_eq!(relocated(0), Ok(0));
    assert_eq!(relocated(1), Ok(address & 0xffff_ffff));
    assert_eq!(relocated(2), Ok(address >> 32));
    assert_eq!(relocated(3), Ok(address));
    assert_eq!(relocated(6), Ok(address & 0xffff_ffff));
    assert_eq!(
        relocated(4),
        Err(Error::Unsupported("relocation type 4".into()))
    );
}

#[test]
fn an_object_that_cannot_be_loaded_can_be_inspected() {
    let object = only(INCOMPLETE);
    let mut services = object.kernel("get").unwrap().host_services();
    assert!(services.any(|service| service == HostService::Constructors));
    assert_eq!(
        object.image(BASE),
        Err(Error::UndefinedSymbol("elsewhere".into()))
    );
}

#[test]
fn a_base_must_be_aligned_and_leave_room() {
    for base in [BASE + 256, !0xfff] {
        assert!(matches!(only(V5).image(base), Err(Error::BadBase { .. })));
    }
}

#[test]
fn an_unknown_name_gets_a_list_of_those_present() {
    let object = only(V5);
    assert_eq!(
        object.kernel("mix").unwrap_err().to_string(),
        "no kernel named `mix`; the code object has mixed, stack, everything_hidden"
    );
    assert_eq!(
        object.global("mixed.kd").unwrap_err().to_string(),
        "no device global named `mixed.kd`; the code object has \
         limit, to_exported, to_unexported, values, zeros"
    );
}

#[test]
fn each_flaw_is_named() {
    let descriptor = only(V5).kernel("mixed").unwrap().descriptor_offset() as usize;
    let value_of = |key: &[u8]| V5.windows(key.len()).position(|w| w == key).unwrap() + key.len();
    let first_load = 64 + 56;
    for (file, expected) in [
        (patched(V5, 7, &[65]), "compile for amdgcn-amd-amdhsa"),
        (patched(V5, 8, &[1]), "code object version 3"),
        (patched(V5, 8, &[5]), "code object version 7"),
        (patched(V5, 16, &[1]), "link it with ld.lld"),
        (patched(V6, E_FLAGS + 3, &[0]), "lacks its generic version"),
        (patched(V5, first_load + 32, &[0xff; 4]), "outside the file"),
        (
            patched(V5, first_load + 40, &[0xff; 8]),
            "limit of 2147483648",
        ),
        (patched(V5, descriptor + 16, &[4]), "misplaced entry point"),
        (
            patched(V5, value_of(b".kernarg_segment_size"), &[27]),
            "outside the argument block",
        ),
        (
            patched(V5, value_of(b".kernarg_segment_align"), &[24]),
            "argument alignment",
        ),
        (patched(V5, section(V5, ".note") + 8, &[33]), "no metadata"),
    ] {
        let message = refusal(&file).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

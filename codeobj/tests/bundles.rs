//! Every container gives the same objects, and the right one is chosen for a GPU.

mod common;

use aql_codeobj::{CodeObject, Error, Reader, Target};
use common::*;

#[test]
fn every_form_of_bundle_gives_back_its_files() {
    let forms = [PLAIN, ZSTD_V2, ZSTD_V3].map(<[u8]>::to_vec);
    for form in forms.into_iter().chain(repackaged()) {
        // Repeating it shows that its end is found, with and without padding.
        let file = [&form[..], &form, &[0; 100], &form].concat();
        let objects = Reader::new(&file).objects().unwrap();
        let files = objects.iter().map(CodeObject::as_bytes);
        assert!(files.eq([V4, V5, V6].repeat(3)), "{:?}", &form[..8]);
    }
}

#[test]
fn a_host_library_gives_an_object_from_each_bundle_that_has_one() {
    let kernels = |gpu| -> Vec<_> {
        let objects = Reader::new(LIBRARY).select(target(gpu)).unwrap();
        let kernels = objects.iter().flat_map(CodeObject::kernels);
        kernels.map(|kernel| kernel.name().to_owned()).collect()
    };
    assert_eq!(kernels("gfx1100"), ["first", "second"]);
    assert_eq!(kernels("gfx906:sramecc+:xnack-"), ["first", "third"]);
    let objects = Reader::new(LIBRARY).select(target("gfx906")).unwrap();
    assert!(objects.iter().map(CodeObject::bundle_index).eq([0, 2]));
}

#[test]
fn the_most_specific_object_wins_in_any_order() {
    let gfx942 = |modes| patched(V6, E_FLAGS, &[0x4c, modes, 0, 0]);
    let (any, xnack_on, sramecc_off) = (gfx942(0b0101), gfx942(0b0111), gfx942(0b1001));
    let mut files = [V6, &any, &xnack_on, &sramecc_off];
    for _ in 0..files.len() {
        files.rotate_left(1);
        for (gpu, expected) in [
            ("gfx942:sramecc+:xnack+", "gfx942:xnack+"),
            ("gfx942:sramecc-:xnack-", "gfx942:sramecc-"),
            ("gfx942:sramecc+:xnack-", "gfx942"),
            ("gfx950:sramecc+:xnack+", "gfx9-4-generic"),
        ] {
            let chosen = Reader::new(&bundle(&files, 1)).select(target(gpu)).unwrap();
            assert_eq!(chosen[0].target(), target(expected));
        }
    }
}

#[test]
fn a_mismatch_names_both_sides() {
    let error = Reader::new(ZSTD_V3).select(target("gfx90a:sramecc+:xnack+"));
    assert_eq!(
        error.unwrap_err().to_string(),
        "the code is for gfx90a:xnack-, gfx1100, gfx9-4-generic, \
         but the GPU is gfx90a:sramecc+:xnack+; compile it for gfx90a"
    );
}

#[test]
fn foreign_entries_do_not_hide_a_usable_one() {
    let (version_3, future_gpu) = (patched(V5, 8, &[1]), patched(V5, E_FLAGS, &[0xf0]));
    let select = |files: &[&[u8]]| Reader::new(&bundle(files, 1)).select(target("gfx1100"));
    let chosen = select(&[b"BC\xc0\xde", &version_3, V5, &future_gpu]).unwrap();
    assert!(chosen[0].as_bytes() == V5);
    assert!(matches!(select(&[&version_3]), Err(Error::Unsupported(_))));
    assert_eq!(only(&future_gpu).target().to_string(), "unknown-0xf0");
}

#[test]
fn other_files_are_told_apart() {
    assert_eq!(refusal(b""), Error::Unrecognized);
    assert_eq!(refusal(b".version 8.0\n.target sm_90"), Error::Unrecognized);
    assert_eq!(refusal(&bundle(&[b"host"], 1)), Error::NoDeviceCode);
    let host_binary = patched(V5, 18, &[62]);
    assert_eq!(refusal(&host_binary), Error::NoDeviceCode);
    for field in [4, 6] {
        assert!(matches!(
            refusal(&patched(ZSTD_V3, field, &[9])),
            Error::Unsupported(_)
        ));
    }
}

#[test]
fn gpu_code_in_another_form_is_named() {
    let spir_v = b"\x03\x02\x23\x07\0\0\x01\0";
    let name = LIBRARY.windows(16).position(|it| it == b".hipFatBinSegmen");
    let split = patched(LIBRARY, name.unwrap(), b".rocm_kpack_ref\0");
    for (file, kind) in [
        (&spir_v[..], "SPIR-V"),
        (&bundle(&[b"", spir_v], 1), "SPIR-V"),
        (&bundle(&[b"BC\xc0\xde"], 1), "bitcode"),
        (b"!<arch>\n/               ", "static archive"),
        (b"!<thin>\n", "static archive"),
        (b"KPAK\x01\0\0\0", "kpack archive"),
        (&split, "moved to a kpack archive"),
    ] {
        let chosen = Reader::new(file).select(target("gfx1100")).unwrap_err();
        assert_eq!(chosen, refusal(file));
        assert!(chosen.to_string().contains(kind), "{chosen}");
    }
}

#[test]
fn the_drivers_version_names_a_processor() {
    let name = |version| Target::from_kfd(version, true, false).map(|gpu| gpu.to_string());
    assert_eq!(name(90010).unwrap(), "gfx90a:sramecc-:xnack+");
    assert_eq!(name(100_100).unwrap(), "gfx1010:xnack+");
    assert_eq!(name(110_501).unwrap(), "gfx1151");
    // Written out, 1.0.48 would read gfx1030.
    assert_eq!([0, 130_000, 10_048].map(name), [None, None, None]);
}

#[test]
fn a_target_id_is_checked() {
    for id in [
        "",
        "gfx9",
        "gfx1100:xnack+",
        "gfx90a:xnack",
        "gfx90a:xnack+:xnack-",
    ] {
        assert_eq!(id.parse::<Target>(), Err(Error::UnknownTarget(id.into())));
    }
}

#[test]
fn the_shipped_kernels_load_on_every_supported_gpu() {
    let gpus = (90_000..=120_001).filter_map(|version| Target::from_kfd(version, false, true));
    // Clang 22 does not compile for these two.
    let gpus = gpus.filter(|gpu| !["gfx940", "gfx941"].contains(&&*gpu.processor().to_string()));
    let gpus: Vec<_> = gpus.collect();
    assert_eq!(gpus.len(), 31);
    for gpu in gpus {
        let object = &Reader::new(aql_kernels::AMDGPU).select(gpu).unwrap()[0];
        object.image(BASE).unwrap();
        assert!(object.global("accumulator").unwrap().is_writable());
        assert!(object.kernel("vector_add").unwrap().reads_dispatch_packet());
        assert!(!object.kernel("checksum").unwrap().reads_dispatch_packet());
        for kernel in object.kernels() {
            let name = kernel.name();
            assert_eq!(kernel.private_size() > 0, name == "scratch", "{gpu} {name}");
            assert_eq!(
                kernel.hidden_arguments().is_empty(),
                name != "hidden",
                "{gpu} {name}"
            );
            assert_eq!(kernel.host_services().count(), 0, "{gpu} {name}");
            assert!(!kernel.needs_uniform_workgroups(), "{gpu} {name}");
        }
    }
}

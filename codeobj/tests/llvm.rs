//! Agreement with LLVM's own tools.

mod common;

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use aql_codeobj::{CodeObject, Reader};
use common::*;

const ROCRAND: &str = "/usr/lib/x86_64-linux-gnu/librocrand.so.1";

/// Runs a shell command in a new folder where the file `input` holds `input`.
fn run(command: &str, input: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), input).unwrap();
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-ec", command])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{command}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

fn text(command: &str, input: &[u8]) -> String {
    String::from_utf8(run(command, input)).unwrap()
}

type Fields<'a> = HashMap<&'a str, &'a str>;

/// The fields and the arguments of each kernel in the YAML that llvm-readelf prints.
fn kernels_of(notes: &str) -> Vec<(Fields<'_>, Vec<Fields<'_>>)> {
    let mut kernels = Vec::new();
    for line in notes.lines() {
        let Some((indent, (key, value))) = line
            .split_once('.')
            .and_then(|(indent, field)| Some((indent, field.split_once(':')?)))
        else {
            continue;
        };
        if indent == "  - " {
            kernels.push((Fields::new(), Vec::new()));
        }
        let Some((fields, arguments)) = kernels.last_mut() else {
            continue;
        };
        if indent == "      - " {
            arguments.push(Fields::new());
        }
        match indent.len() {
            4 => fields.insert(key, value.trim()),
            8 => arguments.last_mut().unwrap().insert(key, value.trim()),
            _ => None,
        };
    }
    kernels
}

fn assert_agrees_with_readelf(object: &CodeObject) {
    let dump = text(
        "llvm-readelf-22 --notes --dyn-syms input",
        object.as_bytes(),
    );
    let id = dump.split("amdgcn-amd-amdhsa--").nth(1).unwrap();
    assert_eq!(
        Some(&*object.target().to_string()),
        id.split(['\'', '\n']).next()
    );

    let expected = kernels_of(&dump);
    assert_eq!(object.kernels().len(), expected.len());
    for (kernel, (fields, arguments)) in object.kernels().iter().zip(expected) {
        assert_eq!(kernel.name(), fields["name"]);
        for (key, ours) in [
            ("kernarg_segment_size", kernel.kernarg_size()),
            ("group_segment_fixed_size", kernel.group_size()),
            ("private_segment_fixed_size", kernel.private_size()),
            ("max_flat_workgroup_size", kernel.max_workgroup_size()),
            ("wavefront_size", if kernel.is_wave32() { 32 } else { 64 }),
        ] {
            assert_eq!(ours.to_string(), fields[key], "{key} of {}", kernel.name());
        }

        let parameters = kernel
            .parameters()
            .iter()
            .map(|p| (p.offset(), p.size(), false));
        let hidden = kernel
            .hidden_arguments()
            .iter()
            .map(|h| (h.offset(), h.size(), true));
        let used = arguments
            .iter()
            .filter(|a| a["value_kind"] != "hidden_none");
        let used = used.map(|a| {
            let [offset, size] = ["offset", "size"].map(|key| a[key].parse().unwrap());
            (offset, size, a["value_kind"].starts_with("hidden_"))
        });
        assert!(parameters.chain(hidden).eq(used), "{kernel:?}");

        let symbol = format!(" {}", fields["symbol"]);
        let row = dump
            .lines()
            .find(|l| l.contains("OBJECT") && l.ends_with(&symbol));
        let address = row.unwrap().split_whitespace().nth(1).unwrap();
        assert_eq!(format!("{:016x}", kernel.descriptor_offset()), address);

        let function = format!(" {}", kernel.name());
        let mut rows = dump.lines();
        let row = rows.find(|l| l.contains("FUNC") && l.ends_with(&function));
        let row: Vec<_> = row.unwrap().split_whitespace().collect();
        let code = kernel.code();
        assert_eq!(format!("{:016x}", code.start), row[1]);
        assert_eq!((code.end - code.start).to_string(), row[2]);
    }
}

#[test]
#[ignore = "needs llvm-22 and Debian 12's librocrand1"]
fn rocrand_agrees_with_readelf() {
    let library = fs::read(ROCRAND).expect(ROCRAND);
    let objects = Reader::new(&library).objects().unwrap();
    assert_eq!(objects.len(), 7);
    for object in objects {
        assert_eq!(object.kernels().len(), 80);
        assert_agrees_with_readelf(&object);
        object.image(BASE).unwrap();
    }
}

#[test]
#[ignore = "needs llvm-22"]
fn our_own_code_agrees_with_readelf() {
    for file in [PLAIN, LIBRARY, INCOMPLETE, aql_kernels::AMDGPU] {
        let objects = Reader::new(file).objects().unwrap();
        objects.iter().for_each(assert_agrees_with_readelf);
    }
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn every_processor_of_clang_has_its_name_and_modes() {
    const CLANG: &str = "clang-22 --target=amdgcn-amd-amdhsa -nogpulib -mcode-object-version=6";
    let list = text(&format!("{CLANG} --print-supported-cpus 2>&1"), b"");
    let names: Vec<_> = list
        .lines()
        .filter(|l| l.starts_with("\tgfx"))
        .map(str::trim)
        .collect();
    assert!(names.len() >= 53, "{list}");
    for name in names {
        let build =
            format!("{CLANG} -mcpu={name} -xc -c input && ld.lld-22 -shared input.o && cat a.out");
        let object = only(&run(
            &build,
            b"__attribute__((amdgpu_kernel)) void f(void) {}",
        ));
        let (found, ours) = (object.target(), target(name));
        assert_eq!(found.processor(), ours.processor());
        assert_eq!(
            (found.xnack(), found.sramecc()),
            (ours.xnack(), ours.sramecc()),
            "{name}"
        );
        assert_eq!(found.processor().is_generic(), name.ends_with("-generic"));
    }
}

#[test]
#[ignore = "needs clang-tools-22"]
fn the_bundler_accepts_the_forms_that_the_tests_make() {
    let unbundle = "clang-offload-bundler-22 --unbundle --type=o --input=input --output=output \
                    --targets=hipv4-amdgcn-amd-amdhsa--gfx1100 && cat output";
    for form in repackaged() {
        assert!(run(unbundle, &form) == V5, "{:?}", &form[..8]);
    }
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn copies_of_a_kernel_share_a_fingerprint_only_if_they_do_the_same() {
    for (gpu, level) in [
        ("gfx942", 2),
        ("gfx1030", 2),
        ("gfx1100", 0),
        ("gfx1201", 2),
    ] {
        for (part, count) in [
            ("PLAIN", 11),
            ("PADDED", 11),
            ("VARIABLES", 13),
            ("SETTINGS", 13),
            ("TABLES", 28),
        ] {
            let [first, second] = [1, 2].map(|unit| {
                let build = format!(
                    "clang-22 -xhip -O{level} -nogpulib -nogpuinc --cuda-device-only \
                     --offload-arch={gpu} -DUNIT={unit} -D{part} input -o output && cat output"
                );
                only(&run(&build, include_bytes!("fixtures/copies.hip")))
            });
            assert_eq!(first.kernels().len(), count);
            let misjudged = first.kernels().iter().filter(|kernel| {
                let (name, ours) = (kernel.name(), first.fingerprint(kernel));
                let theirs = second.fingerprint(second.kernel(name).unwrap());
                let same = name.contains("same_") || part == "PLAIN" && name.contains("plain_");
                same != (ours.is_some() && ours == theirs)
            });
            let misjudged: Vec<_> = misjudged.map(|kernel| kernel.name()).collect();
            assert!(misjudged.is_empty(), "{part} on {gpu}: {misjudged:?}");
        }
    }
}

#[test]
#[ignore = "needs llvm-22 and Debian 12's librocrand1"]
fn rocrands_names_demangle_as_llvm_has_them() {
    let library = fs::read(ROCRAND).expect(ROCRAND);
    let object = &Reader::new(&library).select(target("gfx1030")).unwrap()[0];
    let names: Vec<_> = object.kernels().iter().map(|it| it.name()).collect();
    let theirs = text("llvm-cxxfilt-22 <input", names.join("\n").as_bytes());
    assert_eq!(theirs.lines().count(), 80);
    for (name, theirs) in names.into_iter().zip(theirs.lines()) {
        let ours = aql_codeobj::demangle(name).expect(name);
        assert_eq!(ours.replace(' ', ""), theirs.replace(' ', ""));
    }
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn printf_formats_need_not_be_utf8() {
    let build = "clang-22 -xcl -O2 -nogpulib --target=amdgcn-amd-amdhsa -mcpu=gfx942 -c input \
                 && ld.lld-22 -shared input.o && cat a.out";
    let source = br#"int printf(constant const char *, ...);
                     kernel void greet(int n) { printf("caf\xe9 %d", n); }"#;
    let object = only(&run(build, source));
    let [format] = object.printf_formats() else {
        panic!("{:?}", object.printf_formats());
    };
    assert!(format.starts_with(b"1:1:4:caf") && format.ends_with(b" %d"));
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn dynamic_group_memory_is_found_where_the_metadata_is_silent() {
    let source = br#"
        #define KERNEL extern "C" __attribute__((global)) void
        extern __attribute__((shared)) int dynamic[];
        __attribute__((shared)) int fixed[64];
        KERNEL yes_word(int *out) { *out = dynamic[*out]; }
        KERNEL yes_byte(int *out) { *out = ((char *)dynamic)[*out]; }
        KERNEL no_fixed(int *out) { fixed[out[1]] = 1; *out = fixed[*out]; }
        KERNEL no_lanes(int *out) { *out = __builtin_amdgcn_ds_bpermute(out[1], *out); }
        KERNEL no_swizzle(int *out) { *out = __builtin_amdgcn_ds_swizzle(*out, 0x41f); }"#;
    let build = "clang-22 -xhip -O2 -nogpulib -nogpuinc --cuda-device-only -mcode-object-version=4 \
                 --offload-arch=gfx942,gfx1030,gfx1100,gfx1201 input -o output && cat output";
    let objects = Reader::new(&run(build, source)).objects().unwrap();
    assert_eq!(objects.len(), 4);
    for object in &objects {
        let kernels = object.kernels().iter();
        let users = kernels.filter(|kernel| object.uses_dynamic_group_memory(kernel));
        let users: Vec<_> = users.map(|kernel| kernel.name()).collect();
        assert_eq!(users, ["yes_word", "yes_byte"], "{}", object.target());
    }
}

//! Has a C compiler compare everything that this crate and `aql-packets` define with the real
//! headers. `AQL_HEADERS` lists the folders that hold them; `.ci/checks/abi` fetches them.

mod commands;
mod hsa;

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

/// A C file of static assertions.
struct Claims(String);

impl Claims {
    fn about(headers: &[&str]) -> Self {
        let all = ["stddef.h", "stdint.h"].iter().chain(headers);
        Self(all.map(|header| format!("#include <{header}>\n")).collect())
    }

    fn equal(&mut self, expression: &str, ours: u64) {
        let claim = format!("(uint64_t)({expression}) == {ours:#x}ull");
        writeln!(self.0, "_Static_assert({claim}, \"ours is {ours:#x}\");").unwrap();
    }

    /// Each field is a name, an offset and a size.
    fn layout(&mut self, name: &str, size: usize, fields: &[(&str, usize, usize)]) {
        self.equal(&format!("sizeof({name})"), size as u64);
        for &(fields, offset, size) in fields {
            // One field of ours may stand for a run of theirs, given as `first..last`.
            let (first, last) = fields.split_once("..").unwrap_or((fields, fields));
            self.equal(&format!("offsetof({name}, {first})"), offset as u64);
            let end = format!("offsetof({name}, {last}) + sizeof((({name} *)0)->{last})");
            self.equal(&end, (offset + size) as u64);
        }
    }

    fn compile(&self) -> Result<(), String> {
        let folders = std::env::var_os("AQL_HEADERS").expect("AQL_HEADERS is not set");
        let mut compiler = Command::new("cc");
        for folder in std::env::split_paths(&folders) {
            compiler.arg("-isystem").arg(folder);
        }
        compiler.args(["-fsyntax-only", "-xc", "-"]);
        let mut compiler = (compiler
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn())
        .unwrap();
        (compiler.stdin.take().unwrap().write_all(self.0.as_bytes())).unwrap();
        let output = compiler.wait_with_output().unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr).into_owned();
        output.status.success().then_some(()).ok_or(complaints)
    }

    fn verify(mut self) {
        if let Err(complaints) = self.compile() {
            panic!("{complaints}");
        }
        self.equal("1", 2);
        assert!(self.compile().is_err(), "a false claim passes");
    }
}

#[test]
#[ignore = "needs a C compiler and Linux's headers"]
fn ioctls_match_linux() {
    let mut claims = Claims::about(&["kfd_ioctl.h", "kfd_sysfs.h"]);
    for &(name, value) in super::REQUESTS.iter().chain(super::CONSTANTS) {
        // Some flags are `int`s with the sign bit set.
        claims.equal(&format!("(uint32_t)({name})"), value);
    }
    for &(name, size, fields) in super::STRUCTURES {
        claims.layout(&format!("struct {name}"), size, fields);
    }
    claims.verify();
}

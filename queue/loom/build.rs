//! Switches the shim to loom for this crate alone, so that the models need no `RUSTFLAGS`.

fn main() {
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rustc-cfg=aql_loom");
}

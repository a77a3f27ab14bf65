//! Packs the program's relocations where its C library can read them. Unpacked, they take 0.4 MiB of resident memory.

use std::env::var;
use std::process::Command;

/// The minor version of glibc 2 that first could.
const FIRST_MINOR: u32 = 36;

fn glibc_minor() -> Option<u32> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    String::from_utf8(output.stdout).ok()?.trim().split('.').nth(1)?.parse().ok()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var("HOST") == var("TARGET") && glibc_minor() >= Some(FIRST_MINOR) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

//! Where `tests/fetch-tools` puts programs.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};

pub fn cache() -> PathBuf {
    let default = || format!("/var/tmp/pgxact-exporter-{}", nix::unistd::geteuid()).into();
    std::env::var_os("PGXACT_CACHE").map_or_else(default, PathBuf::from)
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub fn program(name: &str) -> PathBuf {
    let path = cache().join("bin").join(name);
    assert!(path.exists(), "{} is missing; `make test` fetches it", path.display());
    path
}

/// `flavour` is a major version, or `translated`.
pub(crate) fn postgresql(flavour: &str) -> PathBuf {
    let path = cache().join(format!("postgresql-{flavour}/bin"));
    assert!(path.exists(), "PostgreSQL {flavour} is missing; `make test` fetches it where micromamba is installed");
    path
}

/// Those in `PGXACT_MAJORS`, or else all that have been fetched.
pub fn majors() -> Vec<u32> {
    let majors: Vec<u32> = match std::env::var("PGXACT_MAJORS") {
        Ok(list) => list.split_whitespace().map(|major| major.parse().unwrap()).collect(),
        Err(_) => (13..=18).filter(|major| cache().join(format!("postgresql-{major}/bin")).exists()).collect(),
    };
    assert!(!majors.is_empty(), "PostgreSQL is missing; `make test` fetches it");
    majors
}

pub fn newest() -> u32 {
    majors().into_iter().max().unwrap()
}

/// Runs the test on each, even after a failure, and then names all that failed.
pub fn on_majors(majors: impl IntoIterator<Item = u32>, test: impl Fn(u32)) {
    let fails = |&major: &u32| {
        println!("PostgreSQL {major}");
        std::panic::catch_unwind(AssertUnwindSafe(|| test(major))).is_err()
    };
    let failed: Vec<_> = majors.into_iter().filter(fails).collect();
    assert!(failed.is_empty(), "failed on PostgreSQL {failed:?}");
}

pub fn on_every_major(test: impl Fn(u32)) {
    on_majors(majors(), test);
}

/// For a test that is too slow to run on all.
pub fn on_oldest_and_newest(test: impl Fn(u32)) {
    on_majors(BTreeSet::from([majors().into_iter().min().unwrap(), newest()]), test);
}

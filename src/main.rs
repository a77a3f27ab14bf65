//! A Prometheus exporter for the PostgreSQL failures in which one transaction harms a whole cluster.
//! docs/architecture.md is the map.

mod cli;
mod config;
mod daemon;
mod diagnose;
mod duplex;
mod engine;
mod file;
mod history;
mod http;
mod label;
mod limits;
mod metric;
mod pem;
mod pg;
mod position;
mod render;
mod sample;
mod sampler;
mod signals;
mod snapshot;
mod task;
#[cfg(test)]
mod tests;
mod text;
mod time;

fn main() -> std::process::ExitCode {
    task::abort_on_panic();
    cli::main()
}

/// The same cases on every run, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 1_000, rng_seed: RngSeed::Fixed(10_187), failure_persistence: None, ..Config::default() }
}

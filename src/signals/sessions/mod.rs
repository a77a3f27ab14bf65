//! What the sessions are doing, how long they have waited, and how many transactions get done.

mod metrics;
mod throughput;
mod track;

pub use track::{Activity, Tracker, View};

//! What the sessions are doing, how long they have waited, and how many transactions get done.

mod metrics;
mod queues;
mod throughput;
mod track;

pub use queues::Queue;
pub use track::{Activity, Tracker, View, Waiter};

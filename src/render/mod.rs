//! Snapshots as Prometheus, programs and people read them.

pub mod metrics;
pub mod overview;
mod own_metrics;
pub mod page;
pub mod runbooks;
pub mod terminal;
pub mod wire;
mod wording;

//! Snapshots as Prometheus, programs and people read them.

pub mod markdown;
pub mod metrics;
pub mod overview;
mod own_metrics;
pub mod page;
mod past;
pub mod runbooks;
pub mod terminal;
mod wording;

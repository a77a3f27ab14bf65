//! Subtransaction overflow over time.

mod metrics;
mod recurrence;
mod track;

pub use track::{Tracker, View};

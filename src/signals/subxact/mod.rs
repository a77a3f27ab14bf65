//! Subtransaction overflow over time.

mod metrics;
mod track;

pub use track::{Tracker, View};

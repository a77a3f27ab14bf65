//! Whether a node lets us in, and for how long it has not.

mod detachment;
mod metrics;
mod track;

pub use track::{Pending, Tracker, View};

//! Pressure on the small caches in front of pg_subtrans, pg_xact and their kin.

mod metrics;
mod track;

pub use track::{Slru, Tracker, View, subtrans_cache_xids};

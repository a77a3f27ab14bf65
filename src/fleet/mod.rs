//! The shell around the engines: a poller for each node, discovery, the log, and what is published to readers.

mod discovery;
mod episodes;
mod log;
mod poller;
mod published;
mod schedule;
mod supervisor;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use published::Fleet;
pub use supervisor::Supervisor;

use crate::engine::Engine;

/// Only the pollers' thread takes this lock, and never across an await.
type SharedEngine = Arc<Mutex<Engine>>;

/// A panic aborts the process, so no lock is ever left poisoned.
fn lock(engine: &SharedEngine) -> MutexGuard<'_, Engine> {
    engine.lock().unwrap_or_else(PoisonError::into_inner)
}

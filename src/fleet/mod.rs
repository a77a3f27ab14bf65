//! The shell around the engines: a poller for each node, discovery, the log, and what is published to readers.

mod discovery;
mod log;
mod poller;
mod published;
mod schedule;
mod supervisor;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use discovery::patroni_members;
pub use published::Fleet;
pub use supervisor::Supervisor;

use crate::engine::{Engine, Subscribers};

/// Only the pollers' thread takes these locks, and never across an await.
type SharedEngine = Arc<Mutex<Engine>>;

type SharedSubscribers = Arc<Mutex<Subscribers>>;

/// A panic aborts the process, so no lock is ever left poisoned.
fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

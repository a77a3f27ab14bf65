//! The record of episodes, incidents and offenders: the latest in memory and, with `--storage.path`, all in a file.
//!
//! Pollers only put records into a queue. Readers and the file's writer take them from there into memory, and the writer,
//! on a thread of its own, copies to the file whatever memory has that the file lacks. So a disk that fails holds up no poll.

mod file;
mod history;
mod prune;
mod reader;
mod recent;
mod record;
mod salvage;
#[cfg(test)]
mod tests;
mod writer;

pub use history::{History, Recorder, Writing};
pub use record::{Entry, Query, Rank, Record};
pub use writer::{Notice, Storage, StoreState};

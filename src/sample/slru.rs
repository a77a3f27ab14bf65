//! The server's SLRU counters and wait events, under the names of PostgreSQL 17.

use super::Statement;
use crate::pg::{BadValue, Row};

pub const SUBTRANSACTION: &str = "subtransaction";

/// The name before 17, and since.
const RENAMED: [(&str, &str); 7] = [
    ("Subtrans", SUBTRANSACTION),
    ("Xact", "transaction"),
    ("MultiXactOffset", "multixact_offset"),
    ("MultiXactMember", "multixact_member"),
    ("CommitTs", "commit_timestamp"),
    ("Notify", "notify"),
    ("Serial", "serializable"),
];
/// Waits are sampled for this many of them. Wait events kept the old names.
const WAITED_ON: usize = 4;

#[derive(Clone, Debug)]
pub struct SlruCounters {
    pub name: String,
    pub hits: u64,
    pub reads: u64,
    /// Hits that our own probes have caused since the last reading.
    pub own_hits: u64,
}

pub fn statement() -> Statement {
    Statement::routine("slru", "SELECT name, blks_hit, blks_read FROM pg_stat_get_slru()")
}

pub fn read(row: &Row) -> Result<SlruCounters, BadValue> {
    Ok(SlruCounters { name: current_name(row.text(0)?), hits: row.get(1)?, reads: row.get(2)?, own_hits: 0 })
}

fn current_name(name: String) -> String {
    RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| (*new).to_owned())
}

pub fn has_wait_events(name: &str) -> bool {
    RENAMED[..WAITED_ON].iter().any(|(_, new)| *new == name)
}

pub fn awaited(wait_event: &str) -> Option<&'static str> {
    let old = wait_event.strip_suffix("SLRU").or_else(|| wait_event.strip_suffix("Buffer"))?;
    RENAMED[..WAITED_ON].iter().find(|(name, _)| *name == old).map(|(_, new)| *new)
}

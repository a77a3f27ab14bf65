//! Keeps the file within its age and its size.

use jiff::{SignedDuration, Timestamp};
use sqlx::SqliteConnection;

use super::file::Trouble;
use super::{Rank, Storage};

/// Of the size. The rest is for SQLite's log, and for what is written before the next pruning.
const FILL: f64 = 0.75;
/// A cluster gives up one in this many of its records at a time.
const SHARE_AT_ONCE: i64 = 20;
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// What goes first when the file is full: a kind and rank, and how old a record must be to go in that turn.
const ORDER: [(&str, Rank, SignedDuration); 8] = [
    ("episode", Rank::Minor, SignedDuration::MIN),
    ("former_id", Rank::Minor, DAY),
    ("episode", Rank::Warning, SignedDuration::MIN),
    ("offender", Rank::Minor, DAY),
    ("incident", Rank::Warning, SignedDuration::MIN),
    ("offender", Rank::Minor, SignedDuration::MIN),
    ("episode", Rank::Critical, SignedDuration::MIN),
    ("incident", Rank::Critical, SignedDuration::MIN),
];

fn milliseconds_before(now: Timestamp, age: SignedDuration) -> i64 {
    if age.is_negative() { i64::MAX } else { now.as_millisecond().saturating_sub(age.as_millis() as i64) }
}

async fn used_bytes(connection: &mut SqliteConnection) -> Result<f64, Trouble> {
    let used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(sqlx::query_scalar::<_, i64>(used).fetch_one(connection).await? as f64)
}

/// An open incident stays. Within a turn, the cluster that has the most gives up its oldest.
pub async fn prune(connection: &mut SqliteConnection, storage: &Storage, now: Timestamp) -> Result<(), Trouble> {
    let retention = SignedDuration::try_from(storage.retention).unwrap_or(SignedDuration::MAX);
    let expired = sqlx::query(
        "DELETE FROM records WHERE kind IN ('incident', 'episode', 'offender', 'former_id') AND last_seen < ? AND NOT is_open",
    );
    let mut deleted =
        expired.bind(milliseconds_before(now, retention)).execute(&mut *connection).await?.rows_affected();
    for (kind, rank, age) in ORDER {
        while used_bytes(connection).await? > storage.size as f64 * FILL {
            let oldest = sqlx::query(
                "WITH chosen AS (SELECT cluster, count(*) size FROM records INDEXED BY by_last_seen \
                   WHERE kind = ?1 AND rank = ?2 AND last_seen < ?3 GROUP BY cluster ORDER BY size DESC, min(start) LIMIT 1) \
                 DELETE FROM records WHERE rowid IN (SELECT rowid FROM records INDEXED BY by_rank \
                   WHERE kind = ?1 AND rank = ?2 AND cluster = (SELECT cluster FROM chosen) AND last_seen < ?3 AND NOT is_open \
                   ORDER BY start LIMIT coalesce((SELECT size / ?4 + 1 FROM chosen), 0))",
            );
            let oldest = oldest.bind(kind).bind(rank as u8).bind(milliseconds_before(now, age)).bind(SHARE_AT_ONCE);
            match oldest.execute(&mut *connection).await?.rows_affected() {
                0 => break,
                rows => deleted += rows,
            }
        }
    }
    if deleted > 0 {
        sqlx::raw_sql("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)").execute(connection).await?;
    }
    Ok(())
}

//! Gets what can still be read out of a damaged file, without changing it.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{Connection, SqliteConnection};

use super::file::{self, Trouble};

const PAGE_BYTES: usize = 4_096;
/// Where the first page gives the number of pages. At 0, SQLite goes by the file's length.
const PAGE_COUNT: std::ops::Range<usize> = 28..32;
/// Rows are copied from a damaged file in runs of this many, and one by one where a run fails. The copying ends after this
/// many runs in a row that gave nothing.
const SALVAGE_RUN: i64 = 64;
const FRUITLESS_RUNS: u32 = 200;

/// Returns how many records it has copied.
pub async fn salvage(connection: &mut SqliteConnection, damaged: &Path) -> u64 {
    let mut copied = copy_all(connection, damaged).await;
    if copied == 0 {
        let scratch = damaged.with_file_name("salvage");
        let _ = fs::remove_dir_all(&scratch);
        if let Ok(mended) = with_new_first_page(damaged, &scratch).await {
            copied = copy_all(connection, &mended).await;
        }
        let _ = fs::remove_dir_all(scratch);
    }
    copied
}

/// A copy of it. Nothing can be read without the first page, which says where the tables are, and is alike in every store.
async fn with_new_first_page(damaged: &Path, scratch: &Path) -> Result<PathBuf, Trouble> {
    let _lock = file::lock(scratch)?;
    file::open_to_write(scratch).await?.close().await?;
    let (path, mut page) = (file::path(scratch, ""), [0; PAGE_BYTES]);
    let mut copy = File::options().read(true).write(true).open(&path)?;
    copy.read_exact_at(&mut page, 0)?;
    page[PAGE_COUNT].fill(0);
    io::copy(&mut File::open(damaged)?, &mut copy)?;
    copy.write_all_at(&page, 0)?;
    Ok(path)
}

async fn copy_all(connection: &mut SqliteConnection, damaged: &Path) -> u64 {
    let uri = format!("file:{}?mode=ro", percent_encode(damaged.as_os_str().as_bytes(), NON_ALPHANUMERIC));
    // This lets SQLite read a file that is shorter than its header says.
    let _ = sqlx::query("PRAGMA writable_schema = ON").execute(&mut *connection).await;
    let (mut copied, mut fruitless, mut next) = (0, 0, 0);
    if sqlx::query("ATTACH ? AS damaged").bind(uri).execute(&mut *connection).await.is_ok() {
        while fruitless < FRUITLESS_RUNS {
            // Rows that have been pruned leave long gaps.
            let first = sqlx::query_scalar::<_, i64>(
                "SELECT rowid FROM damaged.records WHERE rowid >= ? ORDER BY rowid LIMIT 1",
            );
            let from = match first.bind(next).fetch_optional(&mut *connection).await {
                Ok(None) => break,
                Ok(Some(first)) => first.max(next),
                Err(_) => next,
            };
            next = from.saturating_add(SALVAGE_RUN);
            let mut run = copy(connection, from, next).await;
            if run.is_none() {
                for row in from..next {
                    *run.get_or_insert(0) += copy(connection, row, row + 1).await.unwrap_or(0);
                }
            }
            copied += run.unwrap_or(0);
            fruitless = if run == Some(0) { fruitless + 1 } else { 0 };
        }
        let _ = sqlx::query("DETACH damaged").execute(&mut *connection).await;
    }
    let _ = sqlx::query("PRAGMA writable_schema = OFF").execute(&mut *connection).await;
    copied
}

async fn copy(connection: &mut SqliteConnection, from: i64, to: i64) -> Option<u64> {
    let copy = sqlx::query(
        "INSERT OR IGNORE INTO main.records SELECT * FROM damaged.records WHERE rowid >= ? AND rowid < ? AND json_valid(document)",
    );
    Some(copy.bind(from).bind(to).execute(connection).await.ok()?.rows_affected())
}

//! Copies memory to the file, on a thread of its own, and gets over whatever the disk does.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use sqlx::{Connection, SqliteConnection};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::file::{self, Trouble};
use super::history::History;
use super::recent::Backlog;
use super::record::Header;
use super::salvage::salvage;
use super::{Rank, Record, prune, reader};
use crate::base::limits::TIMELINE_POINTS;
use crate::wire::{Episode, Incident, Offender};

/// With the second between two reports of an open incident, this is what a kill can lose.
const WRITE_EVERY: Duration = Duration::from_secs(2);
/// With nothing to store, a disk that has turned read-only shows after this long.
const PROBE_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Storage {
    pub path: PathBuf,
    pub retention: Duration,
    pub size: u64,
}

/// For the metrics. What has not been found out yet is `None`.
#[derive(Clone, Copy, Debug)]
pub struct StoreState {
    pub healthy: Option<bool>,
    pub bytes: Option<u64>,
    pub damaged_files: Option<u64>,
    pub dropped: u64,
}

/// What the writer last said of itself.
#[derive(Clone, Default)]
pub struct Condition {
    pub outcome: Option<Result<(), String>>,
    pub busy_since: Option<Instant>,
    pub bytes: Option<u64>,
    pub damaged_files: Option<u64>,
}

/// For the daemon, once.
pub enum Notice {
    /// At the first attempt to open it. Later, the same trouble is only logged.
    Refused(String),
    /// With the incidents that the last process left open.
    Opened(Vec<Incident>),
}

pub struct Writer {
    storage: Storage,
    history: Arc<History>,
    /// Until the daemon has been told.
    notices: Option<UnboundedSender<Notice>>,
    lock: Option<File>,
    /// With the identity of its file.
    open: Option<(SqliteConnection, Option<u64>)>,
    /// A file that has been set aside, and whose rows are still to be copied.
    to_salvage: Option<PathBuf>,
    written: Option<Instant>,
    /// When each open incident's timeline was last written.
    timelines: HashMap<String, Timestamp>,
}

impl Writer {
    pub fn new(storage: Storage, history: Arc<History>, notices: UnboundedSender<Notice>) -> Writer {
        let (lock, open, to_salvage, written, timelines) = Default::default();
        Writer { storage, history, notices: Some(notices), lock, open, to_salvage, written, timelines }
    }

    /// Writes once more after `stop`.
    pub async fn run(mut self, stop: CancellationToken) {
        let mut is_first = true;
        loop {
            let is_last = stop.is_cancelled();
            if is_last {
                self.timelines.clear();
            }
            self.history.update_condition(|condition| condition.busy_since = Some(Instant::now()));
            let outcome = match self.round().await {
                Err(Trouble::Damaged(reason)) => self.replace_file(&reason).await,
                outcome => outcome,
            };
            if let (Err(Trouble::Refused(reason)), Some(notices), true) = (&outcome, &self.notices, is_first) {
                return drop(notices.send(Notice::Refused(reason.clone())));
            }
            let (bytes, damaged_files) =
                (Some(file::bytes(&self.storage.path)), file::damaged_files(&self.storage.path));
            let outcome = Some(outcome.map_err(|trouble| trouble.reason().to_owned()));
            // A file that could not be written may have been opened read-only, or on a disk that has since been replaced.
            if is_last || matches!(outcome, Some(Err(_))) {
                self.close().await;
            }
            self.history.update_condition(|condition| {
                *condition = Condition { outcome, busy_since: None, bytes, damaged_files }
            });
            if is_last {
                return;
            }
            is_first = false;
            let _ = tokio::time::timeout(WRITE_EVERY, stop.cancelled()).await;
        }
    }

    async fn close(&mut self) {
        if let Some((connection, _)) = self.open.take() {
            let _ = connection.close().await;
        }
        self.written = None;
    }

    async fn round(&mut self) -> Result<(), Trouble> {
        let folder = self.storage.path.clone();
        if let Some(reason) = self.history.damage_seen() {
            return Err(Trouble::Damaged(reason));
        }
        if self.open.as_ref().is_some_and(|(_, identity)| *identity != file::identity(&folder)) {
            tracing::warn!(path = %folder.display(), "the store's file has been removed or replaced");
            self.close().await;
            self.lock = None;
            self.begin_anew();
        }
        if self.lock.is_none() {
            self.lock = Some(file::lock(&folder)?);
        }
        // Before any write, since the disk may allow none.
        if let Some(notices) = self.notices.as_ref().filter(|_| file::identity(&folder).is_some())
            && let Some(mut connection) = file::open_to_read(&folder).await?
        {
            let open = reader::open_incidents(&mut connection).await;
            let _ = connection.close().await;
            let _ = notices.send(Notice::Opened(open?));
            self.notices = None;
        }
        let (connection, _) = match &mut self.open {
            Some(open) => open,
            closed => closed.insert((file::open_to_write(&folder).await?, file::identity(&folder))),
        };
        if let Some(damaged) = self.to_salvage.take() {
            let records = salvage(connection, &damaged).await;
            tracing::info!(records, "what could be read of the damaged store has been copied");
        }
        if let Some(notices) = &self.notices {
            let _ = notices.send(Notice::Opened(reader::open_incidents(connection).await?));
            self.notices = None;
        }
        if !self.history.is_readable.load(Ordering::Relaxed) {
            file::check(connection).await?;
        }
        self.history.is_readable.store(true, Ordering::Relaxed);

        let backlog = self.history.recent().backlog();
        let Backlog { episodes, provisional, incidents, offenders } = &backlog;
        let is_empty = episodes.is_empty() && provisional.is_empty() && incidents.is_empty() && offenders.is_empty();
        if is_empty && self.written.is_some_and(|written| written.elapsed() < PROBE_EVERY.min(self.storage.retention)) {
            return Ok(());
        }
        // First, since that may be what makes room.
        prune::prune(connection, &self.storage, Timestamp::now()).await?;
        let timelines = write(connection, &backlog, &self.timelines).await?;
        self.history.recent().mark_saved(&backlog);
        self.timelines = timelines;
        self.written = Some(Instant::now());
        prune::prune(connection, &self.storage, Timestamp::now()).await
    }

    fn begin_anew(&mut self) {
        self.history.recent().mark_all_unsaved();
        self.timelines.clear();
    }

    async fn replace_file(&mut self, reason: &str) -> Result<(), Trouble> {
        self.history.is_readable.store(false, Ordering::Relaxed);
        let damaged = file::set_aside(&self.storage.path)?;
        tracing::error!(reason, file = %damaged.display(), "the store was damaged, and has been set aside");
        self.close().await;
        self.to_salvage = Some(damaged);
        self.begin_anew();
        self.history.damage_seen();
        self.round().await
    }
}

async fn put(
    connection: &mut SqliteConnection,
    (kind, key): (&str, &str),
    header: Header<'_>,
    document: &impl Serialize,
) -> Result<(), Trouble> {
    let upsert = sqlx::query(
        "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET (rank, start, last_seen, is_open, document) = \
         (excluded.rank, excluded.start, excluded.last_seen, excluded.is_open, excluded.document)",
    );
    let Header { cluster, rank, start, last_seen, is_open } = header;
    let upsert = upsert.bind(kind).bind(key).bind(cluster).bind(rank as u8).bind(start.as_millisecond());
    let document = serde_json::to_string(document).unwrap_or_default();
    upsert.bind(last_seen.as_millisecond()).bind(is_open).bind(document).execute(connection).await?;
    Ok(())
}

/// In one transaction. Returns when the timeline of each open incident in it has then last been written.
async fn write(
    connection: &mut SqliteConnection,
    backlog: &Backlog,
    timelines: &HashMap<String, Timestamp>,
) -> Result<HashMap<String, Timestamp>, Trouble> {
    let (mut transaction, mut written, now) = (connection.begin().await?, HashMap::new(), Timestamp::now());
    sqlx::query("REPLACE INTO last_write VALUES (1, ?)").bind(now.as_millisecond()).execute(&mut *transaction).await?;
    for (key, episode) in backlog.episodes.iter().chain(&backlog.provisional) {
        put(&mut transaction, (Episode::KIND, key), episode.header(), episode).await?;
    }
    for (key, total) in &backlog.offenders {
        put(&mut transaction, (Offender::KIND, key), total.header(), total).await?;
    }
    for (id, incident) in &backlog.incidents {
        let header = incident.header();
        put(&mut transaction, (Incident::KIND, id), header, &incident.listed()).await?;
        for former in &incident.former_ids {
            sqlx::query("DELETE FROM records WHERE kind = 'incident' AND key = ?")
                .bind(former)
                .execute(&mut *transaction)
                .await?;
            put(&mut transaction, ("former_id", former), Header { rank: Rank::Minor, is_open: false, ..header }, id)
                .await?;
        }
        // The timeline is most of an incident's size, and that of a long one gains a point only now and then.
        let point = now.duration_since(incident.start) / (4 * TIMELINE_POINTS as i32);
        let fresh = timelines.get(id).copied().filter(|written| header.is_open && now.duration_since(*written) < point);
        if fresh.is_none() {
            put(&mut transaction, ("timeline", id), Header { is_open: false, ..header }, &incident.timeline).await?;
        }
        written.insert(id.clone(), fresh.unwrap_or(now));
    }
    transaction.commit().await?;
    Ok(written)
}

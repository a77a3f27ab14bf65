//! The way in for pollers, and the way out for readers, who get memory and the file as one.

use std::cmp::Reverse;
use std::io;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use sqlx::{Connection, SqliteConnection};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::file::{self, Trouble};
use super::recent::{Recent, Shelf};
use super::writer::{Condition, Writer};
use super::{Entry, Notice, Query, Rank, Record, Storage, StoreState, reader};
use crate::base::limits::EPISODES;
use crate::base::text;
use crate::wire::{Episode, Incident, IncidentList, OffenderList};

/// Several seconds' worth, from a large fleet in trouble.
const QUEUED_ENTRIES: usize = 50_000;
/// A write that has taken this long hangs.
const HANGING: Duration = Duration::from_secs(10);
/// Readers of the file at a time, and how long a request waits for one before it makes do with memory.
const READERS: usize = 2;
const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// The newest hourly totals that one answer adds up.
const TOTALS_READ: usize = 50_000;

/// It never waits.
pub struct Recorder {
    queue: mpsc::Sender<Entry>,
    dropped: Arc<AtomicU64>,
    has_entries: Arc<Notify>,
    pub is_stored: bool,
}

impl Recorder {
    pub fn record(&self, entry: Entry) {
        if self.queue.try_send(entry).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        self.has_entries.notify_one();
    }
}

/// No lock here is held across any I/O, and no poller takes one.
pub struct History {
    memory: Mutex<(Recent, mpsc::Receiver<Entry>)>,
    dropped: Arc<AtomicU64>,
    has_entries: Arc<Notify>,
    began: Timestamp,
    folder: Option<PathBuf>,
    retention: Option<Duration>,
    condition: Mutex<Condition>,
    /// The problem that was last logged.
    logged: Mutex<Option<String>>,
    /// Damage that a reader has come upon, for the writer to deal with.
    damage: Mutex<Option<String>>,
    /// The writer has found the file to be ours, and sound.
    pub(super) is_readable: AtomicBool,
    /// As of the last read.
    has_damaged_files: Arc<AtomicBool>,
    has_failed_a_read: AtomicBool,
    readers: Arc<Semaphore>,
}

pub(super) struct RecentGuard<'a>(MutexGuard<'a, (Recent, mpsc::Receiver<Entry>)>);

impl Deref for RecentGuard<'_> {
    type Target = Recent;

    fn deref(&self) -> &Recent {
        &self.0.0
    }
}

impl DerefMut for RecentGuard<'_> {
    fn deref_mut(&mut self) -> &mut Recent {
        &mut self.0.0
    }
}

/// A panic aborts the process, so no lock is ever left poisoned.
fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The writer's thread.
pub struct Writing {
    pub notices: mpsc::UnboundedReceiver<Notice>,
    stop: CancellationToken,
    stopped: oneshot::Receiver<()>,
}

impl Writing {
    /// Waits for the last write, unless the disk is slow.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(Duration::from_secs(3), self.stopped).await;
    }
}

impl History {
    pub fn new(folder: Option<PathBuf>, retention: Option<Duration>) -> (Arc<History>, Recorder) {
        let ((queue, entries), dropped) = (mpsc::channel(QUEUED_ENTRIES), Arc::<AtomicU64>::default());
        let has_entries = Arc::<Notify>::default();
        let recorder =
            Recorder { queue, dropped: dropped.clone(), has_entries: has_entries.clone(), is_stored: folder.is_some() };
        let (condition, logged, damage, is_readable, has_damaged_files, has_failed_a_read) = Default::default();
        let (memory, readers) = (Mutex::new((Recent::default(), entries)), Arc::new(Semaphore::new(READERS)));
        let began = Timestamp::now();
        let history = History {
            memory,
            dropped,
            has_entries,
            began,
            folder,
            retention,
            condition,
            logged,
            damage,
            is_readable,
            has_damaged_files,
            has_failed_a_read,
            readers,
        };
        (Arc::new(history), recorder)
    }

    pub fn start_writing(self: &Arc<History>, storage: Storage) -> io::Result<Writing> {
        let ((notify, notices), (done, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
        let (writer, stop) = (Writer::new(storage, self.clone(), notify), CancellationToken::new());
        let (runtime, stopping) = (tokio::runtime::Builder::new_current_thread().enable_time().build()?, stop.clone());
        std::thread::Builder::new().name("store".into()).spawn(move || {
            runtime.block_on(writer.run(stopping));
            done.send(())
        })?;
        Ok(Writing { notices, stop, stopped })
    }

    /// With everything that pollers have handed in.
    pub(super) fn recent(&self) -> RecentGuard<'_> {
        let mut memory = lock(&self.memory);
        while let Ok(entry) = memory.1.try_recv() {
            memory.0.add(entry);
        }
        RecentGuard(memory)
    }

    pub(super) fn update_condition(&self, update: impl FnOnce(&mut Condition)) {
        update(&mut lock(&self.condition));
    }

    pub(super) fn damage_seen(&self) -> Option<String> {
        lock(&self.damage).take()
    }

    /// `None` until the writer's first attempt has ended.
    fn outcome(&self) -> Option<Result<(), String>> {
        let condition = lock(&self.condition);
        match condition.busy_since {
            Some(since) if since.elapsed() >= HANGING => Some(Err("the disk is slow, or does not answer".into())),
            _ => condition.outcome.clone(),
        }
    }

    /// Keeps the queue empty, and logs how the writer fares, which a writer that hangs cannot. It sleeps while it can.
    pub async fn tend(self: Arc<History>) {
        let longest_sleep = if self.folder.is_some() { HANGING / 4 } else { Duration::from_hours(1) };
        loop {
            drop(self.recent());
            self.log_condition();
            tokio::time::sleep(Duration::from_millis(500)).await;
            let _ = tokio::time::timeout(longest_sleep, self.has_entries.notified()).await;
        }
    }

    fn log_condition(&self) {
        let (Some(folder), Some(outcome)) = (&self.folder, self.outcome()) else { return };
        let problem = outcome.err();
        match &problem {
            _ if std::mem::replace(&mut *lock(&self.logged), problem.clone()) == problem => {}
            Some(reason) => tracing::error!(path = %folder.display(), reason, "the store cannot be written"),
            None => tracing::info!("the store works again"),
        }
    }

    pub fn state(&self) -> Option<StoreState> {
        self.folder.as_ref()?;
        let Condition { bytes, damaged_files, .. } = lock(&self.condition).clone();
        let dropped = self.dropped.load(Ordering::Relaxed) + lock(&self.memory).0.dropped();
        Some(StoreState { healthy: self.outcome().map(|outcome| outcome.is_ok()), bytes, damaged_files, dropped })
    }

    /// The error says what a reader is missing.
    async fn read<T: Default + Send + 'static>(
        &self,
        question: impl for<'c> FnOnce(&'c mut SqliteConnection) -> BoxFuture<'c, Result<T, Trouble>> + Send + 'static,
    ) -> Result<T, String> {
        let Some(folder) = self.folder.clone() else {
            return Err(format!(
                "Without --storage.path, the record is bounded and begins at {}.",
                text::time(self.began)
            ));
        };
        let (readers, has_damaged_files) = (self.readers.clone(), self.has_damaged_files.clone());
        let attempt = async {
            let turn = readers.acquire_owned().await.ok()?;
            // On a thread of its own, which keeps its turn for as long as the disk keeps it waiting.
            let (runtime, work) = (tokio::runtime::Handle::current(), async move {
                has_damaged_files.store(file::damaged_files(&folder) > Some(0), Ordering::Relaxed);
                let Some(mut connection) = file::open_to_read(&folder).await? else { return Ok(T::default()) };
                let answer = question(&mut connection).await;
                let _ = connection.close().await;
                drop(turn);
                answer
            });
            tokio::task::spawn_blocking(move || runtime.block_on(work)).await.ok()
        };
        let was_readable = self.is_readable.load(Ordering::Relaxed);
        let answer = tokio::time::timeout(READ_TIMEOUT, attempt).await.ok().flatten();
        answer.unwrap_or_else(|| Err(Trouble::Failed("it gave no answer in time".into()))).map_err(|trouble| {
            self.has_failed_a_read.store(true, Ordering::Relaxed);
            if matches!(trouble, Trouble::Damaged(_)) && was_readable && self.is_readable.load(Ordering::Relaxed) {
                *lock(&self.damage) = Some(trouble.reason().into());
            }
            format!("The store could not be read, so its records are missing: {}.", trouble.reason())
        })
    }

    /// Newest first. What memory has is newer than the file's record with the same key.
    async fn select<T: Record>(&self, query: &Query, shelf: fn(&Recent) -> &Shelf<T>) -> (Vec<T>, Option<String>) {
        let own = query.clone();
        let stored =
            self.read(move |connection| Box::pin(async move { reader::select::<T>(connection, &own).await })).await;
        let lost = || "A damaged file has been set aside, so records from before that may be missing.".into();
        let caveat =
            stored.as_ref().err().cloned().or_else(|| self.has_damaged_files.load(Ordering::Relaxed).then(lost));
        let recent = self.recent();
        let stored = stored.into_iter().flatten().filter(|(key, _)| shelf(&recent).get(key).is_none());
        let mut records: Vec<_> = stored.chain(shelf(&recent).select(query)).map(|(_, record)| record).collect();
        let expired = self.retention.and_then(|retention| Timestamp::now().checked_sub(retention).ok());
        records.retain(|record| record.header().is_open || Some(record.header().last_seen) >= expired);
        records.sort_by_key(|record| Reverse(record.header().start));
        records.truncate(query.limit);
        (records, caveat)
    }

    /// The ended ones, and any that a killed process left open.
    pub async fn episodes(&self, cluster: Option<&str>) -> Vec<Episode> {
        let of_rank = async |rank| {
            let query =
                Query { cluster: cluster.map(String::from), rank: Some(rank), limit: EPISODES, ..Query::default() };
            self.select(&query, |recent| &recent.episodes).await.0
        };
        let (critical, warnings, minor) =
            tokio::join!(of_rank(Rank::Critical), of_rank(Rank::Warning), of_rank(Rank::Minor));
        critical.into_iter().chain(warnings).chain(minor).collect()
    }

    pub async fn incidents(&self, query: &Query) -> IncidentList {
        let one_more = Query { limit: query.limit + 1, ..query.clone() };
        let (mut incidents, caveat) = self.select(&one_more, |recent| &recent.incidents).await;
        let more = incidents.len() > query.limit;
        let former: Vec<_> = incidents.iter().flat_map(|incident| incident.former_ids.clone()).collect();
        incidents.retain(|incident| !former.contains(&incident.id));
        incidents.truncate(query.limit);
        IncidentList { incidents, more, caveat }
    }

    /// All that memory has: every open one, and the latest of each cluster.
    pub fn latest_incidents(&self, cluster: Option<String>) -> IncidentList {
        let since = self.retention.and_then(|retention| Timestamp::now().checked_sub(retention).ok());
        let latest = self.recent().incidents.select(&Query { cluster, since, ..Query::default() });
        IncidentList {
            incidents: latest.into_iter().map(|(_, incident)| incident).collect(),
            ..IncidentList::default()
        }
    }

    /// The error says why it may exist all the same.
    pub async fn incident(&self, id: &str) -> Result<Option<Incident>, String> {
        let is_it = |incident: &&Incident| incident.id == id || incident.former_ids.iter().any(|former| former == id);
        let in_memory = self.recent().incidents.iter().find(is_it).cloned();
        if in_memory.is_some() || self.folder.is_none() {
            return Ok(in_memory);
        }
        let id = id.to_owned();
        self.read(move |connection| Box::pin(async move { reader::incident(connection, &id).await })).await
    }

    /// The totals are by the hour, so `query.since` is met to the hour.
    pub async fn offenders(&self, query: &Query) -> OffenderList {
        let totals = Query { limit: TOTALS_READ, ..query.clone() };
        let (hours, caveat) = self.select(&totals, |recent| &recent.offenders).await;
        let cut = hours.last().filter(|_| hours.len() == TOTALS_READ).map(|oldest| text::time(oldest.first_seen));
        let cut = cut.map(|time| format!("There is too much to add up, so this begins at {time}."));
        OffenderList::of(&hours, query.limit, caveat.or(cut))
    }

    pub fn has_failed_a_read(&self) -> bool {
        self.has_failed_a_read.load(Ordering::Relaxed)
    }

    /// Whether the file can be read at all, for a command that has nothing else.
    pub async fn check_file(&self) -> Result<(), String> {
        let Some(folder) = &self.folder else { return Ok(()) };
        file::open_to_read(folder).await.map(drop).map_err(|trouble| trouble.reason().into())
    }
}

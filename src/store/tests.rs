//! What memory and the file keep when they cannot keep everything.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::*;
use crate::base::limits::{EPISODES, INCIDENTS};
use crate::wire::{Episode, Incident};

fn episode(cluster: &str, severity: Option<&str>, seconds_ago: i64) -> Episode {
    let time = Timestamp::from_second(Timestamp::now().as_second() - seconds_ago).unwrap();
    let episode = json!({
        "cluster": cluster, "node": seconds_ago.to_string(), "kind": "a_later_kind", "subject": "", "severity": severity, "start": time, "end": time,
        "duration_seconds": 1, "summary": "x".repeat(2_000), "peaks": {}, "culprits": [],
    });
    serde_json::from_value(episode).unwrap()
}

fn incident(cluster: &str, severity: &str, seconds_ago: i64) -> Entry {
    let finding = episode(cluster, Some(severity), seconds_ago);
    let incident = json!({
        "id": format!("{cluster}-{severity}-{seconds_ago}"), "cluster": cluster, "title": "", "severity": severity, "start": finding.start,
        "end": finding.end, "last_seen": finding.end, "findings": [finding], "culprits": [], "impact": {}, "timeline": [],
    });
    Entry::Incident(serde_json::from_value(incident).unwrap())
}

/// Runs a writer for as long as it takes to store these, and returns a reader that has nothing in memory.
async fn store(storage: &Storage, entries: impl IntoIterator<Item = Entry>) -> Arc<History> {
    let (history, recorder) = History::new(Some(storage.path.clone()), None);
    entries.into_iter().for_each(|entry| recorder.record(entry));
    let stop = tokio_util::sync::CancellationToken::new();
    stop.cancel();
    writer::Writer::new(storage.clone(), history.clone(), tokio::sync::mpsc::unbounded_channel().0).run(stop).await;
    assert_eq!(history.state().unwrap().healthy, Some(true));
    History::new(Some(storage.path.clone()), None).0
}

async fn all(history: &History) -> Vec<Incident> {
    history.incidents(&Query { limit: 10_000, ..Query::default() }).await.incidents
}

fn storage(folder: &tempfile::TempDir) -> Storage {
    Storage { path: folder.path().into(), retention: Duration::from_hours(24), size: 1 << 20 }
}

#[tokio::test]
async fn in_memory_a_flood_pushes_out_neither_another_cluster_nor_a_higher_rank() {
    let (history, recorder) = History::new(None, None);
    for (cluster, severity) in [("quiet", None), ("loud", Some("warning"))] {
        recorder.record(Entry::Episode(episode(cluster, severity, 9_000).into()));
    }
    [incident("quiet", "warning", 9_000), incident("loud", "critical", 9_000)]
        .into_iter()
        .for_each(|entry| recorder.record(entry));
    for ago in (0..EPISODES as i64 + 10).rev() {
        recorder.record(Entry::Episode(episode("loud", None, ago).into()));
        recorder.record(incident("loud", "warning", ago));
    }
    let (episodes, incidents) = (history.episodes(None).await, all(&history).await);
    assert_eq!((episodes.len(), episodes.iter().filter(|episode| episode.node == "9000").count()), (EPISODES + 1, 2));
    assert_eq!(
        (incidents.len(), incidents.iter().filter(|incident| incident.id.ends_with("-9000")).count()),
        (INCIDENTS + 1, 2)
    );
}

#[tokio::test]
async fn the_file_keeps_to_its_age_and_its_size_and_critical_incidents_go_last() {
    let folder = tempfile::tempdir().unwrap();
    let storage = storage(&folder);
    let day = SignedDuration::from_hours(24).as_secs();
    store(
        &storage,
        [
            incident("loud", "critical", day + 60),
            incident("loud", "critical", 9_000),
            incident("quiet", "warning", 9_000),
        ],
    )
    .await;
    for round in (0..5).rev() {
        let flood = (round * 100..round * 100 + 100)
            .flat_map(|ago| [incident("loud", "warning", ago), Entry::Episode(episode("loud", None, ago).into())]);
        store(&storage, flood).await;
        assert!(file::bytes(folder.path()) <= storage.size);
    }
    let history = store(&storage, []).await;
    let ids: Vec<_> = all(&history).await.into_iter().map(|incident| incident.id).collect();
    let has = |id: &str| ids.iter().any(|own| own == id);
    assert!(has("loud-critical-9000") && has("quiet-warning-9000") && has("loud-warning-0") && ids.len() > 100);
    assert!(!has(&format!("loud-critical-{}", day + 60)) && !has("loud-warning-499"));
    assert!(history.episodes(None).await.len() < 10);
}

#[tokio::test]
async fn one_bad_page_costs_only_the_records_on_it() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage { size: 1 << 30, ..storage(&folder) };
    store(&storage, (0..150).map(|ago| incident("c", "warning", ago))).await;
    let path = folder.path().join("incidents.sqlite");
    let mut bytes = std::fs::read(&path).unwrap();
    let mut pages = bytes.chunks_mut(4_096).filter(|page| page.windows(100).any(|run| run == [b'x'; 100]));
    pages.nth(70).unwrap().fill(0xff);
    std::fs::write(&path, &bytes).unwrap();

    assert_eq!(all(&*store(&storage, []).await).await.len(), 149);
    let is_it = |entry: &std::fs::DirEntry| std::fs::read(entry.path()).unwrap() == bytes;
    assert!(
        folder.path().read_dir().unwrap().flatten().any(|entry| is_it(&entry))
            && file::damaged_files(folder.path()) == Some(1)
    );
}

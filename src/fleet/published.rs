//! What pollers publish and readers read. Each part is swapped whole, so neither side ever waits for the other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;

use super::episodes::Episodes;
use super::log;
use crate::config::Cluster;
use crate::engine::{ClusterSnapshot, Event, NodeSnapshot, Reloads};
use crate::findings::{Change, Episode};

/// The pollers' thread has stopped if it has shown no life for this long.
const STOPPED: Duration = Duration::from_secs(10);

/// Where one poller puts its snapshots.
pub(super) type NodeCell = Arc<ArcSwap<NodeSnapshot>>;

pub(super) struct ClusterCells {
    pub config: Arc<Cluster>,
    pub nodes: Vec<NodeCell>,
}

pub(super) type ClusterCell = Arc<ArcSwap<ClusterCells>>;

pub struct Fleet {
    pub(super) clusters: ArcSwap<BTreeMap<Arc<str>, ClusterCell>>,
    episodes: ArcSwap<Episodes>,
    reloads: ArcSwap<Reloads>,
    heartbeat: ArcSwap<Heartbeat>,
}

struct Heartbeat {
    at: Instant,
    nodes: usize,
}

fn snapshot(cell: &ClusterCell) -> ClusterSnapshot {
    let cells = cell.load();
    ClusterSnapshot { config: cells.config.clone(), nodes: cells.nodes.iter().map(|node| node.load_full()).collect() }
}

impl Fleet {
    pub fn new() -> Fleet {
        Fleet {
            clusters: ArcSwap::default(),
            episodes: ArcSwap::default(),
            reloads: ArcSwap::from_pointee(Reloads { successful: true, last_success: Timestamp::now() }),
            heartbeat: ArcSwap::from_pointee(Heartbeat { at: Instant::now(), nodes: 0 }),
        }
    }

    pub fn names(&self) -> Vec<Arc<str>> {
        self.clusters.load().keys().cloned().collect()
    }

    pub fn all(&self) -> Vec<ClusterSnapshot> {
        self.clusters.load().values().map(snapshot).collect()
    }

    pub fn cluster(&self, name: &str) -> Option<ClusterSnapshot> {
        self.clusters.load().get(name).map(snapshot)
    }

    /// Open and ended, newest first.
    pub fn episodes(&self, clusters: &[ClusterSnapshot], only: Option<&str>) -> Vec<Episode> {
        let open = clusters.iter().flat_map(|cluster| &cluster.nodes).flat_map(|node| &node.open_episodes);
        let history = self.episodes.load();
        let ended = history.iter().filter(|ended| only.is_none_or(|only| only == ended.cluster));
        let mut episodes: Vec<_> = open.chain(ended).cloned().collect();
        episodes.sort_by_key(|episode| std::cmp::Reverse(episode.start));
        episodes
    }

    /// No database can change this answer: a poller that waits for one leaves its thread free.
    pub fn is_polling(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.heartbeat.load().at) < STOPPED
    }

    pub fn node_count(&self) -> usize {
        self.heartbeat.load().nodes
    }

    pub(super) fn beat(&self, nodes: usize) {
        self.heartbeat.store(Arc::new(Heartbeat { at: Instant::now(), nodes }));
    }

    pub fn reloads(&self) -> Reloads {
        **self.reloads.load()
    }

    pub fn note_reload(&self, successful: bool) {
        let last_success = if successful { Timestamp::now() } else { self.reloads().last_success };
        self.reloads.store(Arc::new(Reloads { successful, last_success }));
    }

    pub(super) fn record(&self, cluster: &str, node: &str, event: Event) {
        if let Event::Episode(change) = &event
            && let Change::Ended(episode) | Change::EndedQuietly(episode) = &**change
        {
            self.episodes.rcu(|episodes| episodes.with(episode.clone()));
        }
        log::event(cluster, node, &event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_has_stopped_once_its_thread_has_been_silent_for_ten_seconds() {
        let (fleet, now) = (Fleet::new(), Instant::now());
        assert_eq!([1, 11].map(|seconds| fleet.is_polling(now + Duration::from_secs(seconds))), [true, false]);
    }
}

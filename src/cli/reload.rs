//! Reads the settings, and reads them again when their files change or on demand.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::sync::mpsc::{Receiver, channel};

use crate::config::{self, Cluster, Shard};
use crate::http::WebConfig;

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Settings {
    pub clusters: Vec<Arc<Cluster>>,
    pub web: WebConfig,
}

/// New settings, or why they were refused.
type Outcome = Result<Settings, String>;

/// Where the settings come from.
#[derive(Default)]
pub struct Sources {
    pub config_file: Option<PathBuf>,
    /// Without a file.
    pub dsns: Vec<String>,
    /// With a file, selects one cluster. Without, names it.
    pub cluster: Option<String>,
    pub shard: Option<Shard>,
    pub web_file: Option<PathBuf>,
    /// What the last load found that it depends on, and their state before they were read.
    pub read: Dependencies,
}

#[derive(Default)]
pub struct Dependencies {
    folders: Vec<PathBuf>,
    certificates: Vec<PathBuf>,
    fingerprint: Fingerprint,
}

/// Each file's identity, size and time of change. Links are followed, so Kubernetes' swap of one shows.
type Fingerprint = Vec<(PathBuf, Option<(u64, u64, i64, i64)>)>;

impl Sources {
    /// Loads until the files have stood still throughout, so that no change is missed.
    pub fn load(&mut self) -> Outcome {
        for _ in 0..3 {
            self.read.fingerprint = self.fingerprint();
            let settings = self.load_once();
            if self.read.fingerprint == self.fingerprint() {
                return settings;
            }
        }
        self.load_once()
    }

    fn load_once(&mut self) -> Outcome {
        let mut clusters = match &self.config_file {
            Some(file) => {
                let loaded = config::load(file);
                self.read.folders = loaded.folders;
                let mut clusters = loaded.clusters?;
                clusters.retain(|cluster| self.cluster.as_deref().is_none_or(|only| *cluster.name == *only));
                if clusters.is_empty() {
                    return Err(format!("{}: no cluster has the name given with --cluster", file.display()));
                }
                clusters
            }
            None => {
                vec![Arc::new(config::from_dsns(&self.dsns, self.cluster.as_deref(), |name| std::env::var(name).ok())?)]
            }
        };
        clusters.retain(|cluster| self.shard.is_none_or(|shard| shard.owns(&cluster.name)));
        self.read.certificates.clear();
        let web = self.web_file.as_deref().map(|file| WebConfig::load(file, &mut self.read.certificates));
        Ok(Settings { clusters, web: web.transpose()?.unwrap_or_default() })
    }

    fn fingerprint(&self) -> Fingerprint {
        let included = self
            .read
            .folders
            .iter()
            .flat_map(|folder| config::toml_files(folder).unwrap_or_else(|_| vec![folder.clone()]));
        let dsn_file = std::env::var_os("PGXACT_DSN_FILE").map(PathBuf::from);
        let source = self.config_file.as_ref().or(dsn_file.as_ref());
        let named = source.into_iter().chain(&self.web_file).chain(&self.read.certificates).cloned();
        let state = |path: PathBuf| {
            let file = path.metadata().ok();
            (path, file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
        };
        named.chain(included).map(state).collect()
    }

    /// Works on a thread of its own, since a file system can hang. A message to the sender forces a reload.
    pub fn watch(mut self) -> std::io::Result<(mpsc::SyncSender<()>, Receiver<Outcome>)> {
        let ((force, forced), (deliver, delivered)) = (mpsc::sync_channel(1), channel(1));
        let pause = if self.read.fingerprint.is_empty() { Duration::from_hours(24) } else { CHECK_EVERY };
        std::thread::Builder::new().name("reload".into()).spawn(move || {
            let mut last_seen = self.read.fingerprint.clone();
            loop {
                let due = match forced.recv_timeout(pause) {
                    Ok(()) => true,
                    // A file that is still being written is left until it has stood still for one check.
                    Err(RecvTimeoutError::Timeout) => {
                        let before = std::mem::replace(&mut last_seen, self.fingerprint());
                        last_seen == before && last_seen != self.read.fingerprint
                    }
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                if due && deliver.blocking_send(self.load()).is_err() {
                    return;
                }
            }
        })?;
        Ok((force, delivered))
    }
}

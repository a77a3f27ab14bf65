//! The record of a finding, or of one overflow however short.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Culprit, Severity};
use crate::base::limits::CULPRITS_PER_FINDING;
use crate::base::time::Now;

/// A cluster's name and a node's.
pub type Place<'a> = (&'a str, &'a str);

#[derive(Clone, Debug)]
pub struct Episode {
    pub cluster: String,
    pub node: String,
    /// A finding's kind, or `overflow`.
    pub kind: String,
    pub subject: String,
    /// The worst that it reached. A mere overflow has none.
    pub severity: Option<Severity>,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub duration_seconds: f64,
    pub summary: String,
    pub peaks: BTreeMap<String, f64>,
    /// In order of appearance.
    pub culprits: Vec<Culprit>,
}

impl Episode {
    pub fn new((cluster, node): Place<'_>, kind: &str, subject: &str, start: Timestamp) -> Episode {
        Episode {
            cluster: cluster.into(),
            node: node.into(),
            kind: kind.into(),
            subject: subject.into(),
            severity: None,
            start,
            end: None,
            duration_seconds: 0.0,
            summary: String::new(),
            peaks: BTreeMap::new(),
            culprits: Vec::new(),
        }
    }

    pub(super) fn absorb(&mut self, culprits: &[Culprit], measures: &[(&'static str, f64)]) {
        merge(&mut self.culprits, culprits);
        for &(name, value) in measures {
            let peak = self.peaks.entry(name.into()).or_insert(value);
            *peak = peak.max(value);
        }
    }

    pub(super) fn ended(self, lasted: Duration, end: Timestamp) -> Episode {
        Episode { end: Some(end), duration_seconds: seconds(lasted), ..self }
    }

    /// Its node is no longer watched, so its true end will not be known.
    pub fn abandoned(self, now: Now) -> Episode {
        let summary = format!("{} It was still open when the exporter stopped watching the node.", self.summary);
        Episode { end: Some(now.wall_before(Duration::ZERO)), summary, ..self }
    }
}

pub(super) fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1e3
}

pub(super) fn merge(known: &mut Vec<Culprit>, seen: &[Culprit]) {
    for culprit in seen {
        match known.iter().position(|old| old.is_same(culprit)) {
            // A slot whose sender has gone keeps that sender's details.
            Some(index) if culprit.pid.is_none() && known[index].pid.is_some() => {}
            Some(index) => known[index] = culprit.clone(),
            None if known.len() < CULPRITS_PER_FINDING => known.push(culprit.clone()),
            None => {}
        }
    }
}

/// A step in the life of an episode.
#[derive(Debug)]
pub enum Change {
    Started(Episode),
    Changed(Episode),
    Ended(Episode),
    /// Belongs in the history, but there have been too many like it for the log.
    EndedQuietly(Episode),
    /// Sums up those that ended quietly.
    Unlogged {
        overflows: u64,
        culprits: Vec<Culprit>,
    },
}

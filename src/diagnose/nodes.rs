//! The nodes of one cluster, indexed so that a routine poll visits no other node.

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::sync::Arc;

use crate::base::time::Now;
use crate::config::Cluster;
use crate::sample::{Poll, Sample};
use crate::signals::{Observed, Peers};

/// A node whose last poll gave a sample.
pub type Sampled<'a> = (&'a Observed, &'a Sample);

#[derive(Default)]
pub struct Nodes {
    all: Vec<Observed>,
    by_name: HashMap<Arc<str>, usize>,
    /// By their last poll.
    primaries: BTreeSet<usize>,
    in_apply_delay: BTreeSet<usize>,
}

impl Deref for Nodes {
    type Target = [Observed];

    fn deref(&self) -> &[Observed] {
        &self.all
    }
}

impl Nodes {
    pub fn push(&mut self, node: Observed) {
        self.by_name.insert(node.config.name.clone(), self.all.len());
        self.all.push(node);
        self.classify(self.all.len() - 1);
    }

    pub fn into_vec(self) -> Vec<Observed> {
        self.all
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn observe(&mut self, index: usize, poll: Poll, peers: &Peers, cluster: &Cluster, now: Now) {
        self.all[index].observe(poll, peers, cluster, now);
        self.classify(index);
    }

    fn classify(&mut self, index: usize) {
        let sample = self.all[index].sample.as_deref();
        let is_delayed =
            sample.and_then(Sample::startup).is_some_and(|startup| startup.wait_event == "RecoveryApplyDelay");
        for (set, belongs) in
            [(&mut self.primaries, sample.is_some_and(Sample::is_primary)), (&mut self.in_apply_delay, is_delayed)]
        {
            if belongs {
                set.insert(index);
            } else {
                set.remove(&index);
            }
        }
    }

    fn with_samples(&self, indexes: impl Iterator<Item = usize>) -> impl Iterator<Item = (&Observed, &Sample)> {
        indexes.filter_map(|index| Some((&self.all[index], self.all[index].sample.as_deref()?)))
    }

    /// Those whose last poll gave a sample.
    pub fn sampled(&self) -> impl Iterator<Item = (&Observed, &Sample)> {
        self.with_samples(0..self.all.len())
    }

    pub fn primaries(&self) -> impl Iterator<Item = (&Observed, &Sample)> {
        self.with_samples(self.primaries.iter().copied())
    }

    pub fn in_apply_delay(&self) -> impl Iterator<Item = (&Observed, &Sample)> {
        self.with_samples(self.in_apply_delay.iter().copied())
    }
}

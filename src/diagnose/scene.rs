//! What a rule is given.

use std::cell::RefCell;
use std::time::Duration;

use super::{Nodes, upstream};
use crate::base::time::Now;
use crate::config::{Cluster, Thresholds};
use crate::findings::{Finding, Kind, Ledger, Unjudged};
use crate::sample::Sample;
use crate::sample::evidence::{Answer, Inspection};
use crate::signals::Observed;

/// A node that has just been polled, among the nodes of its cluster.
pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    pub nodes: &'a Nodes,
    pub node: &'a Observed,
    pub now: Now,
    /// In the order of `nodes`.
    ledgers: &'a [Ledger],
    index: usize,
    inspections: RefCell<Vec<Inspection>>,
}

impl<'a> Scene<'a> {
    pub fn new(cluster: &'a Cluster, nodes: &'a Nodes, ledgers: &'a [Ledger], index: usize, now: Now) -> Scene<'a> {
        Scene { cluster, nodes, node: &nodes[index], now, ledgers, index, inspections: RefCell::default() }
    }

    pub(super) fn sample(&self) -> Result<&'a Sample, Unjudged> {
        self.node.sample.as_deref().ok_or(Unjudged::Unknown)
    }

    pub(super) fn thresholds(&self) -> &'a Thresholds {
        &self.cluster.thresholds
    }

    /// This node, or the primary that feeds it.
    pub(super) fn primary(&self) -> Option<(&'a Observed, &'a Sample)> {
        let own = self.node.sample.as_deref().filter(|sample| sample.is_primary());
        own.map(|sample| (self.node, sample)).or_else(|| upstream::primary_of(self.node, self.nodes))
    }

    /// How long this node has had that finding.
    pub(super) fn active_for(&self, kind: Kind, subject: &str) -> Option<Duration> {
        self.ledgers[self.index].age(kind, subject, self.now)
    }

    pub(super) fn any_node_has(&self, test: impl Fn(&Finding) -> bool) -> bool {
        self.ledgers.iter().any(|ledger| ledger.has(&test))
    }

    /// The answer, once the sampler has found it. A rule must go on asking for as long as it wants one.
    pub(super) fn inspect(&self, inspection: Inspection) -> Option<&'a Answer> {
        self.inspections.borrow_mut().push(inspection);
        self.node.sample.as_ref()?.evidence.get(&inspection)
    }

    pub(super) fn into_inspections(self) -> Vec<Inspection> {
        self.inspections.into_inner()
    }
}

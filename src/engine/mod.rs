//! One cluster's state. It does no I/O and reads no clock, so tests replay polls through it.

mod event;
mod node;

use std::sync::Arc;
use std::time::Duration;

pub use event::Event;
pub use node::Node;

use crate::config;
use crate::diagnose::{self, Scene, upstream};
use crate::sample::Poll;
use crate::sample::evidence::Wants;
use crate::snapshot::ClusterSnapshot;
use crate::time::Now;

pub struct Engine {
    pub config: Arc<config::Cluster>,
    pub nodes: Vec<Node>,
}

/// How a poll kept to its schedule.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub duration: Duration,
    pub late: bool,
}

#[derive(Default)]
pub struct Step {
    pub events: Vec<Event>,
    pub wants: Wants,
}

impl Engine {
    pub fn new(config: Arc<config::Cluster>) -> Engine {
        Engine { config, nodes: Vec::new() }
    }

    /// Watches exactly these nodes. One that is still the same server keeps its timers and counters.
    /// Returns the ends of the others' episodes, each with its node's name.
    pub fn set_nodes(&mut self, wanted: &[config::Node], now: Now) -> Vec<(Arc<str>, Event)> {
        let mut old = std::mem::take(&mut self.nodes);
        for config in wanted {
            let kept = old.iter().position(|node| node.config.is_same_server(config));
            let mut node = kept.map_or_else(|| Node::new(config, &self.config, now), |index| old.swap_remove(index));
            node.config = config.clone();
            self.nodes.push(node);
        }
        let ends = |node: Node| {
            let name = node.config.name.clone();
            node.retire(now).into_iter().map(move |event| (name.clone(), event))
        };
        old.into_iter().flat_map(ends).collect()
    }

    pub fn step(&mut self, name: &str, poll: Poll, timing: Timing, now: Now) -> Step {
        let Some(index) = self.nodes.iter().position(|node| *node.config.name == *name) else {
            return Step::default();
        };
        let peers = upstream::peers_view(&self.nodes, index, &poll, now);
        let mut events = self.nodes[index].observe(poll, &peers, timing, &self.config, now);

        let scene = Scene { cluster: &self.config, nodes: &self.nodes, node: &self.nodes[index], now };
        let diagnosis = diagnose::diagnose(&scene);
        let looks = self.nodes[index].conclude(diagnosis, &self.config, now, &mut events);

        let snapshots = self.nodes.iter().map(|node| &node.snapshot);
        let culprits = snapshots.flat_map(|node| {
            let episodes = node.open_episodes.iter().flat_map(|episode| &episode.culprits);
            node.findings.iter().flat_map(|finding| &finding.culprits).chain(episodes)
        });
        let nameless =
            culprits.filter(|culprit| culprit.node == name && culprit.vxid.is_none() && culprit.slot.is_none());
        let vxids = nameless.filter(|culprit| self.nodes[index].still_runs(culprit)).filter_map(|culprit| culprit.pid);
        Step { events, wants: Wants { vxids: vxids.collect(), looks } }
    }

    pub fn snapshot(&self) -> ClusterSnapshot {
        ClusterSnapshot {
            config: self.config.clone(),
            nodes: self.nodes.iter().map(|node| node.snapshot.clone()).collect(),
        }
    }
}

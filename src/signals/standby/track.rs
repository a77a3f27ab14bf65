use std::time::{Duration, Instant};

use crate::base::position::Xid;
use crate::base::time::Streak;
use crate::pg::NodeState;
use crate::sample::{Gap, Status};
use crate::signals::metric::Descriptor;
use crate::signals::{Input, Observe};

/// A standby that waits for a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    pub since: Instant,
    /// The primary's next XID when the wait was first seen. The standby can wait for every writer before it.
    pub primary_next: Option<Xid>,
    /// The refusal did not say so; the upstream's view of the standby did.
    pub inferred: bool,
}

#[derive(Debug)]
pub struct View {
    /// Absent until the first poll has ended.
    pub state: Option<NodeState>,
    pub is_open_standby: bool,
    pub pending: Option<Pending>,
    /// How long half the polls have given no sample for another reason. A server that answers every other one is not well.
    pub down_for: Option<Duration>,
    gap: Option<Gap>,
}

#[derive(Debug, Default)]
pub struct Tracker {
    pending: Option<Pending>,
    down: Streak,
    polled: Option<Instant>,
}

impl Observe for Tracker {
    type View = View;

    const HEADING: &str = "Node state and standby readiness";
    const METRICS: &[Descriptor<View>] = super::metrics::METRICS;

    fn observe(&mut self, input: &Input<'_>) -> View {
        let &Input { state, peers, now, .. } = input;
        let before = self.pending;
        self.pending = (state == Some(NodeState::SnapshotPending)).then(|| Pending {
            since: before.map_or(now.instant, |before| before.since),
            primary_next: before.and_then(|before| before.primary_next).or(peers.primary_next),
            inferred: peers.infers_pending,
        });
        let elapsed = self.polled.replace(now.instant).map(|polled| now.since(polled)).unwrap_or_default();
        let is_down = state.is_some() && input.sample.is_err() && self.pending.is_none();
        self.down.observe(is_down, elapsed, input.cluster.polls_to_resolve());
        let gap = match state {
            Some(NodeState::SnapshotPending | NodeState::HotStandbyOff) => None,
            Some(NodeState::NotConsistent | NodeState::Starting) => {
                Some(Gap::new(Status::Inconclusive, "the refusal does not say whether a snapshot is awaited"))
            }
            _ => input.sample.clone().err(),
        };
        let is_open_standby = input.sample.as_ref().is_ok_and(|sample| !sample.is_primary());
        View { state, is_open_standby, pending: self.pending, down_for: self.down.lasted(), gap }
    }

    fn gap(view: &View) -> Option<&Gap> {
        view.gap.as_ref()
    }
}

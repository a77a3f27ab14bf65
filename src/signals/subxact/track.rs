//! Overflow over time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::base::position::Xid;
use crate::base::time::Streak;
use crate::sample::subxact::{Overflow, Verdict};
use crate::sample::{Gap, Reading, Sample, Status};
use crate::signals::metric::Descriptor;
use crate::signals::{Input, Observe};

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub episodes: u64,
    pub overflowed: Duration,
}

#[derive(Debug)]
pub struct View {
    pub overflow: Reading<Overflow>,
    /// Absent until the signal has been read once.
    pub totals: Option<Totals>,
    /// The last suspects of an overflow that has not been seen to end.
    pub open: Option<Vec<Xid>>,
    /// With `query_text`, what each was running when it was first suspected.
    pub statements: HashMap<Xid, String>,
    /// How long a primary's overflows have filled half the samples, if this one shows an overflow.
    pub lasted: Option<Duration>,
    gap: Option<Gap>,
}

#[derive(Debug, Default)]
pub struct Tracker {
    totals: Option<Totals>,
    /// The last suspects of an overflow that has not been seen to end.
    open: Option<Vec<Xid>>,
    statements: HashMap<Xid, String>,
    streak: Streak,
    /// The last reading, and whether the last poll gave it.
    read: Option<Instant>,
    unbroken: bool,
}

impl Observe for Tracker {
    type View = View;

    const HEADING: &str = "Subtransaction overflow";
    const METRICS: &[Descriptor<View>] = super::metrics::METRICS;

    fn observe(&mut self, input: &Input<'_>) -> View {
        let unbroken = std::mem::take(&mut self.unbroken);
        if let Ok(sample) = input.sample {
            self.follow(sample, unbroken, input);
            self.keep_statements(sample);
        }
        let overflow = input.sample.clone().and_then(|sample| sample.overflow.clone());
        let gap = match &overflow {
            Ok(overflow) if overflow.verdict == Verdict::Inconclusive => {
                Some(Gap::new(Status::Inconclusive, "an overflow can be neither proved nor ruled out now"))
            }
            overflow => overflow.as_ref().err().cloned(),
        };
        View {
            overflow,
            totals: self.totals,
            open: self.open.clone(),
            statements: self.statements.clone(),
            lasted: self.streak.lasted(),
            gap,
        }
    }

    fn gap(view: &View) -> Option<&Gap> {
        view.gap.as_ref()
    }
}

impl Tracker {
    fn keep_statements(&mut self, sample: &Sample) {
        let suspects = self.open.as_deref().unwrap_or_default();
        self.statements.retain(|xid, _| suspects.contains(xid));
        for backend in sample.backends.iter().flatten() {
            if let (Some(xid), Some(query)) = (backend.xid.filter(|xid| suspects.contains(xid)), &backend.query) {
                self.statements.entry(xid).or_insert_with(|| query.clone());
            }
        }
    }

    fn follow(&mut self, sample: &Sample, unbroken: bool, &Input { cluster, now, .. }: &Input<'_>) {
        let Ok(overflow) = &sample.overflow else {
            if !sample.is_primary() {
                self.open = None;
                self.streak = Streak::default();
            }
            return;
        };
        self.unbroken = true;
        // An outage counts only if the same transactions were overflowed before it and after.
        let same = overflow.verdict.suspects().is_some_and(|now| !now.is_empty() && self.open.as_deref() == Some(now));
        let elapsed = self
            .read
            .replace(now.instant)
            .filter(|_| unbroken || same)
            .map_or(cluster.poll_interval, |read| now.since(read));
        let totals = self.totals.get_or_insert_default();
        match &overflow.verdict {
            Verdict::Each(suspects) | Verdict::OneOf(suspects) => {
                totals.episodes += u64::from(self.open.replace(suspects.clone()).is_none());
                totals.overflowed += elapsed;
            }
            Verdict::Clear => self.open = None,
            Verdict::Inconclusive => {
                let running =
                    |xid: &Xid| sample.writers().map_or(true, |all| all.iter().any(|writer| writer.xid == *xid));
                self.open.take_if(|suspects| !suspects.iter().any(running));
                if self.open.is_some() {
                    return;
                }
            }
        }
        // A standby's flag must not give a head start to the primary that it becomes.
        self.streak.observe(self.open.is_some() && sample.is_primary(), elapsed, cluster.polls_to_resolve());
    }
}

//! Counts the sessions, and times each wait across polls.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::throughput::Throughput;
use crate::base::position::Xid;
use crate::base::text;
use crate::base::time::Now;
use crate::pg::Pid;
use crate::sample::census::{Begun, Session, SessionState};
use crate::sample::{Gap, Reading, Sample};
use crate::signals::metric::Descriptor;
use crate::signals::{Continuity, Input, Observe};

#[derive(Debug)]
pub struct View {
    pub activity: Reading<Activity>,
    pub transactions: Option<u64>,
}

#[derive(Debug)]
pub struct Activity {
    pub active: u64,
    pub idle_in_transaction: u64,
    /// Longest first.
    pub waiters: Vec<Waiter>,
}

/// A session that waits for a lock, or whose commit waits for a standby.
#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub pid: Pid,
    pub state: SessionState,
    pub waited: Duration,
}

impl Activity {
    pub fn waiting(&self, state: SessionState) -> impl Iterator<Item = &Waiter> {
        self.waiters.iter().filter(move |waiter| waiter.state == state)
    }

    pub fn count(&self, state: SessionState) -> u64 {
        match state {
            SessionState::Active => self.active,
            SessionState::IdleInTransaction => self.idle_in_transaction,
            waiting => self.waiting(waiting).count() as u64,
        }
    }

    pub fn longest_wait(&self, state: SessionState) -> Duration {
        self.waiting(state).next().map(|waiter| waiter.waited).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug)]
struct Wait {
    state: SessionState,
    xid: Option<Xid>,
    first_seen: Instant,
    /// How long it can have lasted by then. The server does not say when a wait began, only when its statement did.
    before: Duration,
}

#[derive(Debug, Default)]
pub struct Tracker {
    waits: HashMap<Pid, Wait>,
    /// The last poll, if it gave the sessions.
    previous: Option<Instant>,
    throughput: Throughput,
}

impl Observe for Tracker {
    type View = View;

    const HEADING: &str = "Sessions and throughput";
    const METRICS: &[Descriptor<View>] = super::metrics::METRICS;

    fn observe(&mut self, input: &Input<'_>) -> View {
        let previous = self.previous.take().filter(|_| input.continuity == Continuity::SameServer);
        let mut waits = std::mem::take(&mut self.waits);
        waits.retain(|_, _| previous.is_some());
        let activity = input.sample.clone().and_then(|sample| self.measure(sample, &waits, previous, input.now));
        View { activity, transactions: self.throughput.observe(input) }
    }

    fn gap(view: &View) -> Option<&Gap> {
        view.activity.as_ref().err()
    }

    fn figure(view: &View) -> Option<String> {
        let activity = view.activity.as_ref().ok()?;
        let mut figure = format!("{} active, {} idle in transaction", activity.active, activity.idle_in_transaction);
        for (state, what) in [(SessionState::WaitingForLock, "a lock"), (SessionState::WaitingForStandby, "a standby")]
        {
            if let count @ 1.. = activity.count(state) {
                figure +=
                    &format!(", {count} waiting for {what} for up to {}", text::duration(activity.longest_wait(state)));
            }
        }
        Some(figure)
    }
}

impl Tracker {
    fn measure(
        &mut self,
        sample: &Sample,
        old: &HashMap<Pid, Wait>,
        previous: Option<Instant>,
        now: Now,
    ) -> Reading<Activity> {
        let sessions = &sample.sessions.as_ref()?.all;
        self.previous = Some(now.instant);
        let count = |state| sessions.iter().filter(|session| session.state == state).count() as u64;
        let waits = |session: &&Session| {
            matches!(session.state, SessionState::WaitingForLock | SessionState::WaitingForStandby)
        };
        let mut waiters = Vec::new();
        for session in sessions.iter().filter(waits) {
            let (backend, state) = (sample.backend(session.pid), session.state);
            let xid = backend.and_then(|backend| backend.xid);
            let goes_on = |wait: &&Wait| {
                let other_xid = wait.xid.zip(xid).is_some_and(|(before, now)| before != now);
                wait.state == state && matches!(session.begun, Begun::Nothing | Begun::Unknown) && !other_xid
            };
            let statement_age = backend.and_then(|backend| backend.query_start).map(|start| sample.age(start));
            let unwatched = previous.map_or(Duration::MAX, |previous| now.since(previous));
            let (wait, waited) = match old.get(&session.pid).filter(goes_on) {
                Some(wait) => (Wait { xid: xid.or(wait.xid), ..*wait }, wait.before + now.since(wait.first_seen)),
                // A long statement may only just have begun to wait. Its age counts once the wait has outlasted a poll.
                None => {
                    let before = statement_age.unwrap_or_default().min(unwatched);
                    (Wait { state, xid, first_seen: now.instant, before }, before.min(Duration::from_secs(1)))
                }
            };
            self.waits.insert(session.pid, wait);
            waiters.push(Waiter { pid: session.pid, state, waited });
        }
        waiters.sort_unstable_by_key(|waiter| (std::cmp::Reverse(waiter.waited), waiter.pid));
        Ok(Activity {
            active: count(SessionState::Active),
            idle_in_transaction: count(SessionState::IdleInTransaction),
            waiters,
        })
    }
}

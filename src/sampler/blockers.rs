//! Keeps each waiter's blockers for as long as its wait and their transactions last, so that few are looked up twice.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::Runner;
use super::budget::Costly;
use crate::pg::{Failure, Pid};
use crate::sample::Sample;
use crate::sample::census::{Begun, Session, SessionState};
use crate::sample::locks::{self, Blocker, Blockers, Lock, RowLockers};

/// Of the waits that are known, this many are looked up again in each poll: first those at the head of a queue.
const REFRESHED: usize = 4;
/// Blockers that are in no transaction, and so in no census, whose rows are asked for.
const UNLISTED: usize = 8;

struct Wait {
    event: Arc<str>,
    blockers: Vec<Blocker>,
    looked_up: Instant,
    /// A later poll has shown the same wait and the same transactions. Before that, a pid may be in its next one.
    confirmed: bool,
    /// Those of its blockers that were no sessions in a transaction. Only a new lookup shows that they have let go.
    unlisted: Vec<Pid>,
}

#[derive(Default)]
pub struct BlockerCache {
    waits: HashMap<Pid, Wait>,
    locks_read: Option<Instant>,
    row_lockers: Option<Arc<RowLockers>>,
    row_lockers_read: Option<Instant>,
}

impl BlockerCache {
    /// The blockers whose rows the next census must bring.
    pub fn unlisted(&self) -> impl Iterator<Item = Pid> {
        let pids: HashSet<_> = self.waits.values().flat_map(|wait| &wait.unlisted).copied().collect();
        pids.into_iter().take(UNLISTED)
    }

    pub async fn blockers(&mut self, runner: &mut Runner, sample: &Sample, wanted: bool) -> Result<Blockers, Failure> {
        if !wanted && self.waits.is_empty() {
            return Ok(Blockers::new());
        }
        let replay = sample.startup().map(|startup| Session {
            pid: startup.pid,
            state: SessionState::of(&startup.wait_event),
            wait_event: startup.wait_event.as_str().into(),
            begun: Begun::Unknown,
        });
        let sessions: HashMap<_, _> = sample
            .sessions
            .iter()
            .flat_map(|sessions| &sessions.all)
            .chain(&replay)
            .map(|session| (session.pid, session))
            .collect();
        self.waits.retain(|pid, wait| {
            wait.confirmed = true;
            wait.goes_on(sessions.get(pid).copied(), &sessions, sample)
        });
        if wanted {
            self.look_up(runner, sample, &sessions).await?;
        }
        Ok(self
            .waits
            .iter()
            .filter(|(_, wait)| wait.confirmed)
            .map(|(pid, wait)| (*pid, wait.blockers.clone()))
            .collect())
    }

    async fn look_up(
        &mut self,
        runner: &mut Runner,
        sample: &Sample,
        sessions: &HashMap<Pid, &Session>,
    ) -> Result<(), Failure> {
        let is_waiting =
            |pid: &Pid| sessions.get(pid).is_some_and(|session| session.state == SessionState::WaitingForLock);
        let has_lasted = |pid: &Pid| matches!(sessions[pid].begun, Begun::Nothing | Begun::Unknown);
        let mut unknown: Vec<_> = sessions
            .keys()
            .copied()
            .filter(|pid| is_waiting(pid) && has_lasted(pid) && !self.waits.contains_key(pid))
            .collect();
        // The oldest statements are at the head of their queues.
        unknown.sort_by_key(|pid| sample.backend(*pid).and_then(|backend| backend.query_start).ok_or(*pid));
        let mut known: Vec<_> = self.waits.iter().collect();
        let is_head = |wait: &Wait| {
            wait.blockers.iter().any(|blocker| !matches!(blocker, Blocker::Backend(pid) if is_waiting(pid)))
        };
        known.sort_by_cached_key(|(_, wait)| (!is_head(wait), wait.looked_up));
        let waiters: Vec<_> = known.iter().take(REFRESHED).map(|(pid, _)| **pid).chain(unknown).collect();
        if waiters.is_empty() {
            return Ok(());
        }
        let statement = locks::blockers_statement(&waiters);
        let answers = runner.run_costly(Costly::Blockers, &[&statement]).await?;
        let Some(Ok(found)) = answers.map(|answers| answers.each(&statement, locks::read_blockers)) else {
            return Ok(());
        };

        let prepared = sample.prepared.as_deref().unwrap_or_default();
        let is_replay = |pid: Pid| sample.startup().is_some_and(|startup| startup.pid == pid);
        let needs_locks =
            |(pid, blockers): &(Pid, Vec<Pid>)| is_replay(*pid) || blockers.contains(&0) && prepared.len() != 1;
        let (unnamed, named): (Vec<_>, Vec<_>) = found.into_iter().partition(needs_locks);
        for (pid, blockers) in named {
            let blocker = |pid| if pid == 0 { Blocker::Prepared(prepared[0].xid) } else { Blocker::Backend(pid) };
            self.remember(sessions, pid, blockers.into_iter().map(blocker).collect());
        }

        let any_is_new = unnamed.iter().any(|(pid, _)| !self.waits.contains_key(pid));
        if unnamed.is_empty()
            || !runner.pace.is_due(self.locks_read, if any_is_new { 2 } else { 10 }, Duration::from_secs(60))
        {
            return Ok(());
        }
        let statement = Lock::statement(&unnamed.iter().map(|(pid, _)| *pid).collect::<Vec<_>>());
        let answers = runner.run_costly(Costly::Locks, &[&statement]).await?;
        let Some(Ok(locks)) = answers.map(|answers| answers.each(&statement, Lock::read)) else { return Ok(()) };
        self.locks_read = Some(Instant::now());
        let owner = |lock: &Lock| match lock.pid {
            Some(pid) => Some(Blocker::Backend(pid)),
            None => {
                let own_xids = locks
                    .iter()
                    .filter(|other| other.pid.is_none() && other.owner == lock.owner)
                    .filter_map(|other| other.xid);
                own_xids
                    .filter_map(|xid| prepared.iter().find(|prepared| prepared.xid.short() == xid))
                    .map(|prepared| Blocker::Prepared(prepared.xid))
                    .next()
            }
        };
        for (pid, ahead) in unnamed {
            let Some(wanted) = locks.iter().find(|lock| lock.pid == Some(pid) && !lock.granted) else { continue };
            let holders = locks.iter().filter(|lock| lock.blocks(wanted)).filter_map(owner);
            self.remember(
                sessions,
                pid,
                holders.chain(ahead.into_iter().filter(|pid| *pid != 0).map(Blocker::Backend)).collect(),
            );
        }
        Ok(())
    }

    fn remember(&mut self, sessions: &HashMap<Pid, &Session>, pid: Pid, mut blockers: Vec<Blocker>) {
        blockers.sort_unstable();
        blockers.dedup();
        let before = self.waits.remove(&pid);
        let Some(session) = sessions.get(&pid).filter(|_| !blockers.is_empty()) else { return };
        let confirmed = before.is_some_and(|before| blockers.iter().all(|blocker| before.blockers.contains(blocker)));
        let backends =
            blockers.iter().filter_map(|blocker| if let Blocker::Backend(pid) = blocker { Some(*pid) } else { None });
        let unlisted = backends.filter(|pid| !sessions.contains_key(pid)).collect();
        self.waits.insert(
            pid,
            Wait { event: session.wait_event.clone(), blockers, looked_up: Instant::now(), confirmed, unlisted },
        );
    }

    pub async fn row_lockers(&mut self, runner: &mut Runner, wanted: bool) -> Result<Option<Arc<RowLockers>>, Failure> {
        if !wanted {
            self.row_lockers = None;
        } else if runner.pace.is_due(self.row_lockers_read, 10, Duration::from_secs(60)) {
            let statement = RowLockers::statement();
            if let Some(answers) = runner.run_costly(Costly::RowLockers, &[&statement]).await? {
                self.row_lockers_read = Some(Instant::now());
                self.row_lockers = answers.all(&statement, RowLockers::read).ok().map(Arc::new);
            }
        }
        Ok(self.row_lockers.clone())
    }
}

impl Wait {
    fn goes_on(&self, waiter: Option<&Session>, sessions: &HashMap<Pid, &Session>, sample: &Sample) -> bool {
        let still_blocks = |blocker: &Blocker| match blocker {
            Blocker::Backend(pid) if self.unlisted.contains(pid) => true,
            Blocker::Backend(pid) => sessions.get(pid).is_some_and(|session| session.begun != Begun::Transaction),
            Blocker::Prepared(xid) => sample.prepared.iter().flatten().any(|prepared| prepared.xid == *xid),
        };
        let is_same_wait = |waiter: &Session| {
            matches!(waiter.begun, Begun::Nothing | Begun::Unknown) && waiter.wait_event == self.event
        };
        waiter.is_some_and(is_same_wait) && self.blockers.iter().all(still_blocks)
    }
}

//! How much of the recent past short overflows have filled, and whose they were.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::base::position::Xid;
use crate::base::time::Now;
use crate::config::Thresholds;
use crate::sample::Sample;
use crate::sample::activity::Transaction;
use crate::sample::subxact::Verdict;

/// The window is kept in this many parts, each with its heaviest origins.
const PARTS: u32 = 20;
const ORIGINS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub user: Option<String>,
    pub database: Option<String>,
    pub application: String,
    /// Otherwise it was the likeliest of several suspects.
    pub certain: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub overflows: u64,
    pub time: Duration,
    /// The heaviest first.
    pub origins: Vec<(Origin, Duration)>,
}

impl Tally {
    fn add(&mut self, other: &Tally) {
        self.overflows += other.overflows;
        self.time += other.time;
        for (origin, time) in &other.origins {
            match self.origins.iter_mut().find(|(known, _)| known == origin) {
                Some((_, total)) => *total += *time,
                None => self.origins.push((origin.clone(), *time)),
            }
        }
        self.origins.sort_by_key(|(_, time)| Reverse(*time));
        self.origins.truncate(ORIGINS);
    }
}

#[derive(Debug, Default)]
pub struct Recurrence {
    /// The overflow under way, by its leading transaction. Whether it is short is known only at its end.
    open: Option<(Option<Xid>, Tally)>,
    parts: VecDeque<(Instant, Tally)>,
}

impl Recurrence {
    /// `elapsed` is the time that this sample vouches for.
    pub fn observe(&mut self, sample: &Sample, verdict: &Verdict, elapsed: Duration, limits: &Thresholds, now: Now) {
        let suspects = verdict.suspects();
        let has_ended = |(leader, _): &mut (Option<Xid>, Tally)| {
            suspects.is_none_or(|now| leader.is_some_and(|leader| !now.contains(&leader)))
        };
        if let Some((_, ended)) =
            self.open.take_if(has_ended).filter(|(_, ended)| ended.time < limits.overflow_warn_after)
        {
            match self.parts.back_mut().filter(|(began, _)| now.since(*began) < limits.overflow_share_over / PARTS) {
                Some((_, part)) => part.add(&ended),
                None => self.parts.push_back((now.instant, ended)),
            }
        }
        let Some(suspects) = suspects else { return };
        let leader = suspects.first().copied();
        let (_, open) = self.open.get_or_insert_with(|| (leader, Tally { overflows: 1, ..Tally::default() }));
        let origins =
            Vec::from_iter(origin(sample, leader, matches!(verdict, Verdict::Each(_))).map(|origin| (origin, elapsed)));
        open.add(&Tally { overflows: 0, time: elapsed, origins });
    }

    pub fn tally(&mut self, window: Duration, now: Now) -> Tally {
        self.parts.retain(|(began, _)| now.since(*began) < window);
        let mut tally = Tally::default();
        self.parts.iter().for_each(|(_, part)| tally.add(part));
        tally
    }
}

fn origin(sample: &Sample, xid: Option<Xid>, certain: bool) -> Option<Origin> {
    let writers = sample.writers().ok()?;
    let (user, database, application) = match writers.iter().find(|writer| Some(writer.xid) == xid)?.transaction {
        Transaction::Backend(backend) => (backend.user, backend.database, backend.application.clone()),
        Transaction::Prepared(prepared) => (Some(prepared.user), Some(prepared.database), String::new()),
    };
    Some(Origin {
        user: user.map(|oid| sample.facts.user(oid)),
        database: database.map(|oid| sample.facts.database(oid)),
        application,
        certain,
    })
}

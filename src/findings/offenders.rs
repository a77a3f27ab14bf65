//! Who does harm, and for how many seconds: one node's counters, of which only the heaviest origins have their own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Culprit;
use crate::base::label::label_enum;
use crate::base::limits::OFFENDER_SERIES;

/// Origins without a counter whose time is kept, in case they prove heavy.
const CANDIDATES: usize = 64;
/// An origin that has done nothing for this long gives its counter up to one that has been seen `RECURRING` times.
const RETIRED: Duration = Duration::from_hours(24);
const RECURRING: u32 = 3;

label_enum! {
    pub enum Offence {
        Overflow,
        NearOverflow,
        Horizon,
        Lock,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub user: String,
    pub database: String,
    pub application: String,
}

impl Origin {
    /// Stands for those that have no place of their own, and for harm whose author is not certain.
    pub fn other() -> Origin {
        Origin { user: String::new(), database: String::new(), application: "other".into() }
    }

    /// What is not a session, such as a slot, has its own name for an application.
    pub fn of(culprit: &Culprit) -> Origin {
        let is_session = culprit.user.is_some() && culprit.slot.is_none() && culprit.standby.is_none();
        Origin {
            user: culprit.user.clone().unwrap_or_default(),
            database: culprit.database.clone().unwrap_or_default(),
            application: match &culprit.gid {
                Some(_) => "(prepared transaction)".into(),
                None if is_session => culprit.application.clone().unwrap_or_default(),
                None => culprit.name(),
            },
        }
    }
}

/// What one poll holds against one origin.
#[derive(Clone, Debug)]
pub struct Charge {
    pub offence: Offence,
    pub origin: Origin,
    /// Otherwise the origin is a suspect, and the same time is also charged to `other`. For `other` itself, it means
    /// that the poll could not tell whether anyone did harm.
    pub certain: bool,
    /// Its transactions that the poll saw.
    pub culprits: Vec<Culprit>,
}

#[derive(Default)]
pub struct OffenderCounters(BTreeMap<Offence, Counters>);

#[derive(Default)]
struct Counters {
    own: Vec<Tally>,
    other: Option<Duration>,
    candidates: Vec<Tally>,
}

struct Tally {
    origin: Origin,
    time: Duration,
    /// The weight of the candidate that it replaced. With that, names that never repeat push out only each other.
    head_start: Duration,
    charges: u32,
    charged: Instant,
}

impl OffenderCounters {
    pub fn add(&mut self, charge: &Charge, time: Duration, now: Instant) {
        if charge.certain {
            self.0.entry(charge.offence).or_default().add(&charge.origin, time, now);
        }
    }

    pub fn totals(&self) -> Vec<(Offence, Origin, Duration)> {
        let mut totals = Vec::new();
        for (&offence, counters) in &self.0 {
            totals.extend(counters.own.iter().map(|tally| (offence, tally.origin.clone(), tally.time)));
            totals.extend(counters.other.map(|time| (offence, Origin::other(), time)));
        }
        totals
    }
}

impl Tally {
    fn new(origin: &Origin, head_start: Duration, now: Instant) -> Tally {
        Tally { origin: origin.clone(), time: Duration::ZERO, head_start, charges: 0, charged: now }
    }

    fn add(&mut self, time: Duration, now: Instant) {
        (self.time, self.charges, self.charged) = (self.time + time, self.charges.saturating_add(1), now);
    }
}

impl Counters {
    fn add(&mut self, origin: &Origin, time: Duration, now: Instant) {
        let is_named = *origin != Origin::other();
        if is_named && self.own.len() < OFFENDER_SERIES && self.own.iter().all(|own| own.origin != *origin) {
            self.own.push(Tally::new(origin, Duration::ZERO, now));
        }
        if let Some(own) = self.own.iter_mut().find(|own| own.origin == *origin) {
            return own.add(time, now);
        }
        *self.other.get_or_insert_default() += time;
        if is_named {
            let index = self.candidate(origin, now);
            self.candidates[index].add(time, now);
            self.promote(index, now);
        }
    }

    /// The origin's place among the candidates, which it takes from the lightest if it has none.
    fn candidate(&mut self, origin: &Origin, now: Instant) -> usize {
        if let Some(index) = self.candidates.iter().position(|known| known.origin == *origin) {
            return index;
        }
        let weights = self.candidates.iter().map(|known| known.head_start + known.time);
        let lightest = weights.zip(0..).min().filter(|_| self.candidates.len() >= CANDIDATES);
        let head_start = lightest.map_or(Duration::ZERO, |(weight, index)| {
            self.candidates.swap_remove(index);
            weight
        });
        self.candidates.push(Tally::new(origin, head_start, now));
        self.candidates.len() - 1
    }

    /// A counter begins at what its origin had as a candidate. That is more than the counter that it replaces had, so an
    /// origin that loses its counter and wins one back never shows less than before.
    fn promote(&mut self, index: usize, now: Instant) {
        let candidate = &self.candidates[index];
        let gives_way = |own: &&mut Tally| own.time < candidate.time || now.duration_since(own.charged) >= RETIRED;
        let loser = self.own.iter_mut().filter(gives_way).min_by_key(|own| own.time);
        if let Some(loser) = loser.filter(|_| candidate.charges >= RECURRING) {
            *loser = self.candidates.swap_remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn charge(counters: &mut OffenderCounters, application: impl ToString) -> BTreeMap<String, u64> {
        let origin = Origin { user: "app".into(), database: "shop".into(), application: application.to_string() };
        let charge = Charge { offence: Offence::Overflow, origin, certain: true, culprits: Vec::new() };
        counters.add(&charge, Duration::from_secs(1), Instant::now());
        counters.totals().into_iter().map(|(_, origin, time)| (origin.application, time.as_secs())).collect()
    }

    #[test]
    fn names_that_never_repeat_make_no_new_series_and_keep_no_heavy_origin_out() {
        let mut counters = OffenderCounters::default();
        let first = (0..1_000).map(|name| charge(&mut counters, name)).last().unwrap();
        let later = (1_000..5_000).map(|name| charge(&mut counters, name)).last().unwrap();
        assert!(first.keys().eq(later.keys()) && later.len() == OFFENDER_SERIES + 1);
        assert_eq!(later.values().sum::<u64>(), 5_000);
        let one_in_ten = |name: u32| if name.is_multiple_of(10) { "late".into() } else { name.to_string() };
        let last = (5_000..6_000).map(|name| charge(&mut counters, one_in_ten(name))).last().unwrap();
        assert_eq!((last["late"], counters.0[&Offence::Overflow].candidates.len()), (100, CANDIDATES));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 30, ..crate::seeded() })]

        #[test]
        fn no_counter_and_no_sum_ever_falls(names in prop::collection::vec(0..40, 600)) {
            let (mut counters, mut highest, mut sum) = (OffenderCounters::default(), BTreeMap::new(), 0);
            for name in names {
                let totals = charge(&mut counters, name);
                prop_assert!(std::mem::replace(&mut sum, totals.values().sum::<u64>()) < sum);
                for (name, seconds) in totals {
                    prop_assert!(highest.insert(name, seconds) <= Some(seconds));
                }
            }
        }
    }
}

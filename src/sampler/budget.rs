//! One allowance of a server's time for all costly evidence. It belongs to the node, so a new connection does not renew it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Pace;

/// Of the time between polls, or of a second if they are closer.
const SHARE: f64 = 0.004;
/// In seconds: what can be saved up, and how far one lookup can put the others in debt.
const MOST_SAVED: f64 = 0.15;
const MOST_OWED: f64 = 0.02;
/// A lookup that takes longer than this must also wait on its own, for this many times as long as it took.
const SLOW: Duration = Duration::from_millis(10);
const PAUSE_PER_COST: u32 = 400;
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Costly {
    Probe,
    Blockers,
    Locks,
    RowLockers,
    Members,
    Scan,
    Backends,
    Vxids,
    Inspection,
}

impl Costly {
    /// What it must leave for the lookups that a verdict depends on.
    fn reserve(self) -> f64 {
        match self {
            Costly::Probe | Costly::Blockers | Costly::Locks => 0.0,
            Costly::Scan | Costly::Backends | Costly::RowLockers | Costly::Members => MOST_SAVED / 4.0,
            Costly::Vxids | Costly::Inspection => MOST_SAVED / 3.0,
        }
    }

    /// Its statements watch the clock, so a slow one means a busy machine, and not a costly lookup.
    fn stops_by_itself(self) -> bool {
        matches!(self, Costly::Probe | Costly::Blockers | Costly::Scan)
    }
}

#[derive(Clone)]
pub struct Budget(Arc<Mutex<Account>>);

struct Account {
    /// In seconds.
    balance: f64,
    /// Below 1 where polls are less than a second apart, which shortens pauses as it raises the allowance.
    time_scale: f64,
    /// Until when a lookup must wait, and how often in a row it has failed.
    pauses: HashMap<Costly, (Instant, u32)>,
}

impl Default for Budget {
    fn default() -> Budget {
        Budget(Arc::new(Mutex::new(Account { balance: MOST_SAVED, time_scale: 1.0, pauses: HashMap::new() })))
    }
}

impl Budget {
    fn account(&self) -> MutexGuard<'_, Account> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Once a poll.
    pub fn refill(&self, pace: Pace) {
        let (mut account, interval) = (self.account(), pace.interval.as_secs_f64());
        account.balance = (account.balance + SHARE * interval.max(1.0)).min(MOST_SAVED);
        account.time_scale = interval.min(1.0);
    }

    pub fn allows(&self, lookup: Costly, now: Instant) -> bool {
        let account = self.account();
        account.balance > lookup.reserve() && account.pauses.get(&lookup).is_none_or(|(until, _)| now >= *until)
    }

    /// Counts the lookup as failed, in case it never returns. Each failure in a row doubles its pause.
    pub fn begin(&self, lookup: Costly, timeout: Duration, now: Instant) {
        let mut account = self.account();
        let failures = account.pauses.get(&lookup).map_or(0, |(_, failures)| *failures);
        let pause = timeout.saturating_mul(4 << failures.min(12)).min(LONGEST_PAUSE);
        let until = now + pause.mul_f64(account.time_scale);
        account.pauses.insert(lookup, (until, failures + 1));
    }

    pub fn end(&self, lookup: Costly, cost: Duration, succeeded: bool, now: Instant) {
        let mut account = self.account();
        account.balance = (account.balance - cost.as_secs_f64()).max(-MOST_OWED);
        let is_slow = cost > SLOW && !(succeeded && lookup.stops_by_itself());
        let pause = if is_slow { cost.saturating_mul(PAUSE_PER_COST).min(LONGEST_PAUSE) } else { Duration::ZERO };
        let earliest = now + pause.mul_f64(account.time_scale);
        let entry = account.pauses.entry(lookup).or_insert((now, 0));
        *entry = if succeeded { (earliest, 0) } else { (entry.0.max(earliest), entry.1) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACE: Pace = Pace { interval: Duration::from_secs(1), timeout: Duration::from_secs(3) };

    /// For each lookup, the seconds of an hour in which it ran. Each is tried on every poll.
    fn runs<const N: usize>(lookups: [(Costly, u64, bool); N]) -> [Vec<u64>; N] {
        let (budget, start, mut runs) = (Budget::default(), Instant::now(), [const { Vec::new() }; N]);
        for second in 0..3_600 {
            let now = start + Duration::from_secs(second);
            budget.refill(PACE);
            for (index, &(lookup, milliseconds, succeeds)) in lookups.iter().enumerate() {
                if budget.allows(lookup, now) {
                    budget.begin(lookup, PACE.timeout, now);
                    budget.end(lookup, Duration::from_millis(milliseconds), succeeds, now);
                    runs[index].push(second);
                }
            }
        }
        runs
    }

    #[test]
    fn all_lookups_together_take_their_share_and_the_probe_is_never_starved() {
        let [probes, scans, vxids] =
            runs([(Costly::Probe, 2, true), (Costly::Scan, 3, true), (Costly::Vxids, 30, true)]);
        let milliseconds = 2 * probes.len() + 3 * scans.len() + 30 * vxids.len();
        assert!(probes.len() == 3_600 && (14_000..14_600).contains(&milliseconds), "{milliseconds}");
    }

    #[test]
    fn a_slow_lookup_waits_in_proportion_and_a_failing_one_ever_longer() {
        assert_eq!(runs([(Costly::Vxids, 100, true)])[0][..3], [0, 40, 80]);
        assert_eq!(runs([(Costly::Vxids, 1, false)])[0][..4], [0, 12, 36, 84]);
    }
}

//! When a node is polled.

use std::time::Duration;

use tokio::time::Instant;

/// A poll that begins later than this after its time is late.
const PUNCTUAL: Duration = Duration::from_millis(100);

/// A poll that overruns is followed at once, and then the node returns to its own beat. Otherwise nodes that were held
/// up together would be polled together ever after.
pub struct Schedule {
    beat: Instant,
    pub due: Instant,
}

impl Schedule {
    pub fn starting(at: Instant) -> Schedule {
        Schedule { beat: at, due: at }
    }

    pub fn is_late(&self, began: Instant) -> bool {
        began > self.due + PUNCTUAL
    }

    pub fn advance(&mut self, interval: Duration, now: Instant) {
        self.beat += interval;
        self.due = self.beat.max(now);
        self.beat += interval.saturating_mul((self.due - self.beat).div_duration_f64(interval) as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_an_overrun_a_node_returns_to_its_own_beat_without_catching_up() {
        let start = Instant::now();
        let mut schedule = Schedule::starting(start);
        let times = [5, 3_300, 5, 5].map(|took| {
            schedule.advance(Duration::from_secs(1), schedule.due + Duration::from_millis(took));
            (schedule.due - start).as_millis()
        });
        assert_eq!(times, [1_000, 4_300, 5_000, 6_000]);
    }
}

//! When a slot will reach its WAL limit at the present rate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Forecast;
use crate::base::time::Now;

#[derive(Clone, Copy, Debug)]
struct Period {
    start: Instant,
    least: u64,
    most: u64,
}

/// A healthy slot's retention rises and falls back every few seconds. It is growing only if, in the last two periods,
/// it never fell below its peak in the one before, and was already rising then.
#[derive(Debug, Default)]
pub struct Retention(VecDeque<Period>);

impl Retention {
    pub fn observe(&mut self, retained: u64, safe_bytes: i64, period: Duration, now: Now) -> Forecast {
        match self.0.back_mut().filter(|last| now.since(last.start) < period) {
            Some(last) => (last.least, last.most) = (last.least.min(retained), last.most.max(retained)),
            None => self.0.push_back(Period { start: now.instant, least: retained, most: retained }),
        }
        if self.0.len() > 3 {
            self.0.pop_front();
        }
        if safe_bytes <= 0 {
            return Forecast::LimitIn(Duration::ZERO);
        }
        let [first, second, third] = *self.0.make_contiguous() else { return Forecast::Unknown };
        if second.least.min(third.least) < first.most || second.least <= first.least || retained <= first.most {
            return Forecast::Steady;
        }
        let rate = (retained - first.least) as f64 / now.since(first.start).as_secs_f64();
        Duration::try_from_secs_f64(safe_bytes as f64 / rate).map_or(Forecast::Steady, Forecast::LimitIn)
    }
}

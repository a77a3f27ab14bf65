//! What an incident cost one node, from its timeline.

use jiff::Timestamp;

use super::Point;
use super::timeline::mean;

/// A backend reports its transactions up to a second late, so the seconds just after the start hold some from before it.
const REPORTING_DELAY: f32 = 0.5;
/// Counts are bursty over less than this. Less than `SHORTEST` gives no rate at all.
const WINDOW: f32 = 10.0;
const SHORTEST: f32 = 2.0;
/// "Before" is at most this many windows, and none from before the load last changed by this factor.
const WINDOWS_BEFORE: usize = 6;
const CHANGE_OF_LOAD: f32 = 1.3;
/// A slowdown leaves at most this share of the throughput, of a server that had at least `BUSY` transactions a second.
const SLOWED: f32 = 0.8;
const BUSY: f32 = 1.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Impact {
    pub transactions_per_second_before: Option<f32>,
    pub transactions_per_second_during: Option<f32>,
    pub active_sessions_before: Option<f32>,
    pub active_sessions_during: Option<f32>,
    pub most_sessions_waiting: Option<u32>,
    /// Throughput fell while more sessions were active. Otherwise a fall may only mean that less was asked.
    pub slowdown: bool,
    /// Whatever happened to throughput was not this incident's doing, or cannot be told from another's.
    pub unrelated: bool,
}

fn rate(points: &[Point]) -> Option<f32> {
    let counted: f32 =
        points.iter().filter(|point| point.transactions_per_second.is_some()).map(|point| point.seconds).sum();
    mean(points, |point| point.transactions_per_second).filter(|_| counted >= SHORTEST)
}

/// The fewest points at the end that fill a window, and those before them.
fn last_window(points: &[Point]) -> (&[Point], &[Point]) {
    let mut seconds = 0.0;
    let first = points.iter().rposition(|point| {
        seconds += point.seconds;
        seconds >= WINDOW - 0.5
    });
    points.split_at(first.unwrap_or(0))
}

/// The end of `points`, for as long as the load was what it is there.
fn steady_end(points: &[Point]) -> &[Point] {
    let (mut earlier, _) = last_window(points);
    for _ in 1..WINDOWS_BEFORE {
        let (rest, window) = last_window(earlier);
        let rates = rate(window).zip(rate(&points[earlier.len()..]));
        if !rates.is_some_and(|(then, since)| then.max(since) <= then.min(since) * CHANGE_OF_LOAD) {
            break;
        }
        earlier = rest;
    }
    &points[earlier.len()..]
}

impl Impact {
    /// `culprits` is how many of the active sessions may be the incident's own culprits, who suffer nothing.
    pub(super) fn of(points: &[Point], start: Timestamp, end: Timestamp, culprits: usize) -> Impact {
        let those = |test: &dyn Fn(&Point) -> bool| points.iter().copied().filter(test).collect::<Vec<_>>();
        let before = those(&|point| point.time < start);
        let before = steady_end(&before);
        let overlapping = those(&|point| point.time >= start && point.begins_after(end) < 0.0);
        let during = those(&|point| point.begins_after(start) >= REPORTING_DELAY && point.time < end);
        let [rate_before, rate_during] = [before, &during].map(rate);
        let [active_before, active_during] =
            [before, &during].map(|points| mean(points, |point| point.active_sessions));
        let fell =
            rate_before.zip(rate_during).is_some_and(|(before, during)| before >= BUSY && during <= before * SLOWED);
        let rose =
            active_before.zip(active_during).is_some_and(|(before, during)| during - before >= culprits as f32 + 0.5);
        Impact {
            transactions_per_second_before: rate_before,
            transactions_per_second_during: rate_during,
            active_sessions_before: active_before,
            active_sessions_during: active_during,
            most_sessions_waiting: overlapping.iter().filter_map(|point| point.waiting_sessions).max(),
            slowdown: fell && rose,
            unrelated: false,
        }
    }

    /// For an incident that only happened at the same time. Just its own `victims` count as waiting.
    pub(super) fn disowned(self, victims: u64) -> Impact {
        let most_sessions_waiting = self.most_sessions_waiting.map(|_| victims as u32);
        Impact { most_sessions_waiting, slowdown: false, unrelated: true, ..self }
    }

    /// Greater for the node that was hit harder.
    pub(super) fn weight(&self) -> (u32, Option<u32>) {
        let rates = self.transactions_per_second_before.zip(self.transactions_per_second_during);
        let lost = rates.filter(|_| self.slowdown).map_or(0.0, |(before, during)| 100.0 * (1.0 - during / before));
        (lost as u32, self.most_sessions_waiting)
    }
}

//! Overflow proved by counting, where no function reports it.
//!
//! An XID that is in progress and not top-level is a live subxid, and it is greater than its parent. So if more live
//! subxids precede some top-level XID than the older transactions can cache, one of those has overflowed. And if at
//! most 64 XIDs since the oldest writer are live or aborted subxids, nobody can ever have held 65.

use std::cmp::Reverse;

use crate::base::position::Xid;
use crate::sample::subxact::{CACHED_SUBXIDS, Scan, Verdict};

/// A lookup costs the server 1 to 2 µs.
const XIDS_PER_SCAN: u64 = 3_000;
/// Those that were live are looked up again in each scan, so they may take only part of it.
const MOST_LIVE: usize = 2_000;

/// A running top-level transaction.
#[derive(Clone, Copy, Debug)]
pub struct Top {
    pub xid: Xid,
    /// Its subxids, if the server says how many there are and that it has not overflowed.
    pub counted: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Prover {
    /// What is known is of the XIDs from `first`, and below `scanned`.
    first: Option<Xid>,
    scanned: Option<Xid>,
    /// Subxids that were in progress at the last scan, ascending.
    live: Vec<Xid>,
    /// The newest aborted XIDs, ascending. More than 65 would tell nothing more.
    aborted: Vec<Xid>,
    /// An overflow lasts until its transaction ends, so a proof holds while all of these run.
    proof: Vec<Xid>,
}

impl Prover {
    /// The verdict, or the scan that `conclude` needs. `tops` ascend, and were read after `next`.
    pub fn begin(&mut self, tops: &[Top], next: Xid) -> Result<Verdict, Scan> {
        if self.scanned > Some(next) {
            *self = Prover::default();
        }
        if !self.proof.is_empty() && self.proof.iter().all(|xid| is_top(tops, *xid)) {
            return Ok(self.proved());
        }
        self.proof.clear();
        let Some(oldest) = oldest_uncounted(tops) else { return Ok(Verdict::Clear) };
        let first = Xid(oldest.0 + 1);
        if others_between(tops, first, next) <= CACHED_SUBXIDS {
            return Ok(Verdict::Clear);
        }
        // The window grows backwards when a counted transaction is prepared.
        if self.first > Some(first) {
            *self = Prover::default();
        }
        self.first = Some(first);
        self.live.retain(|xid| *xid >= first);
        self.aborted.retain(|xid| *xid >= first);
        let from = first.max(self.scanned.unwrap_or(first));
        let to = next.min(Xid(from.0 + XIDS_PER_SCAN - self.live.len() as u64));
        Err(Scan { again: self.live.clone(), from, to })
    }

    /// `uncommitted` are the scan's XIDs that have not committed, each with whether it is in progress.
    pub fn conclude(&mut self, tops: &[Top], next: Xid, scan: &Scan, uncommitted: &[(Xid, bool)]) -> Verdict {
        self.live.clear();
        for &(xid, in_progress) in uncommitted.iter().filter(|(xid, _)| !is_top(tops, *xid)) {
            if in_progress { &mut self.live } else { &mut self.aborted }.push(xid);
        }
        self.live.sort_unstable();
        self.aborted.sort_unstable();
        self.proof = self.smallest_proof(tops, next);

        let scanned = self.live.get(MOST_LIVE).copied().unwrap_or(scan.to);
        self.scanned = Some(scanned);
        self.live.truncate(MOST_LIVE);
        self.aborted.retain(|xid| *xid < scanned);
        self.aborted.drain(..self.aborted.len().saturating_sub(CACHED_SUBXIDS as usize + 1));

        let possible = (self.live.len() + self.aborted.len()) as u64 + others_between(tops, scanned, next);
        if !self.proof.is_empty() {
            self.proved()
        } else if possible <= CACHED_SUBXIDS {
            Verdict::Clear
        } else {
            Verdict::Inconclusive
        }
    }

    fn proved(&self) -> Verdict {
        match self.proof.len() {
            1 => Verdict::Each(self.proof.clone()),
            _ => Verdict::OneOf(self.proof.clone()),
        }
    }

    /// The fewest oldest writers that cannot hold the subxids after them. Those that most subxids follow come first.
    fn smallest_proof(&self, tops: &[Top], next: Xid) -> Vec<Xid> {
        let (mut capacity, mut before, mut suspects) = (0, 0, Vec::new());
        for (index, top) in tops.iter().enumerate() {
            let end = tops.get(index + 1).map_or(next, |following| following.xid);
            let live = self.live.partition_point(|xid| *xid < end);
            capacity += top.counted.unwrap_or(CACHED_SUBXIDS);
            if top.counted.is_none() {
                suspects.push((Reverse(live.saturating_sub(before)), top.xid));
            }
            if live as u64 > capacity {
                suspects.sort_unstable();
                return suspects.into_iter().map(|(_, xid)| xid).collect();
            }
            before = live;
        }
        Vec::new()
    }
}

fn is_top(tops: &[Top], xid: Xid) -> bool {
    tops.binary_search_by_key(&xid, |top| top.xid).is_ok()
}

fn oldest_uncounted(tops: &[Top]) -> Option<Xid> {
    tops.iter().find(|top| top.counted.is_none()).map(|top| top.xid)
}

/// How many XIDs in the half-open range are not top-level.
fn others_between(tops: &[Top], from: Xid, to: Xid) -> u64 {
    to.since(from) - tops.iter().filter(|top| (from..to).contains(&top.xid)).count() as u64
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use super::*;

    /// A server's XIDs, which knows who really overflowed.
    #[derive(Default)]
    struct Server {
        next: u64,
        open: BTreeMap<usize, (u64, Vec<u64>, bool)>,
        aborted: BTreeSet<u64>,
        lookups: usize,
    }

    impl Server {
        fn write(&mut self, session: usize, subxids: u64) {
            let (_, live, overflowed) = self.open.entry(session).or_insert_with(|| {
                self.next += 1;
                (self.next - 1, Vec::new(), false)
            });
            live.extend(self.next..self.next + subxids);
            *overflowed |= live.len() > 64;
            self.next += subxids;
        }

        fn roll_back_to_start(&mut self, session: usize) {
            if let Some((_, live, _)) = self.open.get_mut(&session) {
                self.aborted.extend(live.drain(..));
            }
        }

        fn judge(&mut self, prover: &mut Prover) -> Verdict {
            let mut tops: Vec<_> = self.open.values().map(|open| Top { xid: Xid(open.0), counted: None }).collect();
            tops.sort_by_key(|top| top.xid);
            prover.begin(&tops, Xid(self.next)).unwrap_or_else(|scan| {
                let live: BTreeSet<_> = self.open.values().flat_map(|open| open.1.iter().chain([&open.0])).collect();
                let asked: Vec<_> = scan.again.iter().map(|xid| xid.0).chain(scan.from.0..scan.to.0).collect();
                assert!(asked.len() as u64 <= XIDS_PER_SCAN);
                self.lookups += asked.len();
                let uncommitted = asked.into_iter().filter(|xid| live.contains(xid) || self.aborted.contains(xid));
                let uncommitted: Vec<_> = uncommitted.map(|xid| (Xid(xid), live.contains(&xid))).collect();
                prover.conclude(&tops, Xid(self.next), &scan, &uncommitted)
            })
        }
    }

    #[test]
    fn sixty_five_subxids_are_a_proof_that_needs_no_further_scan() {
        let (mut server, mut prover) = (Server::default(), Prover::default());
        server.write(0, 64);
        assert_eq!(server.judge(&mut prover), Verdict::Clear);
        server.write(0, 1);
        server.next += 200_000;
        assert_eq!(server.judge(&mut prover), Verdict::Each(vec![Xid(0)]));
        server.roll_back_to_start(0);
        assert_eq!(server.judge(&mut prover), Verdict::Each(vec![Xid(0)]));
        assert_eq!(server.lookups, 3_000);
    }

    #[test]
    fn a_long_window_is_scanned_once_and_then_proves_absence() {
        let (mut server, mut prover) = (Server::default(), Prover::default());
        server.write(0, 0);
        server.next += 5_000;
        let verdicts = [(); 3].map(|()| server.judge(&mut prover));
        assert_eq!(verdicts, [Verdict::Inconclusive, Verdict::Clear, Verdict::Clear]);
        assert_eq!(server.lookups, 5_000);
    }

    #[test]
    fn a_window_that_grows_backwards_is_scanned_anew() {
        let (mut server, mut prover) = (Server::default(), Prover::default());
        server.write(0, 70);
        let counted = server.open.remove(&0).unwrap();
        server.write(1, 0);
        server.next += 1_000;
        assert_eq!(server.judge(&mut prover), Verdict::Clear);
        server.open.insert(0, counted);
        assert_eq!(server.judge(&mut prover), Verdict::Each(vec![Xid(0)]));
    }

    #[test]
    fn behind_an_older_writer_the_likelier_suspect_comes_first() {
        let (mut server, mut prover) = (Server::default(), Prover::default());
        server.write(0, 0);
        server.write(1, 70);
        assert_eq!(server.judge(&mut prover), Verdict::Inconclusive);
        server.write(1, 70);
        assert_eq!(server.judge(&mut prover), Verdict::OneOf(vec![Xid(1), Xid(0)]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_verdict_is_never_wrong(steps in prop::collection::vec((0..4usize, 0..7, 0..50u64), 0..60)) {
            let (mut server, mut prover) = (Server::default(), Prover::default());
            for (session, action, amount) in steps {
                match action {
                    0 => drop(server.open.remove(&session)),
                    1 => server.roll_back_to_start(session),
                    2 => server.next += amount * 100,
                    3 => server.write(session, amount * amount),
                    _ => server.write(session, amount),
                }
                let guilty: Vec<_> = server.open.values().filter(|open| open.2).map(|open| Xid(open.0)).collect();
                match server.judge(&mut prover) {
                    Verdict::Clear => prop_assert!(guilty.is_empty()),
                    Verdict::Each(named) => prop_assert!(named.iter().all(|xid| guilty.contains(xid))),
                    Verdict::OneOf(named) => prop_assert!(named.iter().any(|xid| guilty.contains(xid))),
                    Verdict::Inconclusive => {}
                }
            }
        }
    }
}

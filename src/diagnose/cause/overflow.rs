//! The transactions behind an overflow, and behind contention on the caches that they keep in use.

use std::cmp::Reverse;

use super::{Cause, Tracer, session};
use crate::base::text::sentence;
use crate::diagnose::nodes::Sampled;
use crate::findings::Culprit;
use crate::sample::Sample;
use crate::sample::activity::{Transaction, Writer};
use crate::sample::subxact::Verdict;

/// A locker that is in this share of the sampled multixacts keeps their pages in use.
const COMMON: f64 = 0.25;

/// The writers that overflowed, or of which one did, and whether it is each.
fn writers(sample: &Sample) -> (Vec<Writer<'_>>, bool) {
    let verdict = sample.overflow.as_ref().ok().map(|overflow| &overflow.verdict);
    let (Some(xids), Ok(all)) = (verdict.and_then(Verdict::suspects), sample.writers()) else {
        return (Vec::new(), false);
    };
    let mut writers: Vec<_> =
        xids.iter().filter_map(|xid| all.iter().find(|writer| writer.xid == *xid)).copied().collect();
    let is_each = matches!(verdict, Some(Verdict::Each(_)));
    if !is_each {
        // One that has been idle for longest is the least likely to have made the newest subtransactions.
        writers.sort_by_key(|writer| match writer.transaction {
            Transaction::Backend(backend) => {
                Reverse(backend.state_change.filter(|_| backend.is_idle_in_transaction()).unwrap_or(sample.clock.now))
            }
            Transaction::Prepared(prepared) => Reverse(prepared.prepared_at),
        });
    }
    (writers, is_each)
}

/// The transactions themselves, whatever they wait for, and a clause that says who.
pub fn overflowed(at @ (_, sample): Sampled<'_>) -> (Vec<Culprit>, String) {
    let (writers, certain) = writers(sample);
    let culprits: Vec<_> =
        writers.iter().map(|writer| Culprit { certain, ..session::culprit(at, writer.transaction) }).collect();
    let who = match &culprits[..] {
        [] => "a transaction has more than 64 subtransactions".into(),
        [only] if certain => format!("{only} has more than 64 subtransactions"),
        [only] => format!("a transaction has more than 64 subtransactions, perhaps {only}"),
        [first, ..] if certain => {
            format!("{} transactions have more than 64 subtransactions; the oldest is {first}", culprits.len())
        }
        [first, ..] => {
            format!("one of {} transactions has more than 64 subtransactions, perhaps {first}", culprits.len())
        }
    };
    (culprits, who)
}

impl<'a> Tracer<'a> {
    pub fn overflow(&self, at @ (_, sample): Sampled<'a>) -> Cause {
        let (writers, certain) = writers(sample);
        let cause =
            Cause::all(writers.iter().map(|writer| self.transaction(at, writer.transaction).certain_if(certain)));
        let told = match &writers[..] {
            [] => return Cause::lost("Whose overflow it is cannot be told yet.", "Look again in a few seconds."),
            [first, ..] if certain => {
                format!("{} on {} has overflowed", session::culprit(at, first.transaction).name(), self.place(at))
            }
            all => format!(
                "any of {} on {} may have overflowed",
                crate::base::text::counted(all.len() as u64, "open writer"),
                self.place(at)
            ),
        };
        cause.after(sentence(&told))
    }

    /// If it is old enough to matter.
    pub fn oldest_writer(&self, at @ (_, sample): Sampled<'a>) -> Cause {
        let oldest = sample.writers().ok().and_then(|writers| writers.first().copied());
        let cause = oldest
            .filter(|writer| self.has_lasted(sample, writer))
            .map(|writer| self.transaction(at, writer.transaction));
        cause
            .filter(|cause| !cause.is_empty())
            .map(|cause| cause.after(format!("Lookups reach back to the oldest open writer on {}.", self.place(at))))
            .unwrap_or_default()
    }

    pub(super) fn has_lasted(&self, sample: &Sample, writer: &Writer<'_>) -> bool {
        match writer.transaction {
            Transaction::Backend(backend) => self.is_old(backend.xact_start.map(|start| sample.age(start))),
            Transaction::Prepared(prepared) => self.is_old(Some(sample.age(prepared.prepared_at))),
        }
    }

    /// A multixact must be read again by every reader of its row for as long as one of its members runs.
    pub fn row_locker(&self, at @ (_, sample): Sampled<'a>) -> Cause {
        let writers = sample.writers().unwrap_or_default();
        let locker = |&(xid, share): &(u32, f64)| {
            let writer = writers.iter().find(|writer| writer.xid.short() == xid && self.has_lasted(sample, writer))?;
            let name = session::culprit(at, writer.transaction).name();
            let told = format!(
                "{name} on {} holds row locks in about {:.0}% of the newest multixacts",
                self.place(at),
                share * 100.0
            );
            Some(self.transaction(at, writer.transaction).certain_if(share >= COMMON).after(sentence(&told)))
        };
        let lockers = Cause::all(sample.row_lockers.iter().flat_map(|lockers| &lockers.shares).filter_map(locker));
        if lockers.is_empty() { self.oldest_writer(at).certain_if(false) } else { lockers }
    }
}

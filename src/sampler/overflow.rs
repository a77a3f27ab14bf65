//! Judges overflow by the best method that the node allows.

use super::batch::Runner;
use super::proof::{Prover, Top};
use crate::pg::Failure;
use crate::sample::activity::{Transaction, Writer};
use crate::sample::subxact::{self, Method, Overflow, SubxidSummary, Subxids, Verdict};
use crate::sample::{Gap, Reading, Sample, Status};

pub async fn judge(
    sample: &Sample,
    subxids: Option<Vec<Subxids>>,
    prover: &mut Prover,
    runner: &mut Runner,
) -> Result<Reading<Overflow>, Failure> {
    if !sample.is_primary() {
        return on_standby(sample, runner).await;
    }
    let (writers, next) = match (sample.writers(), &sample.xids) {
        (Ok(writers), Ok(xids)) => (writers, xids.next),
        (Err(gap), _) => return Ok(Err(gap)),
        (_, Err(gap)) => return Ok(Err(gap.clone())),
    };
    let subxids_of = |writer: &Writer<'_>| match writer.transaction {
        Transaction::Backend(backend) => subxids.as_ref()?.iter().find(|own| own.pid == backend.pid),
        Transaction::Prepared(_) => None,
    };
    let summary = subxids.as_ref().map(|subxids| SubxidSummary {
        overflowed: subxids.iter().filter(|own| own.overflowed).count() as u64,
        fullest: subxids.iter().map(|own| own.count).max().unwrap_or(0),
    });
    let judged = |verdict, method| Ok(Ok(Overflow { verdict, method, subxids: summary }));

    let overflowed = writers.iter().filter(|writer| subxids_of(writer).is_some_and(|own| own.overflowed));
    let overflowed: Vec<_> = overflowed.map(|writer| writer.xid).collect();
    if !overflowed.is_empty() {
        return judged(Verdict::Each(overflowed), Method::Backend);
    }

    let top = |writer: &Writer<'_>| Top { xid: writer.xid, counted: subxids_of(writer).map(|own| own.count) };
    let tops: Vec<_> = writers.iter().map(top).collect();
    let all_counted = subxids.is_some() && tops.iter().all(|top| top.counted.is_some());
    let verdict = match prover.begin(&tops, next) {
        Ok(verdict) => verdict,
        Err(scan) => {
            let statement = subxact::scan_statement(&scan);
            match runner.run(&[&statement]).await?.each(&statement, subxact::read_scanned) {
                Ok(uncommitted) => prover.conclude(&tops, next, &scan, &uncommitted),
                Err(gap) => return Ok(Err(gap)),
            }
        }
    };
    // On a primary the helper can say yes, but not no: a snapshot omits XIDs later than the last to complete.
    if verdict == Verdict::Inconclusive && sample.facts.helper && ask_helper(runner).await? == Ok(true) {
        let suspects = tops.iter().filter(|top| top.counted.is_none()).map(|top| top.xid);
        return judged(Verdict::OneOf(suspects.collect()), Method::Snapshot);
    }
    judged(verdict, if all_counted { Method::Backend } else { Method::Proof })
}

async fn on_standby(sample: &Sample, runner: &mut Runner) -> Result<Reading<Overflow>, Failure> {
    if !sample.facts.helper {
        let reason = "optional on a standby; to add it, see pgxact-exporter setup-sql --helper";
        return Ok(Err(Gap::new(Status::Unsupported, reason)));
    }
    Ok(ask_helper(runner).await?.map(|overflowed| Overflow {
        verdict: if overflowed { Verdict::OneOf(Vec::new()) } else { Verdict::Clear },
        method: Method::Snapshot,
        subxids: None,
    }))
}

async fn ask_helper(runner: &mut Runner) -> Result<Reading<bool>, Failure> {
    let statement = subxact::helper_statement();
    Ok(runner.run(&[&statement]).await?.one(&statement, |row| row.flag(0)))
}

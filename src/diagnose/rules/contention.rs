//! `slru_contention`.

use std::time::Duration;

use super::overflow;
use crate::base::text;
use crate::diagnose::Scene;
use crate::diagnose::advice::Advice;
use crate::findings::{Condition, Culprit, Judgement, Report, Severity, Unjudged};
use crate::sample::Sample;
use crate::sample::slru::SUBTRANSACTION;
use crate::signals::slru::Slru;

pub fn judge(scene: &Scene<'_>) -> Judgement {
    let sample = scene.sample()?;
    let view = scene.node.views.slru.as_ref()?;
    if view.slrus.iter().all(|slru| slru.rates.is_none() && slru.queued_for.is_none()) {
        return Err(Unjudged::Unknown);
    }
    let sustained = |lasted: Option<Duration>| lasted >= Some(scene.thresholds().contention_after);
    let condition = |slru: &Slru| {
        let lasted = slru.busy_for.max(slru.queued_for)?;
        let severity = if sustained(slru.queued_for) { Severity::Critical } else { Severity::Warning };
        let report = sustained(Some(lasted)).then(|| report(scene, sample, slru, severity));
        Some(Condition::new(slru.name.to_string(), lasted, report))
    };
    Ok(view.slrus.iter().filter_map(condition).collect())
}

fn report(scene: &Scene<'_>, sample: &Sample, slru: &Slru, severity: Severity) -> Report {
    let (hits, reads) = slru.rates.map(|rates| (rates.hits.round(), rates.reads.round())).unwrap_or_default();
    let waiters = slru.waits.map_or(0.0, |waits| waits.mean_sessions);
    let name = &slru.name;
    let mut summary = format!(
        "The {name} cache is under pressure: {} hits and {} reads a second, with {waiters:.1} sessions waiting.",
        text::count(hits as u64),
        text::count(reads as u64),
    );
    let (culprits, mut advice) = if **name == *SUBTRANSACTION {
        let culprits = culprits(scene, sample);
        if let Some(first) = culprits.first() {
            summary += &format!(" Every lookup reaches back to {first} on {}.", first.node);
        }
        let cause = if sample.is_primary() {
            "While snapshots overflow, each row newer than the oldest running XID costs a lookup. End the overflowed transaction, or the oldest."
        } else {
            "A standby's snapshots stay overflowed while the primary has an XID older than some subtransaction. Its holder may have no subtransactions at all; ending it ends the lookups."
        };
        let advice = Advice::default().say(cause).end_each(&culprits);
        (culprits, advice)
    } else {
        let cause = match &**name {
            "multixact_offset" | "multixact_member" => {
                "Many sessions lock the same rows, often through foreign keys or FOR SHARE. Spread those rows, and keep their transactions short."
            }
            "transaction" => {
                "Sessions read many rows whose commit status is not yet marked. Vacuum the tables that were written in bulk."
            }
            _ => "The pages in use no longer fit this cache. Look for an old transaction that keeps them in use.",
        };
        (Vec::new(), Advice::default().say(cause))
    };
    if sample.facts.major() >= 17 && **name != *"other" && reads > 0.0 {
        advice = advice.say(format!("Raising {name}_buffers avoids most reads, but needs a restart."));
    }
    let measures = vec![("hits_per_second", hits), ("reads_per_second", reads), ("waiting_sessions", waiters)];
    Report { culprits, measures, ..Report::new(severity, summary, advice) }
}

/// The primary's overflowed transactions, and its oldest XID holder, who leads when the contention is on a standby.
fn culprits(scene: &Scene<'_>, contended: &Sample) -> Vec<Culprit> {
    let Some((node, sample)) = scene.primary() else { return Vec::new() };
    let mut culprits = overflow::culprits(node, sample);
    let oldest = sample.writers().ok().and_then(|writers| writers.first().copied());
    let oldest = oldest.map(|writer| Culprit::transaction(node.name(), sample, writer.transaction));
    let is_old =
        |culprit: &Culprit| culprit.xact_start.is_none_or(|start| sample.age(start) >= scene.cluster.poll_interval);
    if let Some(oldest) = oldest.filter(is_old).filter(|oldest| !culprits.iter().any(|known| known.is_same(oldest))) {
        culprits.insert(if contended.is_primary() { culprits.len() } else { 0 }, oldest);
    }
    culprits
}

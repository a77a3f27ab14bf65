//! `slru_contention`.

use std::time::Duration;

use crate::base::text;
use crate::diagnose::Scene;
use crate::diagnose::advice::say;
use crate::diagnose::cause::{Cause, Tracer};
use crate::findings::{Condition, Judgement, Report, Severity, Unjudged};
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
        if let Some((primary, _)) = scene
            .primary()
            .filter(|_| slru.name.starts_with("multixact") && lasted >= scene.thresholds().contention_after / 4)
        {
            scene.want(primary).row_lockers = true;
        }
        let report = sustained(Some(lasted)).then(|| report(scene, sample, slru, severity, lasted));
        Some(Condition::new(slru.name.to_string(), lasted, report))
    };
    Ok(view.slrus.iter().filter_map(condition).collect())
}

fn report(scene: &Scene<'_>, sample: &Sample, slru: &Slru, severity: Severity, lasted: Duration) -> Report {
    let (hits, reads) = slru.rates.map(|rates| (rates.hits.round(), rates.reads.round())).unwrap_or_default();
    let waiters = slru.waits.map_or(0.0, |waits| waits.mean_sessions);
    let name = &slru.name;
    let mut summary = format!(
        "The {name} cache is under pressure: {} hits and {} reads a second, with {waiters:.1} sessions waiting.",
        text::count(hits as u64),
        text::count(reads as u64),
    );
    let tracer = Tracer::new(scene, lasted);
    let (cause, explanation) = match &**name {
        SUBTRANSACTION => (
            scene.primary().map(|primary @ (_, theirs)| {
                let overflow =
                    || if theirs.overflowed() == Some(true) { tracer.overflow(primary) } else { Cause::default() };
                if sample.is_primary() {
                    Cause::all([overflow(), tracer.oldest_writer(primary).certain_if(false)])
                } else {
                    Cause::all([tracer.oldest_writer(primary), overflow()])
                }
            }),
            if sample.is_primary() {
                "While snapshots overflow, each row newer than the oldest running XID costs a lookup."
            } else {
                "A standby's snapshots stay overflowed while the primary has an XID older than some subtransaction. Its holder may have no subtransactions at all; ending it ends the lookups."
            },
        ),
        "multixact_offset" | "multixact_member" => (
            scene.primary().map(|primary| tracer.row_locker(primary)),
            "Rows that several transactions have locked, often through foreign keys or FOR SHARE, cost each reader a lookup for as long as one of those runs. Keep such transactions short.",
        ),
        "transaction" => (
            None,
            "Sessions read many rows whose commit status is not yet marked. Vacuum the tables that were written in bulk.",
        ),
        _ => (None, "The pages in use no longer fit this cache. Look for an old transaction that keeps them in use."),
    };
    let cause = cause.unwrap_or_default();
    summary += &cause.summary();
    let mut advice = if cause.is_empty() { say(explanation) } else { say(explanation).then(cause.advice()) };
    if sample.facts.major() >= 17 && **name != *"other" && reads > 0.0 {
        advice = advice.say(format!("Raising {name}_buffers avoids most reads, but needs a restart."));
    }
    let measures = vec![("hits_per_second", hits), ("reads_per_second", reads), ("waiting_sessions", waiters)];
    Report { measures, ..tracer.report(&cause, severity, summary, advice) }
}

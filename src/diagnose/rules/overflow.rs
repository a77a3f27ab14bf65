//! `subxact_overflow`.

use std::time::Duration;

use crate::base::text;
use crate::diagnose::advice::say;
use crate::diagnose::cause::{Tracer, overflowed};
use crate::diagnose::{Scene, upstream};
use crate::findings::{Condition, Culprit, Finding, Judgement, Kind, OverflowState, Report, Severity, Unjudged};
use crate::sample::Sample;
use crate::sample::slru::SUBTRANSACTION;
use crate::signals::Observed;

fn measures(sample: &Sample, culprits: &[Culprit]) -> Vec<(&'static str, f64)> {
    let age = sample.xids.iter().map(|xids| ("oldest_xid_age", xids.next.since(xids.oldest_running) as f64));
    age.chain([("transactions", culprits.len() as f64)]).collect()
}

pub fn state(node: &Observed) -> OverflowState {
    match node.sample.as_deref() {
        Some(sample) if !sample.is_primary() || node.views.subxact.open.is_none() => OverflowState::Over,
        Some(sample) if sample.overflowed() == Some(true) => {
            let (culprits, who) = overflowed((node, sample));
            let summary = format!("Overflow: {who}.");
            OverflowState::Seen { summary, measures: measures(sample, &culprits), culprits }
        }
        _ => OverflowState::Unknown,
    }
}

pub fn judge(scene: &Scene<'_>) -> Judgement {
    let sample = scene.sample()?;
    if !sample.is_primary() {
        return Err(Unjudged::Inapplicable);
    }
    let active_for = scene.active_for(Kind::SubxactOverflow, "");
    let lasted = match sample.overflow.as_ref()?.verdict.overflowed() {
        Some(true) => scene.node.views.subxact.lasted.unwrap_or_default(),
        Some(false) => return Ok(Vec::new()),
        // What was proved has ended, though nothing proves that no other has begun.
        None if active_for.is_some() && scene.node.views.subxact.open.is_none() => return Ok(Vec::new()),
        None => return Err(Unjudged::Inconclusive),
    };
    let harm = scene.findings().find_map(|(node, finding)| harm(scene, node, finding));
    let due =
        harm.is_some() || lasted >= scene.thresholds().overflow_warn_after.min(scene.thresholds().overflow_page_after);
    let report = due.then(|| report(scene, sample, active_for.unwrap_or_default().max(lasted), harm));
    Ok(vec![Condition::new("", lasted, report)])
}

/// What another finding says that this primary's overflow does, to the primary itself or to a standby that it feeds.
fn harm(scene: &Scene<'_>, node: &Observed, finding: &Finding) -> Option<String> {
    let harm = match finding.kind {
        _ if finding.stale || finding.clearing => return None,
        Kind::SlruContention if finding.subject == SUBTRANSACTION => format!("It slows queries on {}", node.name()),
        Kind::StandbyBlocked if node.sample.is_none() => format!("It keeps standby {} from opening", node.name()),
        _ => return None,
    };
    let is_ours = |other: &Observed| other.name() == scene.node.name();
    (is_ours(node)
        || !node.was_primary() && upstream::feeder_of(node, scene.nodes).is_some_and(|(primary, _)| is_ours(primary)))
    .then_some(harm)
}

fn report(scene: &Scene<'_>, sample: &Sample, lasted: Duration, harm: Option<String>) -> Report {
    let (at, tracer) = ((scene.node, sample), Tracer::new(scene, lasted));
    let ((overflowed, who), cause) = (overflowed(at), tracer.overflow(at));
    let critical_in = scene.thresholds().overflow_page_after.saturating_sub(lasted);
    let severity = if harm.is_some() || critical_in.is_zero() { Severity::Critical } else { Severity::Warning };
    let effect = harm.as_deref().unwrap_or("Queries can slow down, and a standby that starts now may not open");
    let summary = format!(
        "Snapshots overflow: {who}. {effect}. Seen for {}.{}",
        text::duration(lasted),
        cause.summary_beyond(&overflowed)
    );
    let advice = say("The overflow lasts until the transaction ends; neither RELEASE nor ROLLBACK TO clears it. Until then, add or restart no standby.")
        .then(cause.advice())
        .say("To prevent it, commit in smaller batches, and keep savepoints and EXCEPTION blocks out of loops that write.");
    Report {
        critical_in: Some(critical_in),
        measures: measures(sample, &overflowed),
        ..tracer.report(&cause, severity, summary, advice)
    }
}

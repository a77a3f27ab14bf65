//! `subxact_overflow`.

use std::time::Duration;

use crate::base::text;
use crate::diagnose::Scene;
use crate::diagnose::advice::Advice;
use crate::findings::{Condition, Culprit, Finding, Judgement, Kind, OverflowState, Report, Severity, Unjudged};
use crate::sample::Sample;
use crate::sample::slru::SUBTRANSACTION;
use crate::sample::subxact::Verdict;
use crate::signals::Observed;

/// The transactions that overflowed, or of which one did.
pub fn culprits(node: &Observed, sample: &Sample) -> Vec<Culprit> {
    let suspects = sample.overflow.as_ref().ok().and_then(|overflow| overflow.verdict.suspects());
    let (Some(suspects), Ok(writers)) = (suspects, sample.writers()) else { return Vec::new() };
    let running = suspects.iter().filter_map(|xid| writers.iter().find(|writer| writer.xid == *xid));
    running.map(|writer| Culprit::transaction(node.name(), sample, writer.transaction)).collect()
}

/// A clause that says who.
pub fn who(sample: &Sample, culprits: &[Culprit]) -> String {
    let exact = sample.overflow.as_ref().is_ok_and(|overflow| matches!(overflow.verdict, Verdict::Each(_)));
    match culprits {
        [] => "a transaction has more than 64 subtransactions".into(),
        [only] => format!("{only} has more than 64 subtransactions"),
        [first, ..] if exact => {
            format!("{} transactions have more than 64 subtransactions; the oldest is {first}", culprits.len())
        }
        [first, ..] => {
            format!("one of {} transactions has more than 64 subtransactions, perhaps {first}", culprits.len())
        }
    }
}

fn measures(sample: &Sample, culprits: &[Culprit]) -> Vec<(&'static str, f64)> {
    let age = sample.xids.iter().map(|xids| ("oldest_xid_age", xids.next.since(xids.oldest_running) as f64));
    age.chain([("transactions", culprits.len() as f64)]).collect()
}

pub fn state(node: &Observed) -> OverflowState {
    match node.sample.as_deref() {
        Some(sample) if !sample.is_primary() || !node.views.subxact.is_open => OverflowState::Over,
        Some(sample) if sample.overflowed() == Some(true) => {
            let culprits = culprits(node, sample);
            let summary = format!("Overflow: {}.", who(sample, &culprits));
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
        None if active_for.is_some() && !scene.node.views.subxact.is_open => return Ok(Vec::new()),
        None => return Err(Unjudged::Inconclusive),
    };
    let harms = |finding: &Finding| {
        let contention = finding.kind == Kind::SlruContention && finding.subject == SUBTRANSACTION;
        !finding.stale && !finding.clearing && (contention || finding.kind == Kind::StandbyBlocked)
    };
    let harmful = scene.any_node_has(harms);
    let due = harmful || lasted >= scene.thresholds().overflow_warn_after.min(scene.thresholds().overflow_page_after);
    let report = due.then(|| report(scene, sample, active_for.unwrap_or_default().max(lasted), harmful));
    Ok(vec![Condition::new("", lasted, report)])
}

fn report(scene: &Scene<'_>, sample: &Sample, lasted: Duration, harmful: bool) -> Report {
    let culprits = culprits(scene.node, sample);
    let critical_in = scene.thresholds().overflow_page_after.saturating_sub(lasted);
    let severity = if harmful || critical_in.is_zero() { Severity::Critical } else { Severity::Warning };
    let effect = if harmful {
        "It is slowing queries or blocking a standby now"
    } else {
        "Queries can slow down, and a standby that starts now may not open"
    };
    let summary =
        format!("Snapshots overflow: {}. {effect}. Seen for {}.", who(sample, &culprits), text::duration(lasted));
    let advice = Advice::default()
        .say("The overflow lasts until the transaction ends; neither RELEASE nor ROLLBACK TO clears it. Until then, add or restart no standby.")
        .end_each(&culprits)
        .say("To prevent it, commit in smaller batches, and keep savepoints and EXCEPTION blocks out of loops that write.");
    Report {
        critical_in: Some(critical_in),
        measures: measures(sample, &culprits),
        culprits,
        ..Report::new(severity, summary, advice)
    }
}

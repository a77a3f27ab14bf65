//! `overflow_recurring`.

use std::time::Duration;

use crate::base::text;
use crate::diagnose::Scene;
use crate::diagnose::advice::say;
use crate::findings::{Condition, Confidence, Culprit, Judgement, Kind, Report, Severity, Unjudged};

const FEWEST: u64 = 3;
/// Of the threshold. A share that hovers about it makes one finding.
const ENDS_BELOW: f64 = 0.6;

pub fn judge(scene: &Scene<'_>) -> Judgement {
    let (node, sample) = scene.sampled()?;
    if !sample.is_primary() {
        return Err(Unjudged::Inapplicable);
    }
    sample.overflow.as_ref()?;
    let (recent, limits) = (&node.views.subxact.recent, scene.thresholds());
    let share = recent.time.div_duration_f64(limits.overflow_share_over).min(1.0);
    let (fewest, least) = match scene.active_for(Kind::OverflowRecurring, "") {
        Some(_) => (1, ENDS_BELOW * limits.overflow_share),
        None => (FEWEST, limits.overflow_share),
    };
    if recent.overflows < fewest || share < least {
        return Ok(Vec::new());
    }
    let culprits: Vec<_> = recent
        .origins
        .iter()
        .map(|(origin, _)| Culprit {
            node: node.name().into(),
            certain: origin.certain,
            user: origin.user.clone(),
            database: origin.database.clone(),
            application: Some(origin.application.clone()).filter(|name| !name.is_empty()),
            ..Culprit::default()
        })
        .collect();
    let told = |(culprit, (_, time)): (&Culprit, &(_, Duration))| {
        text::sentence(&format!(
            "{culprit} {} {} of it",
            if culprit.certain { "made" } else { "may have made" },
            text::duration(*time)
        ))
    };
    let summary = format!(
        "{} filled {:.0}% of the last {}.",
        text::counted(recent.overflows, "short overflow"),
        share * 100.0,
        text::duration(limits.overflow_share_over)
    );
    let advice = say("End nothing: each of these transactions ends by itself, and the next takes its place.")
        .say("Have the application's owners commit in smaller batches, and keep savepoints and EXCEPTION blocks out of loops that write.")
        .say("Until then, queries can slow down, and a standby that starts may take longer to open.");
    let report = Report {
        confidence: if culprits.first().is_some_and(|first| !first.certain) {
            Confidence::Inferred
        } else {
            Confidence::Confirmed
        },
        chain: culprits.iter().zip(&recent.origins).take(3).map(told).collect(),
        culprits,
        measures: vec![("share", share)],
        ..Report::new(Severity::Warning, summary, advice)
    };
    Ok(vec![Condition::new("", Duration::ZERO, Some(report))])
}

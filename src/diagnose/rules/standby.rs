//! `standby_blocked`.

use super::overflow;
use crate::base::text;
use crate::diagnose::Scene;
use crate::diagnose::advice::Advice;
use crate::findings::{Condition, Confidence, Culprit, Judgement, Kind, Report, Severity, Unjudged};
use crate::pg::NodeState;
use crate::signals::standby::Pending;

pub fn blocked(scene: &Scene<'_>) -> Judgement {
    let Some(pending) = scene.node.views.standby.pending else {
        let primary_is_clear = || scene.primary().is_some_and(|(_, sample)| sample.overflowed() == Some(false));
        return match scene.node.state() {
            Some(NodeState::NotConsistent | NodeState::Starting) if !primary_is_clear() => Err(Unjudged::Inconclusive),
            Some(NodeState::Unreachable | NodeState::TimedOut | NodeState::TlsFailed) => Err(Unjudged::Unknown),
            _ => Ok(Vec::new()),
        };
    };
    if pending.inferred && scene.primary().is_none() {
        return Err(Unjudged::Unknown);
    }
    let lasted = scene.now.since(pending.since);
    // Restarting a blocked standby restarts its timer, and cures nothing.
    let due =
        lasted >= scene.thresholds().standby_blocked_after || scene.active_for(Kind::StandbyBlocked, "").is_some();
    let report = due.then(|| report(scene, pending, &text::duration(lasted)));
    Ok(vec![Condition::new("", lasted, report)])
}

fn report(scene: &Scene<'_>, pending: Pending, lasted: &str) -> Report {
    let mut summary =
        format!("The standby replays WAL but has refused connections for {lasted}, waiting for a snapshot.");
    let mut advice = Advice::default().say("Do not restart or rebuild the standby: the cause is on the primary.");
    let mut culprits = Vec::new();
    if let Some((node, sample)) = scene.primary() {
        culprits = overflow::culprits(node, sample);
        let writers = sample.writers().unwrap_or_default();
        let earlier = writers.iter().filter(|writer| pending.primary_next.is_none_or(|next| writer.xid < next));
        let earlier: Vec<_> =
            earlier.map(|writer| Culprit::transaction(node.name(), sample, writer.transaction)).collect();
        let has_overflowed = |writer: &Culprit| culprits.iter().any(|culprit| culprit.is_same(writer));
        let name = node.name();
        if !culprits.is_empty() {
            summary += &format!(" On {name}, {}.", overflow::who(sample, &culprits));
        }
        if earlier.iter().any(has_overflowed) || earlier.is_empty() {
            let others: Vec<_> =
                earlier.iter().filter(|writer| !has_overflowed(writer)).take(5).map(Culprit::to_string).collect();
            advice = advice.end_each(&culprits);
            if !others.is_empty() {
                advice = advice.say(format!(
                    "If another overflow begins first, the standby also waits for the writers that were open at its start: {}.",
                    others.join("; ")
                ));
            }
        } else if sample.overflowed() == Some(false) {
            summary += &format!(" {name} has no overflow at this moment.");
        } else {
            summary += if culprits.is_empty() {
                " The overflowed transaction cannot be singled out among the writers that were open at its start."
            } else {
                " Until the primary is free of overflows, it waits for every writer that was open at its start."
            };
            culprits.extend(earlier);
            advice = advice.end_each(&culprits);
        }
    } else {
        advice = advice.say(
            "No primary of this cluster gives samples. Look there for a transaction with more than 64 subtransactions.",
        );
    }
    let advice =
        advice.say("The standby opens within 15 seconds after that, or at once after CHECKPOINT on the primary.");
    let confidence = if pending.inferred { Confidence::Inferred } else { Confidence::Confirmed };
    Report { confidence, culprits, ..Report::new(Severity::Critical, summary, advice) }
}

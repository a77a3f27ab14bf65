//! `standby_blocked`.

use std::time::Duration;

use crate::base::text;
use crate::diagnose::advice::say;
use crate::diagnose::cause::{Cause, Tracer, overflowed};
use crate::diagnose::nodes::Sampled;
use crate::diagnose::{Scene, upstream};
use crate::findings::{Condition, Confidence, Culprit, Judgement, Kind, Report, Severity, Unjudged};
use crate::pg::NodeState;
use crate::signals::standby::Pending;

/// A standby that starts from a checkpoint made during a past overflow waits for the primary's next record of its running
/// transactions. That comes every 15 seconds.
const NEXT_SNAPSHOT: Duration = Duration::from_secs(20);

pub const NO_UPSTREAM: &str = "No watched node streams to it. If it should stream, point its primary_conninfo at the present primary, and restart it. If it restores from an archive, or streams from a node that is not watched, look on its primary for a transaction with more than 64 subtransactions.";

/// A primary answers, and neither it nor any of its standbys feeds this node.
pub fn has_no_upstream(scene: &Scene<'_>) -> bool {
    scene.nodes.primaries().next().is_some()
        && upstream::feeder_of(scene.node, scene.nodes).is_none()
        && upstream::source_of(scene.node, scene.nodes).is_none()
}

pub fn blocked(scene: &Scene<'_>) -> Judgement {
    let active_for = scene.active_for(Kind::StandbyBlocked, "");
    let Some(pending) = scene.node.views.standby.pending else {
        let primary_is_clear = || scene.primary().is_some_and(|(_, sample)| sample.overflowed() == Some(false));
        return match (scene.node.state(), active_for) {
            // Before 18 only its upstream tells a blocked standby from others. Losing that cures nothing.
            (Some(NodeState::NotConsistent | NodeState::Starting), Some(lasted)) if has_no_upstream(scene) => {
                Ok(vec![Condition::new(
                    "",
                    lasted,
                    Some(Report { confidence: Confidence::Inferred, ..cut_off(scene, lasted) }),
                )])
            }
            (Some(NodeState::NotConsistent | NodeState::Starting), _) if !primary_is_clear() => {
                Err(Unjudged::Inconclusive)
            }
            (Some(NodeState::Unreachable | NodeState::TimedOut | NodeState::TlsFailed), _) => Err(Unjudged::Unknown),
            // The fault is ours, such as a password file that cannot be read.
            _ if scene.node.views.standby.last_pending.is_some() => Err(Unjudged::Unknown),
            _ => Ok(Vec::new()),
        };
    };
    if pending.inferred && scene.primary().is_none() {
        return Err(Unjudged::Unknown);
    }
    let lasted = scene.now.since(pending.since);
    // Restarting a blocked standby restarts its timer, and cures nothing.
    let opens_by_itself =
        lasted < NEXT_SNAPSHOT && scene.primary().is_some_and(|(_, sample)| sample.overflowed() == Some(false));
    let due = lasted >= scene.thresholds().standby_blocked_after && !opens_by_itself || active_for.is_some();
    let report = due.then(|| match upstream::feeder_of(scene.node, scene.nodes) {
        Some(primary) => report(scene, primary, pending, lasted),
        None => cut_off(scene, lasted),
    });
    Ok(vec![Condition::new("", lasted, report)])
}

fn cut_off(scene: &Scene<'_>, lasted: Duration) -> Report {
    let (state, step) = if has_no_upstream(scene) {
        ("It has no upstream, so no snapshot can reach it", NO_UPSTREAM)
    } else {
        (
            "No primary that feeds it gives samples",
            "If its primary runs, look there for a transaction with more than 64 subtransactions. If that is gone, point the standby at the new one.",
        )
    };
    let summary = format!(
        "The standby has refused connections for {}, waiting for a snapshot. {state}.{}",
        text::duration(lasted),
        candidates(scene)
    );
    Report::new(Severity::Critical, summary, step)
}

/// A sentence, with a space before it, if no watched standby is open. One that refuses connections cannot be promoted.
fn candidates(scene: &Scene<'_>) -> &'static str {
    let primary = |node| upstream::primary_of(node, scene.nodes).map(|(primary, _)| primary.name());
    let is_candidate = |(node, sample): Sampled<'_>| {
        !sample.is_primary()
            && upstream::primary_of(node, scene.nodes).map(|(primary, _)| primary.name()) == primary(scene.node)
    };
    if scene.nodes.sampled().any(is_candidate) {
        ""
    } else {
        " No watched standby is open, so no failover candidate is left: neither a switchover nor a failover can succeed."
    }
}

fn report(scene: &Scene<'_>, primary @ (node, sample): Sampled<'_>, pending: Pending, lasted: Duration) -> Report {
    let (tracer, name) = (Tracer::new(scene, lasted), node.name());
    let mut summary = format!(
        "The standby replays WAL but has refused connections for {}, waiting for a snapshot.",
        text::duration(lasted)
    );
    let (overflowed, who) = overflowed(primary);
    let mut earlier = sample.writers().unwrap_or_default();
    earlier.retain(|writer| pending.primary_next.is_none_or(|next| writer.xid < next));
    let (guilty, others): (Vec<_>, Vec<_>) = earlier
        .into_iter()
        .partition(|writer| overflowed.iter().any(|culprit| culprit.xid == Some(writer.xid.short())));
    let suspects =
        || Cause::all(others.iter().map(|writer| tracer.transaction(primary, writer.transaction).certain_if(false)));
    let mut also = None;
    let cause = if sample.overflowed() == Some(false) {
        summary += &format!(" {name} has no overflow at this moment.");
        Cause::lost(
            format!("{name} has no overflow now."),
            "End nothing. Wait for the primary's next record of its running transactions.",
        )
    } else if overflowed.is_empty() {
        summary += " The overflowed transaction cannot be singled out among the writers that were open at its start.";
        Cause::all([
            suspects(),
            Cause::lost(
                format!("Whether {name} still has an overflow cannot be told."),
                "Look again in a few seconds.",
            ),
        ])
    } else if guilty.is_empty() && !others.is_empty() {
        summary += &format!(
            " On {name}, {who}. Until the primary is free of overflows, it waits for every writer that was open at its start."
        );
        Cause::all([tracer.overflow(primary), suspects()])
    } else {
        summary += &format!(" On {name}, {who}.");
        let others: Vec<_> = others
            .iter()
            .take(5)
            .map(|writer| Culprit::transaction(name, sample, writer.transaction).to_string())
            .collect();
        also = (!others.is_empty()).then(|| format!("If another overflow begins first, the standby also waits for the writers that were open at its start: {}.", others.join("; ")));
        tracer.overflow(primary)
    };
    let cause =
        cause.after(format!("The standby is fed by {name}, and needs a snapshot from it that has not overflowed."));
    summary += &cause.summary_beyond(&overflowed);
    summary += candidates(scene);
    let advice = say("Do not restart or rebuild the standby: the cause is on the primary.")
        .then(cause.advice())
        .maybe(also)
        .say("The standby opens within 15 seconds after that, or at once after a superuser runs CHECKPOINT on the primary.");
    let report = tracer.report(&cause, Severity::Critical, summary, advice);
    Report { confidence: if pending.inferred { Confidence::Inferred } else { report.confidence }, ..report }
}

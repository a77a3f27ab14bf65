//! `slot_at_risk` and `decode_stall_risk`.

use std::time::Duration;

use super::walsender::slot_of;
use crate::base::text;
use crate::diagnose::Scene;
use crate::diagnose::advice::Advice;
use crate::diagnose::cause::Tracer;
use crate::findings::{Condition, Culprit, Judgement, Kind, Report, Severity, Unjudged};
use crate::sample::evidence::{Inspection, Topic};
use crate::signals::walsender::{Forecast, Manager, SenderView, State};

const NEAR: Duration = Duration::from_secs(3_600);

pub fn at_risk(scene: &Scene<'_>) -> Judgement {
    let sample = scene.sample()?;
    let condition = |sender: &SenderView| {
        let (slot, view) = (slot_of(sample, sender)?, sender.slot?);
        let retained = view.retained.unwrap_or(0);
        // The member's slot on the leader is the one finding.
        if sender.state == State::Exempt
            && Manager::of(slot, sample) == Some(Manager::Patroni)
            && !sample.is_primary()
            && is_on_the_primary(scene, &slot.name)
        {
            return None;
        }
        let buy_time = Some("To buy time, raise max_slot_wal_keep_size as far as the disk allows, as a superuser.");
        let (danger, step) = match view.forecast {
            _ if sender.state == State::Lost => ("is lost".into(), None),
            Forecast::LimitIn(Duration::ZERO) => {
                ("is past its WAL limit, and the next checkpoint will invalidate it".into(), buy_time)
            }
            // The estimate swings with each burst of WAL, and a page must not.
            Forecast::LimitIn(left)
                if left < NEAR || left < 4 * NEAR && scene.active_for(Kind::SlotAtRisk, &slot.name).is_some() =>
            {
                (format!("will reach its WAL limit in about {}", text::duration(left)), buy_time)
            }
            _ if retained > scene.thresholds().slot_retained_bytes => (
                format!("retains {} of WAL", text::bytes(retained)),
                Some("Check the free space under pg_wal. Never delete WAL files by hand."),
            ),
            Forecast::Unknown => {
                return Some(Condition::new(slot.name.clone(), Duration::MAX, None));
            }
            _ => return None,
        };
        let held_for = slot
            .restart
            .and_then(|restart| scene.node.history.passed_lsn(restart))
            .map(|passed| scene.now.since(passed));
        let tracer = Tracer::new(scene, held_for.unwrap_or_default());
        let cause = tracer.retention((scene.node, sample), sender, slot);
        let root = if cause.has_links() { cause.summary() } else { String::new() };
        let advice = Advice::default().maybe(step).then(cause.advice()).maybe(cause.prevention());
        let report = Report {
            measures: vec![("retained_bytes", retained as f64)],
            ..tracer.report(&cause, Severity::Critical, format!("Slot \"{}\" {danger}.{root}", slot.name), advice)
        };
        Some(Condition::new(slot.name.clone(), Duration::ZERO, Some(report)))
    };
    Ok(scene.node.views.walsender.as_ref()?.senders.iter().filter_map(condition).collect())
}

fn is_on_the_primary(scene: &Scene<'_>, name: &str) -> bool {
    scene.primary().is_some_and(|(_, primary)| primary.slots.iter().flatten().any(|slot| slot.name == name))
}

/// On 13, decoding a transaction takes time quadratic in its catalog changes.
pub fn decode_stall_risk(scene: &Scene<'_>) -> Judgement {
    let sample = scene.sample()?;
    if sample.facts.major() != 13 {
        return Err(Unjudged::Inapplicable);
    }
    let condition = |sender: &SenderView| {
        let slot = slot_of(sample, sender).filter(|slot| !slot.lost)?;
        let answer = scene
            .inspect(Inspection { database: slot.database?, topic: Topic::Size })
            .filter(|answer| answer.may_stall_decoding())?;
        let summary = format!(
            "Slot \"{}\" decodes a database with {} relations{}. On PostgreSQL 13, one bulk GRANT or DDL transaction can stall it for hours.",
            slot.name,
            text::count(answer.relations),
            if answer.pathman { " and pg_pathman" } else { "" },
        );
        let advice =
            "Run GRANT and DDL in small transactions, drop pg_pathman if it is unused, or upgrade to 14 or later.";
        let report = Report {
            culprits: vec![Culprit { certain: true, ..Culprit::slot(scene.node.name(), sample, slot) }],
            ..Report::new(Severity::Info, summary, advice)
        };
        Some(Condition::new(slot.name.clone(), Duration::ZERO, Some(report)))
    };
    Ok(scene.node.views.walsender.as_ref()?.senders.iter().filter_map(condition).collect())
}

//! `slot_at_risk` and `decode_stall_risk`.

use std::time::Duration;

use super::walsender::slot_of;
use crate::base::text;
use crate::diagnose::Scene;
use crate::diagnose::advice::Advice;
use crate::findings::{Condition, Culprit, Judgement, Report, Severity, Unjudged};
use crate::sample::evidence::{Inspection, Topic};
use crate::signals::walsender::{Forecast, SenderView, State};

const NEAR: Duration = Duration::from_secs(3_600);
const MANY_RELATIONS: u64 = 2_000;

pub fn at_risk(scene: &Scene<'_>) -> Judgement {
    let sample = scene.sample()?;
    let condition = |sender: &SenderView| {
        let (slot, view) = (slot_of(sample, sender)?, sender.slot?);
        let retained = view.retained.unwrap_or(0);
        let catch_up =
            "Get its consumer to catch up. To buy time, raise max_slot_wal_keep_size as far as the disk allows.";
        let (danger, step) = match view.forecast {
            _ if sender.state == State::Lost => (
                "is lost".into(),
                "Its consumer cannot resume. It needs a new slot, and a fresh copy of the data or the archived WAL.",
            ),
            Forecast::LimitIn(Duration::ZERO) => {
                ("is past its WAL limit, and the next checkpoint will invalidate it".into(), catch_up)
            }
            Forecast::LimitIn(left) if left < NEAR => {
                (format!("will reach its WAL limit in about {}", text::duration(left)), catch_up)
            }
            _ if retained > scene.thresholds().slot_retained_bytes => (
                format!("retains {} of WAL", text::bytes(retained)),
                "Check the free space under pg_wal, and get the consumer to catch up. Never delete WAL files by hand.",
            ),
            Forecast::Unknown => {
                return Some(Condition::new(slot.name.clone(), Duration::MAX, None));
            }
            _ => return None,
        };
        let advice = Advice::default().say(step).drop_slot(scene.node.name(), &slot.name);
        let report = Report {
            culprits: vec![Culprit::slot(scene.node.name(), sample, slot)],
            measures: vec![("retained_bytes", retained as f64)],
            ..Report::new(Severity::Critical, format!("Slot \"{}\" {danger}.", slot.name), advice)
        };
        Some(Condition::new(slot.name.clone(), Duration::ZERO, Some(report)))
    };
    Ok(scene.node.views.walsender.as_ref()?.senders.iter().filter_map(condition).collect())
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
            .filter(|answer| answer.pathman || answer.relations >= MANY_RELATIONS)?;
        let summary = format!(
            "Slot \"{}\" decodes a database with {} relations{}. On PostgreSQL 13, one bulk GRANT or DDL transaction can stall it for hours.",
            slot.name,
            text::count(answer.relations),
            if answer.pathman { " and pg_pathman" } else { "" },
        );
        let advice =
            "Run GRANT and DDL in small transactions, drop pg_pathman if it is unused, or upgrade to 14 or later.";
        let report = Report {
            culprits: vec![Culprit::slot(scene.node.name(), sample, slot)],
            ..Report::new(Severity::Info, summary, advice)
        };
        Some(Condition::new(slot.name.clone(), Duration::ZERO, Some(report)))
    };
    Ok(scene.node.views.walsender.as_ref()?.senders.iter().filter_map(condition).collect())
}

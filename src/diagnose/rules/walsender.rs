//! `walsender_stuck`.

use crate::base::text;
use crate::diagnose::Scene;
use crate::diagnose::advice::Advice;
use crate::findings::{Condition, Culprit, Judgement, Report, Severity};
use crate::sample::Sample;
use crate::sample::evidence::{Answer, Inspection, Topic};
use crate::sample::replication::Slot;
use crate::signals::walsender::{SenderView, State};

/// A transaction that changed fewer relations does not explain a stall.
const BULK_RELATIONS: u64 = 50;

pub fn stuck(scene: &Scene<'_>) -> Judgement {
    let sample = scene.sample()?;
    let view = scene.node.views.walsender.as_ref()?;
    let mut conditions = Vec::new();
    for sender in view.senders.iter().filter(|sender| !sender.stalled.is_zero() && !scene.cluster.ignores(&sender.name))
    {
        let slot = slot_of(sample, sender);
        let suspect =
            sender.cause == Some(State::DecodeStalled) && sender.stalled >= scene.thresholds().walsender_warn_after / 2;
        let inspection = slot.filter(|_| suspect).and_then(|slot| {
            Some(Inspection { database: slot.database?, topic: Topic::BulkChange(slot.catalog_xmin?) })
        });
        let answer = inspection.and_then(|inspection| scene.inspect(inspection));
        let report = (sender.state > State::Ok).then(|| report(scene, sample, sender, answer));
        conditions.push(Condition::new(sender.name.clone(), sender.stalled, report));
    }
    Ok(conditions)
}

pub fn slot_of<'a>(sample: &'a Sample, sender: &SenderView) -> Option<&'a Slot> {
    sample.slots.iter().flatten().find(|slot| sender.slot.is_some() && slot.name == sender.name)
}

fn report(scene: &Scene<'_>, sample: &Sample, sender: &SenderView, answer: Option<&Answer>) -> Report {
    let (node, slot) = (scene.node, slot_of(sample, sender));
    let (cause, step) = explain(sender.state);
    let pending = sender.lags.iter().map(|lag| lag.bytes).max().unwrap_or(0);
    let mut summary = format!(
        "Sender \"{}\" has made no progress for {}, with {} pending: {cause}.",
        sender.name,
        text::duration(sender.stalled),
        text::bytes(pending)
    );
    if sender.restarts_in_stall > 0 {
        summary += &format!(" Restarts in that time: {}.", sender.restarts_in_stall);
    }
    let mut advice = Advice::default().say(step);
    let backend =
        sender.pid.and_then(|pid| sample.backend(pid)).map(|backend| Culprit::backend(node.name(), sample, backend));
    let mut culprits = Vec::from_iter(slot.map(|slot| Culprit::slot(node.name(), sample, slot)).or(backend));

    let bulk = answer.and_then(|answer| answer.bulk_change).filter(|(_, relations)| *relations >= BULK_RELATIONS);
    if let Some((xid, relations)) = bulk {
        let database = slot.and_then(|slot| slot.database).map(|oid| sample.facts.database(oid));
        summary += &format!(" Transaction {xid} changed {relations} relations in one go, as a bulk GRANT does.");
        advice = advice
            .say("Split bulk GRANT and DDL into small transactions. PostgreSQL 14 and later decode them quickly.");
        let node = node.config.name.to_string();
        culprits
            .insert(0, Culprit { node, xid: Some(xid), database, relations: Some(relations), ..Culprit::default() });
    }
    if answer.is_some_and(|answer| answer.pathman) {
        advice = advice.say("pg_pathman is installed in the slot's database, and can turn minutes of such a stall into hours. Drop it if it is unused.");
    }
    if let Some(slot) = slot.filter(|_| sender.state == State::NoConsumer) {
        advice = advice.drop_slot(node.name(), &slot.name);
    }

    let critical_in =
        (!sender.urgent.is_zero()).then(|| scene.thresholds().walsender_page_after.saturating_sub(sender.urgent));
    let severity = if critical_in.is_some_and(|wait| wait.is_zero()) { Severity::Critical } else { Severity::Warning };
    // A consumer that keeps replying must not turn critical merely because we have lost sight of it.
    let critical_in = critical_in.filter(|_| sender.urgent >= scene.thresholds().walsender_warn_after / 2);
    let measures = vec![("pending_bytes", pending as f64), ("restarts", sender.restarts_in_stall as f64)];
    Report { critical_in, culprits, measures, ..Report::new(severity, summary, advice) }
}

fn explain(state: State) -> (&'static str, &'static str) {
    match state {
        State::DecodeStalled => (
            "the decoder is busy at one position",
            "Let it finish, and keep the consumer from timing out. Terminating the sender only restarts the work.",
        ),
        State::ConsumerNotReading => (
            "the consumer does not read what is sent",
            "Check the consumer's process and the network to it. The server is not at fault.",
        ),
        State::ReplayStalled => (
            "the standby receives WAL but does not replay it",
            "On the standby, check pg_is_wal_replay_paused(), and look for a query that conflicts with recovery.",
        ),
        State::StandbySlotWait => (
            "it waits for a standby in synchronized_standby_slots",
            "Bring that standby back, or remove its slot from synchronized_standby_slots and reload.",
        ),
        State::NoConsumer => (
            "no consumer is connected",
            "Start the consumer, or read its log if it keeps failing. If it runs on a schedule, list it in ignore_senders.",
        ),
        State::CatchingUp => (
            "it is reading its way back to the confirmed position",
            "Let it finish. Terminating the sender only restarts the work.",
        ),
        _ => (
            "the consumer does not confirm what it was sent",
            "Check the consumer's log. If its tables are merely quiet, have it confirm through a heartbeat.",
        ),
    }
}

//! Commands and daemons of different releases.

use serde_json::{Value, json};
use strum::VariantArray;

use super::*;
use crate::findings::{Confidence, Outlook};
use crate::render::overview::first_word;
use crate::render::terminal::Terminal;
use crate::sample::subxact::Method;
use crate::sample::{Gap, Status};
use crate::signals::walsender::State;
use crate::wire::{Health, Overview, Preflight};

fn overview(replay: &Replay) -> Value {
    serde_json::to_value(Overview::of(&[replay.snapshot()])).unwrap()
}

#[test]
fn the_first_commands_know_every_word_that_a_field_of_theirs_can_hold() {
    let mut replay = Replay::with_slot();
    for &state in NodeState::VARIANTS {
        lab::released::assert_reads_status(&overview(replay.failures(1, state)));
    }
    for &method in Method::VARIANTS {
        replay.sample.overflow.as_mut().unwrap().method = method;
        lab::released::assert_reads_status(&overview(replay.polls(1)));
    }
    for &status in Status::VARIANTS {
        replay.sample.overflow = Err(Gap::new(status, "staged"));
        lab::released::assert_reads_status(&overview(replay.polls(1)));
    }
    let mut status = overview(Replay::with_slot().overflow(7).polls(40));
    for state in State::VARIANTS {
        status["nodes"][0]["senders"][0]["state"] = json!(first_word(*state));
        lab::released::assert_reads_status(&status);
    }
    for (severity, confidence) in Severity::VARIANTS.iter().zip(Confidence::VARIANTS.iter().cycle()) {
        (status["findings"][0]["severity"], status["findings"][0]["confidence"]) = (json!(severity), json!(confidence));
        lab::released::assert_reads_status(&status);
    }
}

#[test]
fn check_shows_what_a_newer_daemon_says_and_takes_no_new_word_for_health() {
    let mut status = overview(Replay::with_slot().overflow(7).polls(40));
    status["new_field"] = json!([1]);
    let node = &mut status["nodes"][0];
    node["more_signals"] = json!([{ "signal": "notify", "status": "ok", "reason": null, "figure": "queue 3% full" }]);
    (node["state"], node["role"], node["overflow_method"]) = (json!("dreaming"), json!("witness"), json!("guess"));
    node["senders"][0]["activity"] = json!("resting");
    status["findings"][0]["kind"] = json!("notify_queue_full");
    let read = |status: &Value| serde_json::from_value::<Overview>(status.clone()).unwrap();
    let shown = Terminal::new(false).check(&read(&status));
    for text in ["queue 3% full", "cdc: resting", "WARNING notify_queue_full on primary", "WARNING: 1 finding"] {
        assert!(shown.contains(text), "{text}: {shown}");
    }
    status["health"] = json!("splendid");
    assert_eq!(read(&status).health(), Health::Unknown);

    let answer =
        json!({ "cluster": "c", "verdict": "likely", "summary": "", "advice": "", "culprits": [{ "mood": 1 }] });
    assert_eq!(serde_json::from_value::<Preflight>(answer).unwrap().outlook(), Outlook::Unknown);
}

#[test]
fn check_reads_what_the_first_daemon_said() {
    let status: Overview = serde_json::from_str(include_str!("../../tests/contract/released/status.json")).unwrap();
    assert_eq!((status.health(), status.findings[0].culprits[0].pid), (Health::Critical, Some(7)));
}

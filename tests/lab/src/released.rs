//! What the `--url` commands of release 0.1.0 can read. They ignore a field that they do not know, but fail on a
//! missing one, and on any word outside these sets.

use serde_json::Value;

const HEALTH: &str = "ok unknown warning critical";
const KINDS: &str = "standby_blocked subxact_overflow slru_contention walsender_stuck slot_at_risk decode_stall_risk \
                     horizon_pinned long_transaction node_down signal_blind";
const NODE_STATES: &str = "accepting snapshot_pending not_consistent hot_standby_off starting shutting_down \
                           too_many_connections auth_failed tls_failed unreachable timed_out";
const SENDER_STATES: &str = "exempt ok catching_up no_consumer consumer_not_acking replay_stalled standby_slot_wait \
                             consumer_not_reading decode_stalled lost";

fn items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().unwrap_or_else(|| panic!("0.1.0 needs the list {key} in {object}"))
}

fn assert_present(object: &Value, keys: &str) {
    keys.split(' ').for_each(|key| assert!(!object[key].is_null(), "0.1.0 needs {key} in {object}"));
}

/// Null passes.
fn assert_among(object: &Value, key: &str, words: &str) {
    let known = object[key].is_null() || words.split(' ').any(|word| object[key] == word);
    assert!(known, "0.1.0 cannot read {key} in {object}");
}

/// A newer kind of finding is the one thing that may make it answer unknown.
pub fn assert_reads_status(status: &Value) {
    assert_present(status, "health");
    assert_among(status, "health", HEALTH);
    for node in items(status, "nodes") {
        assert_present(node, "cluster node health up senders_omitted");
        assert_among(node, "health", HEALTH);
        assert_among(node, "state", NODE_STATES);
        assert_among(node, "role", "primary standby");
        assert_among(node, "overflow_method", "backend proof snapshot");
        for signal in items(node, "signals") {
            assert_present(signal, "signal status");
            assert_among(signal, "signal", "subxact slru horizon standby walsender");
            assert_among(signal, "status", "ok inconclusive unsupported denied failed");
        }
        for sender in items(node, "senders") {
            assert_present(sender, "sender kind state stalled_seconds");
            assert_among(sender, "kind", "physical logical");
            assert_among(sender, "state", SENDER_STATES);
        }
    }
    for finding in
        items(status, "findings").iter().filter(|finding| KINDS.split(' ').any(|kind| finding["kind"] == kind))
    {
        assert_present(finding, "cluster node severity subject since duration_seconds confidence stale clearing");
        assert_present(finding, "summary advice culprits culprits_omitted");
        assert_among(finding, "severity", "info warning critical");
        assert_among(finding, "confidence", "confirmed inferred");
    }
}

pub fn assert_reads_preflight(answer: &Value) {
    assert_present(answer, "cluster verdict summary advice culprits");
    assert_among(answer, "verdict", "clear unknown blocked");
}

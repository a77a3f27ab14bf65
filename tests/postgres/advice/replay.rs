use lab::{Exporter, Node, newest, on_every_major, on_oldest_and_newest, until};

use super::*;
use crate::prose;

const THRESHOLDS: &str = "walsender_warn_after=2s";
const PATIENT: &str = "max_standby_streaming_delay = -1";

fn blamed_on_replay(exporter: &Exporter, advice: &str) -> Value {
    exporter.finding_where("walsender_stuck", |finding| {
        finding["culprits"][0]["replay"] == true && prose(finding).contains(advice)
    })
}

#[test]
fn replay_that_waits_for_a_snapshot_is_blamed_on_its_holder_whose_statement_is_cancelled() {
    on_every_major(|major| {
        let primary = Node::primary(major);
        primary.run("INSERT INTO t VALUES (1), (2)");
        let standby = primary.standby_with("standby", PATIENT);
        let exporter = Exporter::watch(&[&primary, &standby], THRESHOLDS);
        let bystanders = Bystanders::on(&standby);
        let mut report = standby.waiting_crowd(
            "report",
            1,
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t; SELECT pg_sleep(200)",
            "PgSleep",
        );
        primary.run("DELETE FROM t WHERE i = 1");
        primary.run("VACUUM t");
        // So that the vacuum's WAL is flushed. This snapshot is as old as replay, and in no conflict.
        primary.run("INSERT INTO elsewhere VALUES (1)");
        until("the conflict", || {
            standby.holds("count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'RecoveryConflictSnapshot'")
        });
        let mut later = standby.session("later");
        later.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");

        let finding = blamed_on(&exporter, "walsender_stuck", standby.pids("report")[0]);
        assert!(
            crate::suggested_sql(&finding).contains("pg_cancel_backend")
                && !prose(&finding).contains(&format!("pid {}", later.pid)),
            "{finding:#}"
        );
        follow(&finding, &[&primary, &standby]);
        assert!(!report[0].wait());
        primary.wait_for_replay(&standby);
        later.run("COMMIT");
        bystanders.assert_unharmed();
        exporter.until_clear();
    });
}

#[test]
fn readers_that_queue_behind_replay_are_blamed_on_the_session_that_replay_waits_for() {
    on_oldest_and_newest(|major| {
        let primary = Node::primary(major);
        let standby = primary.standby_with("standby", PATIENT);
        let exporter = Exporter::watch(&[&primary, &standby], &format!("{THRESHOLDS} lock_after=1s"));
        let (bystanders, mut report) = (Bystanders::on(&standby), standby.session("report"));
        report.run("BEGIN; SELECT FROM t");
        primary.run("ALTER TABLE t ADD j int");
        until("the conflict", || standby.holds("count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'relation'"));
        let readers = standby.waiting_crowd("web", 5, "SELECT FROM t", "relation");

        assert_eq!(blamed_on(&exporter, "lock_queue", report.pid)["node"], "standby");
        follow(&blamed_on(&exporter, "walsender_stuck", report.pid), &[&primary, &standby]);
        assert_all_succeed(readers);
        bystanders.assert_unharmed();
        exporter.until_clear();
    });
}

#[test]
fn readers_that_wait_for_a_lock_which_replay_holds_are_blamed_on_the_primarys_transaction() {
    let primary = Node::primary(newest());
    let standby = primary.standby("standby");
    let exporter = Exporter::watch(&[&primary, &standby], "lock_after=1s");
    let (bystanders, mut migration) = (Bystanders::on(&primary), primary.session("migration"));
    migration.run("BEGIN; ALTER TABLE t ADD j int");
    primary.run("INSERT INTO elsewhere VALUES (1)");
    primary.wait_for_replay(&standby);
    let readers = standby.waiting_crowd("web", 5, "SELECT FROM t", "relation");

    let finding = blamed_on(&exporter, "lock_queue", migration.pid);
    assert_eq!([&finding["node"], &finding["culprits"][0]["node"]], ["standby", "primary"]);
    follow(&finding, &[&primary, &standby]);
    assert_all_succeed(readers);
    bystanders.assert_unharmed();
    exporter.until_clear();
}

#[test]
fn a_buffer_pin_has_only_suspects() {
    let primary = Node::primary(newest());
    primary.run("INSERT INTO t VALUES (1), (2), (3); DELETE FROM t WHERE i = 3");
    let standby = primary.standby_with("standby", PATIENT);
    let exporter = Exporter::watch(&[&primary, &standby], THRESHOLDS);
    let (mut cursor, mut innocent) = (standby.session("cursor"), standby.session("innocent"));
    cursor.run("BEGIN; DECLARE c CURSOR FOR SELECT * FROM t; FETCH c");
    innocent.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    primary.run("VACUUM (TRUNCATE false) t");
    primary.run("INSERT INTO elsewhere VALUES (1)");

    let finding = exporter
        .finding_where("walsender_stuck", |finding| culprit_pids(finding) == [cursor.pid, innocent.pid].map(i64::from));
    assert!(finding["culprits"][0]["certain"] == false && finding["confidence"] == "inferred", "{finding:#}");
    assert!(prose(&finding).contains("End one, then look again"));
    let metrics = exporter.metrics();
    assert!(metrics.select("finding_suspect_info").len() == 2 && !metrics.has("finding_culprit_info"));
    exporter.until_logged("suspect pid");
    follow(&finding, &[&primary, &standby]);
    exporter.until_clear();
    innocent.run("COMMIT");
}

#[test]
fn a_pause_is_resumed_unless_that_would_promote_the_standby() {
    on_oldest_and_newest(|major| {
        let primary = Node::primary(major);
        let standby = primary.standby("standby");
        let exporter = Exporter::watch(&[&primary, &standby], THRESHOLDS);
        standby.run("SELECT pg_wal_replay_pause()");
        primary.transactions(2, "INSERT INTO t VALUES (1)");
        follow(&blamed_on_replay(&exporter, "resume replay on"), &[&primary, &standby]);
        exporter.until_clear();

        let restored = primary.standby_with("restored", "recovery_target_name = 'before'");
        let exporter = Exporter::watch(&[&primary, &restored], THRESHOLDS);
        primary.run("SELECT pg_create_restore_point('before')");
        primary.run("INSERT INTO t VALUES (1)");
        assert_no_statement(&blamed_on_replay(&exporter, "promotes it"));
    });
}

#[test]
fn a_pause_for_a_setting_that_is_too_low_is_not_resumed() {
    let mut primary = Node::primary(newest());
    let standby = primary.standby("standby");
    primary.stop();
    primary.configure("max_connections = 50").start();
    let exporter = Exporter::watch(&[&primary, &standby], THRESHOLDS);
    primary.run("INSERT INTO t VALUES (1)");
    assert_no_statement(&blamed_on_replay(&exporter, "Raise max_connections"));
}

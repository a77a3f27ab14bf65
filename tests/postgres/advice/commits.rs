use lab::{Exporter, Node, Signal, newest, on_every_major, on_oldest_and_newest, until};

use super::*;
use crate::prose;

const THRESHOLDS: &str = "commit_wait_after=1s";

#[test]
fn a_commit_whose_only_standby_has_stopped_is_blamed_on_it_and_nothing_is_ended_or_dropped() {
    on_every_major(|major| {
        let primary = Node::primary(major);
        let mut standby = primary.backup("Sync1", &["-C", "-S", "first"]);
        standby.start();
        primary.require_standbys("FIRST 1 (\"sync1\")");
        let others = "transaction_warn_after=1s walsender_warn_after=1s slot_retained_bytes=1 lock_after=1s";
        // The standby is not watched, so only the setting says whose slot it is.
        let exporter = Exporter::watch(&[&primary], &format!("{THRESHOLDS} {others}"));
        exporter.until_value("sync_standbys_missing", 0.0);
        exporter.until_present("walsender_state sender=first state=ok");
        standby.stop();
        let commit = primary.waiting_crowd("web", 1, "BEGIN; LOCK t; INSERT INTO t VALUES (1); COMMIT", "SyncRep");
        let readers = primary.waiting_crowd("reader", 5, "SELECT FROM t", "relation");

        for kind in ["commits_waiting", "long_transaction", "lock_queue", "walsender_stuck", "slot_at_risk"] {
            let finding = exporter.finding_where(kind, |finding| {
                is_live(finding)
                    && finding["culprits"][0]["standby"].as_str().is_some_and(|name| name.eq_ignore_ascii_case("sync1"))
            });
            assert!(culprit_pids(&finding).is_empty(), "{finding:#}");
            assert_no_statement(&finding);
        }
        let finding = exporter.finding_where("commits_waiting", |finding| finding["victims"] == 6);
        assert!(finding["severity"] == "critical" && prose(&finding).contains("Do not cancel or end"), "{finding:#}");
        assert_eq!(exporter.metrics().value("sync_standbys_missing"), 1.0);

        standby.start();
        assert_all_succeed(commit.into_iter().chain(readers));
        exporter.until("the end", |metrics| !metrics.has("finding kind=commits_waiting"));
    });
}

#[test]
fn of_several_synchronous_standbys_only_the_frozen_or_missing_one_is_named() {
    on_oldest_and_newest(|major| {
        let primary = Node::primary(major);
        let (well, mut frozen) = (primary.standby("well"), primary.standby("frozen"));
        primary.require_standbys("ANY 2 (well, frozen)");
        let exporter = Exporter::watch(&[&primary, &well], THRESHOLDS);
        exporter.until_value("sync_standbys_missing", 0.0);
        frozen.signal_all(Signal::SIGSTOP);
        let commit = primary.waiting_crowd("web", 1, "INSERT INTO t VALUES (1)", "SyncRep");
        let names_only_it = |finding: &Value| {
            finding["culprits"].as_array().unwrap().len() == 1 && finding["culprits"][0]["standby"] == "frozen"
        };
        assert_no_statement(&exporter.finding_where("commits_waiting", names_only_it));
        frozen.signal_all(Signal::SIGCONT);
        assert_all_succeed(commit);
        exporter.until_clear();

        primary.require_standbys("2 (well, frozen)");
        frozen.stop();
        let commit = primary.waiting_crowd("web", 1, "INSERT INTO t VALUES (1)", "SyncRep");
        assert_no_statement(&exporter.finding_where("commits_waiting", names_only_it));
        primary.require_standbys("well");
        assert_all_succeed(commit);
        exporter.until_clear();
    });
}

#[test]
fn healthy_synchronous_replication_under_load_raises_nothing() {
    on_oldest_and_newest(|major| {
        let primary = Node::primary(major);
        let standby = primary.standby("standby");
        primary.require_standbys("*");
        let exporter = Exporter::watch(&[&primary, &standby], "commit_wait_after=2s");
        let _load = primary.pgbench(8, "INSERT INTO t VALUES (1);");
        exporter.until("a waiting commit", |metrics| {
            metrics.get("sessions pg_node=primary state=waiting_for_standby") > Some(0.0)
        });
        assert_quiet(&exporter, 40);
    });
}

#[test]
fn a_statement_that_was_printed_before_the_commit_began_to_wait_does_not_end_it() {
    let primary = Node::primary(newest());
    let exporter = Exporter::watch(&[&primary], "transaction_warn_after=500ms");
    primary.require_standbys("absent");
    let mut writer = primary.client("web");
    writer.run("BEGIN; INSERT INTO t VALUES (1)");
    let finding = blamed_on(&exporter, "long_transaction", primary.pids("web")[0]);
    writer.send("COMMIT");
    until("the wait", || primary.holds("count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"));
    assert!(primary.superuser().try_rows(crate::suggested_sql(&finding)).unwrap().is_empty());
}

#[test]
fn a_queue_behind_a_commit_behind_a_standby_behind_a_report_is_one_cause() {
    on_oldest_and_newest(|major| {
        let primary = Node::primary(major);
        let standby = primary.standby_with("standby", "max_standby_streaming_delay = -1");
        primary.require_standbys("standby");
        let exporter =
            Exporter::watch(&[&primary, &standby], &format!("{THRESHOLDS} lock_after=2s lock_page_after=2s"));
        let (here, there, mut report) = (Bystanders::on(&primary), Bystanders::on(&standby), standby.session("report"));
        report.run("BEGIN; SELECT FROM t");
        let commit = primary.waiting_crowd(
            "migration",
            1,
            "SET synchronous_commit = remote_apply; ALTER TABLE t ADD j int",
            "SyncRep",
        );
        let readers = primary.waiting_crowd("web", 5, "SELECT FROM t", "relation");

        let (queue, commits) =
            (blamed_on(&exporter, "lock_queue", report.pid), blamed_on(&exporter, "commits_waiting", report.pid));
        assert_eq!([&queue["culprits"][0]["node"], &queue["culprits"][1]["standby"]], ["standby", "standby"]);
        assert!(queue["chain"].as_array().unwrap().len() >= 5 && queue["victims"] == 6, "{queue:#}");
        assert_eq!([&queue["echo"], &commits["echo"]], [true, false]);
        follow(&queue, &[&primary, &standby]);
        assert_all_succeed(commit.into_iter().chain(readers));
        [here, there].into_iter().for_each(Bystanders::assert_unharmed);
        exporter.until_clear();
    });
}

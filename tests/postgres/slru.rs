use lab::{Exporter, Node, newest, on_every_major};

use crate::advice::{blamed_on, follow};
use crate::prose;

const CONTENTION: &str = "poll_interval=300ms contention_after=2s resolve_after=2s";

#[test]
fn counters_match_the_servers_under_the_new_names_and_a_reset_makes_no_spike() {
    on_every_major(|major| {
        let primary = Node::primary(major);
        let mut batch = primary.overflow();
        primary.run("INSERT INTO t VALUES (0)");
        primary.transactions(200, "PERFORM count(*) FROM t");
        batch.run("COMMIT");
        drop(batch);
        let truth =
            || primary.value::<f64>("SELECT blks_hit FROM pg_stat_slru WHERE name IN ('Subtrans', 'subtransaction')");
        lab::until("the server's counters", || truth() > 10_000.0);

        let exporter = Exporter::watch(&[&primary], "");
        let metrics = exporter
            .until("the server's count", |metrics| metrics.get("slru_hits_total slru=subtransaction") == Some(truth()));
        for name in [
            "transaction",
            "multixact_offset",
            "multixact_member",
            "commit_timestamp",
            "notify",
            "serializable",
            "other",
        ] {
            assert!(metrics.has(&format!("slru_reads_total slru={name}")), "{name}");
        }
        assert_eq!(metrics.select("slru_waiting_sessions").len(), 4);
        let pages = if major >= 17 {
            primary.value("SELECT setting FROM pg_settings WHERE name = 'subtransaction_buffers'")
        } else {
            32.0
        };
        assert_eq!(metrics.value("subtrans_cache_xids"), pages * 2048.0);

        exporter.until_value("slru_hits_per_second slru=subtransaction", 0.0);
        primary.run("SELECT pg_stat_reset_slru(NULL)");
        let calm = |metrics: &lab::Metrics| assert_eq!(metrics.value("slru_hits_per_second slru=subtransaction"), 0.0);
        exporter.until("the reset", |metrics| {
            (calm(metrics), metrics.value("slru_hits_total slru=subtransaction") == 0.0).1
        });
        exporter.throughout(6, calm);
    });
}

#[test]
fn contention_that_shows_only_in_hits_is_blamed_on_the_overflow() {
    lab::on_oldest_and_newest(|major| {
        let primary = Node::primary(major);
        let exporter = Exporter::watch(&[&primary], CONTENTION);
        let batch = primary.overflow();
        let load = primary.pgbench(4, "\\set i random(1000, 100000)\nINSERT INTO t VALUES (:i);\nSELECT count(*) FROM t;\nDELETE FROM t WHERE i = :i;");

        let finding = exporter.finding_where("slru_contention", |finding| finding["subject"] == "subtransaction");
        assert_eq!(finding["culprits"][0]["pid"], batch.pid);
        assert!(exporter.metrics().value("slru_reads_per_second slru=subtransaction") < 1_000.0);
        // Long before overflow_warn_after.
        assert_eq!(exporter.finding("subxact_overflow")["severity"], "critical");

        follow(&finding, &[&primary]);
        exporter.until_clear();
        drop(load);
    });
}

#[test]
fn cache_misses_on_a_standby_are_blamed_on_the_primarys_oldest_writer() {
    let primary = Node::primary(newest());
    let standby = primary.standby("standby");
    let mut innocent = primary.session("report");
    innocent.run("BEGIN; INSERT INTO t VALUES (0)");
    primary.scatter_subtransactions();
    primary.overflow().run("COMMIT");
    primary.wait_for_replay(&standby);

    let exporter = Exporter::watch(&[&primary, &standby], CONTENTION);
    let _load = standby.pgbench(16, Node::SCANS);
    let finding = exporter.finding_where("slru_contention", |finding| finding["subject"] == "subtransaction");
    assert_eq!([&finding["node"], &finding["culprits"][0]["node"]], ["standby", "primary"]);
    assert_eq!(finding["culprits"][0]["pid"], innocent.pid);
    assert!(prose(&finding).contains("may have no subtransactions"));
    let metrics = exporter.until("misses and waits", |metrics| {
        metrics.value("slru_reads_per_second pg_node=standby slru=subtransaction") > 1_000.0
            && metrics.value("slru_wait_seconds_total pg_node=standby slru=subtransaction") > 0.0
    });
    assert_ne!(metrics.get("subxact_overflowed pg_node=primary"), Some(1.0));

    follow(&blamed_on(&exporter, "slru_contention", innocent.pid), &[&primary, &standby]);
    exporter.until_clear();
}

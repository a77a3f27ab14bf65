//! The record of an incident, against what pgbench and the server themselves say.

use jiff::Timestamp;
use lab::{Exporter, Node, newest, on_every_major, run};
use serde_json::Value;

/// Each client's rows are found by an unindexed column, so every statement visits all the versions that cannot be pruned.
const CLIFF: &str = "INSERT INTO t VALUES (:client_id + 1000);\nSELECT count(*) FROM t WHERE i = :client_id + 1000;\nDELETE FROM t WHERE i = :client_id + 1000;";
/// Each of those is a transaction of its own.
const STATEMENTS: f64 = 3.0;

fn time(value: &Value) -> f64 {
    value.as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond() as f64 / 1e3
}

/// pgbench's reports, each with the time of its end and the scripts that were run in that second.
fn progress(primary: &Node) -> Vec<(f64, f64)> {
    let report = |line: &str| {
        let mut words = line.strip_prefix("progress: ")?.split(' ');
        Some((words.next()?.parse().ok()?, words.nth(1)?.parse().ok()?))
    };
    primary.folder.read("pgbench.log").lines().filter_map(report).collect()
}

fn let_pgbench_run(primary: &Node, seconds: usize) {
    let until = progress(primary).len() + seconds;
    lab::until("pgbench's reports", || progress(primary).len() >= until);
}

#[test]
fn a_cliff_is_one_incident_with_pgbenchs_own_figures() {
    let primary = Node::primary(newest());
    let exporter =
        Exporter::watch(&[&primary], "poll_interval=500ms overflow_warn_after=2s contention_after=3s resolve_after=3s");
    // At a set rate, so that the time before does not depend on what else this machine does.
    let _load =
        primary.pgbench_with(&["-c", "16", "-R", "1000", "-T", "120", "-P", "1", "--progress-timestamp"], CLIFF);
    let_pgbench_run(&primary, 14);
    let mut batch = primary.overflow();
    let finding = exporter.finding("subxact_overflow");
    exporter.finding("slru_contention");
    exporter.incident_where(&finding, |incident| {
        incident["impact"]["slowdown"] == true && time(&incident["last_seen"]) - time(&incident["start"]) >= 25.0
    });
    batch.run("COMMIT");
    let incident = exporter.incident_where(&finding, |incident| !incident["end"].is_null());
    assert_eq!(exporter.incidents().len(), 1, "{:#?}", exporter.incidents());
    assert!(
        incident["findings"].as_array().unwrap().len() >= 2 && incident["culprits"][0]["pid"] == batch.pid,
        "{incident:#}"
    );

    let (start, end, impact) = (time(&incident["start"]), time(&incident["end"]), &incident["impact"]);
    for (name, from, to) in [("before", start - 10.0, start), ("during", start + 1.0, end)] {
        let rates: Vec<_> = progress(&primary)
            .into_iter()
            .filter(|(time, _)| (from..to).contains(time))
            .map(|(_, rate)| rate)
            .collect();
        let truth = STATEMENTS * rates.iter().sum::<f64>() / rates.len() as f64;
        let ours = impact[format!("transactions_per_second_{name}")].as_f64().unwrap();
        println!("{name}: {ours:.0} a second, and {truth:.0} by pgbench");
        assert!((ours / truth - 1.0).abs() < 0.25, "{name}: pgbench says {truth}\n{impact:#}");
    }
    assert!(impact["slowdown"] == true && impact["dead_rows"].as_u64() > Some(1_000), "{impact:#}");
    let report = run(&["report", "--url", &exporter.url(""), "--incident", incident["id"].as_str().unwrap()]).stdout;
    assert!(
        ["Throughput on primary fell from", "It committed.", "| before |", "| during |"]
            .iter()
            .all(|text| report.contains(text)),
        "{report}"
    );
}

#[test]
fn a_load_that_merely_stops_is_no_slowdown_though_the_culprit_stays_busy() {
    let primary = Node::primary(newest());
    let exporter = Exporter::watch(&[&primary], "overflow_warn_after=1s");
    let load = primary.pgbench_with(&["-c", "2", "-R", "200", "-T", "120", "-P", "1"], "SELECT FROM t;");
    let_pgbench_run(&primary, 6);
    drop(load);
    let _batch =
        primary.waiting_crowd("batch", 1, &format!("BEGIN; {}; SELECT pg_sleep(90)", lab::overflow_sql(70)), "PgSleep");
    let has_fallen = |incident: &Value| {
        incident["impact"]["transactions_per_second_during"].as_f64().is_some_and(|rate| rate < 50.0)
    };
    let impact = exporter.incident_where(&exporter.finding("subxact_overflow"), has_fallen)["impact"].take();
    assert!(
        impact["transactions_per_second_before"].as_f64() > Some(100.0) && impact["slowdown"] == false,
        "{impact:#}"
    );
    assert!(!run(&["report", "--url", &exporter.url("")]).stdout.contains("fell"));
}

#[test]
fn an_outcome_is_the_servers_own_and_is_unknown_after_a_crash() {
    on_every_major(|major| {
        let mut primary = Node::primary(major);
        let exporter = Exporter::watch(&[&primary], "overflow_warn_after=0s");
        let endings = [
            ("COMMIT", "committed".into()),
            ("ROLLBACK", "rolled_back".into()),
            ("PREPARE TRANSACTION 'p'", "rolled_back".into()),
            ("", Value::Null),
        ];
        for (ending, outcome) in endings {
            let mut batch = primary.overflow();
            let finding =
                exporter.finding_where("subxact_overflow", |finding| finding["culprits"][0]["pid"] == batch.pid);
            assert_eq!(finding["culprits"][0].get("outcome"), Some(&Value::Null));
            if ending.is_empty() {
                primary.crash();
                primary.start();
                primary.transactions(200, "INSERT INTO t VALUES (1)");
            } else if batch.run(ending).value::<bool>("SELECT (count(*) > 0)::text FROM pg_prepared_xacts") {
                exporter.after_polls(1);
                batch.run("ROLLBACK PREPARED 'p'");
            }
            let incident = exporter.incident_where(&finding, |incident| !incident["end"].is_null());
            assert_eq!(incident["culprits"][0]["outcome"], outcome, "{ending}: {incident:#}");
        }
    });
}

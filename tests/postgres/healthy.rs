//! No finding at all, with timers so short that a wrong condition cannot hide behind them.

use lab::{Exporter, Node, Process, Session, Signal, on_every_major, until};

const IMPATIENT: &str = "overflow_warn_after=0s contention_after=1s standby_blocked_after=0s horizon_after=0s blind_after=3s walsender_warn_after=4s";

#[track_caller]
fn assert_quiet(exporter: &Exporter, polls: u32) -> lab::Metrics {
    let metrics = exporter.after_polls(polls);
    assert_eq!(exporter.episodes(), Vec::<serde_json::Value>::new());
    assert!(metrics.select("up").iter().all(|(_, up)| *up == 1.0));
    metrics
}

#[test]
fn an_idle_cluster_is_quiet_and_shows_no_lag() {
    on_every_major(|major| {
        let primary = Node::primary(major);
        let standby = primary.standby("standby");
        primary.logical_slot("cdc");
        let _consumer = primary.consumer("cdc");
        let exporter = Exporter::watch(
            &[&primary, &standby],
            &format!("{IMPATIENT} transaction_warn_after=1s horizon_dead_rows=1"),
        );
        assert_quiet(&exporter, 45);
        exporter.until("no lag, and nothing undecided", |metrics| {
            let lags = [metrics.select("walsender_lag_bytes"), metrics.select("walsender_lag_seconds")].concat();
            lags.len() == 12 && lags.iter().all(|(_, lag)| *lag == 0.0) && !metrics.has("undecided")
        });
    });
}

#[test]
fn ordinary_loads_are_quiet() {
    let account = "\\set a random(1, 100000)\n";
    let update = "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :a;\n";
    let scripts = [
        format!(
            "{account}BEGIN;\n{update}SELECT abalance FROM pgbench_accounts WHERE aid = :a;\nINSERT INTO pgbench_history VALUES (1, 1, :a, 1);\nEND;"
        ),
        format!("{account}BEGIN;\n{}END;", format!("SAVEPOINT s;\n{update}RELEASE s;\n").repeat(3)),
        format!("\\set a :client_id * 20000 + random(1, 10000)\nBEGIN ISOLATION LEVEL SERIALIZABLE;\n{update}END;"),
    ];
    lab::on_oldest_and_newest(|major| {
        let primary = Node::primary_with(major, "autovacuum = on");
        primary.create_pgbench_tables();
        crate::install_helper(&primary);
        let standby = primary.standby("standby");
        let exporter = Exporter::watch(&[&primary, &standby], IMPATIENT);
        for script in &scripts {
            let before = exporter.metrics().value("xids_assigned_total pg_node=primary");
            let mut load = primary.pgbench(4, script);
            assert!(assert_quiet(&exporter, 40).value("xids_assigned_total pg_node=primary") > before + 100.0);
            assert!(load.exit_status().is_none(), "{}", primary.folder.read("pgbench.log"));
        }
    });
}

#[test]
fn maintenance_a_delayed_standby_and_wal_in_another_database_are_quiet() {
    lab::on_oldest_and_newest(|major| {
        let primary = Node::primary(major);
        primary.run("CREATE TABLE big AS SELECT generate_series(1, 200000) i; DELETE FROM big WHERE i % 2 = 0");
        primary.run("CREATE DATABASE elsewhere");
        let delayed = primary.standby_with("delayed", "recovery_min_apply_delay = 1h");
        primary.logical_slot("cdc");
        let _consumer = primary.consumer("cdc");
        let background = |program: &str, arguments: &[&str]| {
            let mut command = primary.program(program);
            Process::spawn(
                command.args(["-d", &primary.dsn_as("postgres")]).args(arguments),
                &primary.folder.join("clients.log"),
                Signal::SIGKILL,
            )
        };
        let _vacuum =
            background("psql", &["-c", "SET vacuum_cost_delay = 100; SET vacuum_cost_limit = 1", "-c", "VACUUM big"]);
        let backup = background(
            "pg_basebackup",
            &["-c", "fast", "--max-rate=32k", "-D", primary.folder.join("backup").to_str().unwrap()],
        );
        until("both", || {
            primary.holds(
                "count(*) = 1 FROM pg_stat_progress_vacuum, pg_stat_progress_basebackup WHERE backup_streamed > 0",
            )
        });

        // The backup's WAL stream confirms only every ten seconds.
        let thresholds = IMPATIENT.replace(
            "walsender_warn_after=4s",
            "walsender_warn_after=14s transaction_warn_after=2s horizon_dead_rows=100",
        );
        let exporter =
            Exporter::watch(&[&primary, &delayed], &thresholds.replace("horizon_after=0s", "horizon_after=2s"));
        let mut elsewhere = Session::connect(&format!("{} dbname=elsewhere", primary.dsn_as("postgres"))).unwrap();
        elsewhere.run("CREATE TABLE u AS SELECT generate_series(1, 10) i");
        let metrics = exporter.until("the delay to outlast the threshold", |metrics| {
            elsewhere.run("UPDATE u SET i = i");
            metrics.get("walsender_lag_seconds sender=delayed stage=replay") > Some(15.0)
                && metrics.has("walsender_state sender=delayed state=exempt")
        });
        assert!(
            metrics.select("walsender_state").iter().all(|(labels, _)| !labels["sender"].contains(char::is_numeric))
        );
        assert_quiet(&exporter, 1);
        backup.children().into_iter().for_each(|pid| lab::signal(pid, Signal::SIGKILL));
    });
}

#[test]
fn on_15_a_batch_writer_on_a_busy_server_is_quiet() {
    let primary = Node::primary(15);
    let exporter = Exporter::watch(&[&primary], &IMPATIENT.replace("blind_after=3s", "blind_after=1s"));
    let mut batch = primary.session("batch");
    batch.run("BEGIN; INSERT INTO t SELECT generate_series(1, 10000)");
    let _load = primary.pgbench(3, "INSERT INTO t VALUES (1);");
    let _failures = primary.pgbench_with(&["-R", "100", "-T", "300"], "BEGIN;\nINSERT INTO t VALUES (1);\nROLLBACK;");
    // As many XIDs as a few minutes bring at a thousand a second.
    primary.transactions(150_000, "PERFORM pg_current_xact_id()");
    assert_eq!(exporter.until_present("subxact_detection_info method=witness").value("subxact_overflowed"), 0.0);
    assert!(assert_quiet(&exporter, 30).value("oldest_xid_age") > 150_000.0);
    batch.run("COMMIT");
    exporter.until_value("subxact_overflowed", 0.0);
}

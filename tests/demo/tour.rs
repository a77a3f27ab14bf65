//! The seven incidents.

use lab::{Alerting, Exporter, Node, Signal, config_for, newest, until};
use serde_json::Value;

use crate::narration::{ended, finding, moved, page, say, staged};

const THRESHOLDS: &str = "overflow_warn_after=3s overflow_page_after=3s standby_blocked_after=3s contention_after=3s \
                          walsender_warn_after=5s walsender_page_after=5s horizon_after=3s horizon_dead_rows=10000 \
                          lock_after=3s lock_page_after=3s commit_wait_after=3s resolve_after=2s";

struct Tour {
    stack: Alerting,
    exporter: Exporter,
    standby: Node,
    primary: Node,
}

fn config(nodes: &[&Node]) -> String {
    config_for(nodes, &format!("poll_interval=500ms {THRESHOLDS}")).replace("'lab'", "'demo'")
}

pub fn run() {
    println!(
        "Starting PostgreSQL {} with a standby and a logical consumer, the exporter, Prometheus and Alertmanager.",
        newest()
    );
    let primary = Node::primary(newest());
    let standby = primary.standby("standby");
    primary.logical_slot("cdc");
    let _consumer = primary.consumer("cdc");
    let exporter = Exporter::storing(&config(&[&primary, &standby]));
    println!("\n   Status page  {}\n   Metrics      {}", exporter.url("/"), exporter.url("/metrics"));
    let stack = Alerting::start("prometheus", &[&exporter]);
    println!(
        "   Prometheus   http://127.0.0.1:{}/api/v1/alerts\n   psql '{}'",
        stack.prometheus.port,
        primary.dsn_as("postgres")
    );
    println!("\nThresholds are seconds here, not minutes. Ctrl-C stops and removes everything.");

    let mut tour = Tour { stack, exporter, standby, primary };
    tour.overflow();
    tour.blocked_standby();
    tour.pinned_horizon();
    tour.bulk_grant();
    tour.standby_contention();
    let queue = tour.lock_queue();
    tour.hung_commit();
    tour.report(&queue);
    loop {
        tour.exporter.after_polls(1);
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
}

impl Tour {
    fn reconfigure(&self, config: String) {
        self.exporter.folder.write("config.toml", config);
        self.exporter.process.signal(Signal::SIGHUP);
    }

    fn overflow(&self) {
        staged(
            "1. A transaction passes 64 subtransactions",
            "A PL/pgSQL loop writes 70 rows, each inside an EXCEPTION block, and its transaction stays open.",
        );
        let before = self.exporter.after_polls(0);
        let mut batch = self.primary.overflow();
        let found = self.exporter.finding("subxact_overflow");
        let selectors = [
            "subxact_overflowed pg_node=primary",
            "subxact_overflow_episodes_total pg_node=primary",
            "oldest_xid_age pg_node=primary",
        ];
        moved(&before, &self.exporter.metrics(), &selectors);
        finding(&found);
        page(&self.stack, "PgxactSubxactOverflow");
        batch.run("COMMIT");
        ended(&self.exporter, "The transaction commits.");
    }

    fn blocked_standby(&self) {
        staged(
            "2. A new standby replays WAL but does not open",
            "A standby is added during another overflow. The primary shows it streaming without lag.",
        );
        let before = self.exporter.metrics();
        let mut batch = self.primary.overflow();
        let added = self.primary.new_standby("added");
        self.reconfigure(config(&[&self.primary, &self.standby, &added]));
        let found = self.exporter.finding("standby_blocked");
        moved(
            &before,
            &self.exporter.metrics(),
            &["standby_snapshot_ready pg_node=added", "walsender_lag_bytes sender=added stage=replay"],
        );
        finding(&found);
        page(&self.stack, "PgxactStandbyBlocked");
        batch.run("COMMIT");
        self.primary.run("CHECKPOINT");
        ended(&self.exporter, "The transaction commits, and the standby opens.");
        self.reconfigure(config(&[&self.primary, &self.standby]));
    }

    fn pinned_horizon(&self) {
        staged(
            "3. An idle snapshot bloats a table",
            "A report stays idle in REPEATABLE READ while 1,000 rows are updated 150 times.",
        );
        self.primary.run("CREATE TABLE queue AS SELECT generate_series(1, 1000) id");
        let before = self.exporter.after_polls(1);
        let mut report = self.primary.session("report");
        report.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        self.primary.transactions(150, "UPDATE queue SET id = id");
        let found =
            self.exporter.finding_where("horizon_pinned", |found| found["summary"].as_str().unwrap().contains("queue"));
        moved(
            &before,
            &self.exporter.metrics(),
            &["horizon_dead_rows pg_node=primary", "horizon_age_xids pg_node=primary holder=session"],
        );
        finding(&found);
        page(&self.stack, "PgxactHorizonPinned");
        report.run("COMMIT");
        ended(&self.exporter, "The report ends.");
    }

    fn bulk_grant(&self) {
        let title = "4. A logical walsender spins on one LSN after a bulk GRANT";
        if lab::majors()[0] != 13 {
            println!("\n{title}");
            return say("Left out", "Only PostgreSQL 13 has this fault, and it is not at hand.");
        }
        staged(title, "On a PostgreSQL 13 with 500 tables, one transaction runs GRANT ON ALL TABLES 64 times.");
        let old = Node::primary(13);
        old.create_tables(500);
        old.logical_slot("warehouse");
        let consumer = old.consumer("warehouse");
        let cluster = format!("[[cluster]]\nname = 'legacy'\nnode = [{{ name = 'pg13', dsn = '{}' }}]\n", old.dsn());
        self.reconfigure(config(&[&self.primary, &self.standby]) + &cluster);
        let before = self.exporter.until_present("walsender_state sender=warehouse");
        old.bulk_grant(64);
        let found =
            self.exporter.finding_where("walsender_stuck", |found| found["culprits"][0]["relations"].is_number());
        let selectors =
            ["walsender_stalled_seconds sender=warehouse", "walsender_state sender=warehouse state=decode_stalled"];
        moved(&before, &self.exporter.metrics(), &selectors);
        finding(&found);
        page(&self.stack, "PgxactWalsenderStuck");
        drop(consumer);
        until("the slot's removal", || {
            old.sender_of("warehouse").into_iter().for_each(|pid| lab::signal(pid, Signal::SIGTERM));
            old.superuser().try_rows("SELECT pg_drop_replication_slot('warehouse')").is_ok()
        });
        ended(&self.exporter, "The demo does not wait for the decoder, and drops the slot.");
        self.reconfigure(config(&[&self.primary, &self.standby]));
    }

    fn standby_contention(&self) {
        staged(
            "5. A standby slows down while no backend on the primary is overflowed",
            "One plain INSERT stays open on the primary while 200,000 XIDs pass. Eight clients scan a table on the standby.",
        );
        let mut writer = self.primary.session("forgotten");
        writer.run("BEGIN; INSERT INTO t VALUES (0)");
        self.primary.scatter_subtransactions();
        self.primary.wait_for_replay(&self.standby);
        let before = self.exporter.after_polls(1);
        let _load = self.standby.pgbench(8, Node::SCANS);
        let found = self.exporter.finding_where("slru_contention", |found| found["subject"] == "subtransaction");
        moved(
            &before,
            &self.exporter.metrics(),
            &["slru_reads_per_second pg_node=standby slru=subtransaction", "subxact_overflowed pg_node=primary"],
        );
        finding(&found);
        page(&self.stack, "PgxactSlruContention");
        writer.run("COMMIT");
        ended(&self.exporter, "The INSERT commits.");
    }

    fn lock_queue(&self) -> Value {
        staged(
            "6. Twenty readers queue behind a migration that is itself waiting",
            "Twenty clients read a table 500 times a second. A report reads it too, and stays idle in its transaction. ALTER TABLE waits for the report, and every later reader waits for that.",
        );
        let _readers =
            self.primary.pgbench_with(&["-c", "20", "-R", "500", "-L", "100", "-T", "600"], "SELECT FROM elsewhere;");
        let before = self.exporter.after_polls(24);
        let mut report = self.primary.session("report");
        report.run("BEGIN; SELECT FROM elsewhere");
        let _migration = self.primary.waiting_crowd("migration", 1, "ALTER TABLE elsewhere ADD j int", "relation");
        let found = self.exporter.finding_where("lock_queue", |found| found["victims"] == 21);
        moved(
            &before,
            &self.exporter.metrics(),
            &["sessions pg_node=primary state=waiting_for_lock", "lock_wait_seconds pg_node=primary"],
        );
        finding(&found);
        page(&self.stack, "PgxactLockQueue");
        report.run("COMMIT");
        ended(&self.exporter, "The report ends, and the queue runs through.");
        self.exporter.after_polls(10);
        found
    }

    /// Of the whole tour, and then the page of this finding's incident.
    fn report(&self, finding: &Value) {
        let url = self.exporter.url("");
        println!("\nThat was the tour. The morning after, `pgxact-exporter report --url {url}` prints:\n");
        println!("{}", lab::run(&["report", "--url", &url]).stdout);
        say("Offenders", &self.exporter.url("/offenders"));
        say("Incidents", &self.exporter.url("/incidents"));
        println!("\nThe lock queue, with its cliff and its cause in one picture:");
        say("Incident", &self.exporter.url(&format!("/incidents/{}", finding["incident"].as_str().unwrap())));
    }

    fn hung_commit(&mut self) {
        staged(
            "7. A commit does not return",
            "The standby is made synchronous, and then stops. A client inserts a row.",
        );
        self.primary.require_standbys("standby");
        let before = self.exporter.after_polls(1);
        self.standby.stop();
        let _commit = self.primary.waiting_crowd("checkout", 1, "INSERT INTO t VALUES (1)", "SyncRep");
        let found = self.exporter.finding("commits_waiting");
        moved(
            &before,
            &self.exporter.metrics(),
            &["sync_standbys_missing pg_node=primary", "commit_wait_seconds pg_node=primary"],
        );
        finding(&found);
        page(&self.stack, "PgxactCommitsWaiting");
        self.standby.start();
        ended(&self.exporter, "The standby starts, and the commit returns.");
    }
}

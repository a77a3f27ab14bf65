//! The store: how fast it lists incidents, and what a quiet node adds to it.

use std::path::Path;
use std::time::{Duration, Instant};

use lab::{Exporter, Node, config_for};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use crate::{Samples, milliseconds, minutes};

const FILE: &str = "store/incidents.sqlite";

pub fn run() {
    let primary = Node::primary(18);
    listing(&primary);
    growth(&primary);
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Copies the file's one incident into the past, one for every 20 seconds, over 30 clusters.
async fn multiply(file: &Path, count: i64) {
    let mut connection = SqliteConnectOptions::new().filename(file).connect().await.unwrap();
    let copies = sqlx::query(
        "WITH RECURSIVE copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < ? - 1) \
         INSERT INTO records SELECT kind, key || n, 'c' || (n % 30), rank, start - n * 20000, last_seen - n * 20000, 0, \
           iif(kind = 'incident', json_set(document, '$.id', key || n, '$.cluster', 'c' || (n % 30)), document) \
         FROM copy, records WHERE kind IN ('incident', 'timeline')",
    );
    copies.bind(count).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
}

fn listing(primary: &Node) {
    println!("| Incidents stored | Request | Incidents in the answer | Time, ms |\n|---|---|---|---|");
    for count in [10_000, 100_000] {
        let (folder, mut command) = (lab::Folder::create(), lab::command());
        let config = folder.write("config.toml", config_for(&[primary], "overflow_warn_after=0s lock_after=1s"));
        command
            .arg("--config.file")
            .arg(config)
            .arg("--storage.path")
            .arg(folder.join("store"))
            .arg("--storage.size=4GiB");
        let mut exporter = Exporter::start(command, folder);
        let mut batch = primary.overflow();
        batch.run("LOCK elsewhere");
        let _readers = primary.waiting_crowd("web", 5, "SELECT FROM elsewhere", "relation");
        exporter.finding("lock_queue");
        batch.run("COMMIT");
        exporter.until_clear();
        exporter.process.end_with(lab::Signal::SIGTERM);
        block_on(multiply(&exporter.folder.join(FILE), count));
        exporter.start_again();
        exporter.until_value("store_healthy", 1.0);
        for path in [
            "/api/v1/incidents",
            "/api/v1/incidents?cluster=c7&since=24h",
            "/api/v1/incidents?limit=10000",
            "/incidents",
            "/",
        ] {
            let mut times = Samples::default();
            for _ in 0..11 {
                let began = Instant::now();
                assert_eq!(exporter.get(path).0, 200);
                times.0.push(milliseconds(began.elapsed()));
            }
            let body = exporter.get(path).1;
            println!(
                "| {count} | {path} | {} | {times:.0} |",
                body.matches("\"title\":").count() + body.matches("<li id=\"past-").count()
            );
        }
    }
}

/// The size of the database as SQLite counts it, which leaves out its log.
async fn database_bytes(file: &Path) -> i64 {
    let mut connection = SqliteConnectOptions::new().filename(file).read_only(true).connect().await.unwrap();
    let size = sqlx::query_scalar("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
    let bytes = size.fetch_one(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    bytes
}

/// A light load, polled at the default pace. The store rewrites one page a minute, so its log grows for a while, and is
/// then used again from the start. Only the database can grow from day to day.
fn growth(primary: &Node) {
    let seconds = (60 * minutes() + 60).to_string();
    let _load = primary.pgbench_with(&["-R", "20", "-T", &seconds], "INSERT INTO t VALUES (1);");
    let exporter = Exporter::storing(&format!("[[cluster]]\nname = 'c'\nnode = [{{ dsn = '{}' }}]", primary.dsn()));
    exporter.until_value("store_healthy", 1.0);
    println!("\n| A quiet node, minute | Database, bytes | With its log, bytes |\n|---|---|---|");
    for minute in 0..=minutes() {
        if minute > 0 {
            std::thread::sleep(Duration::from_secs(60));
        }
        if minute % 5 == 0 || minute == minutes() {
            let database = block_on(database_bytes(&exporter.folder.join(FILE)));
            println!("| {minute} | {database} | {} |", exporter.metrics().value("store_bytes"));
        }
    }
}

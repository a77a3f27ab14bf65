//! The exporter's own troubles stop no poll, and are not laid at a server's door.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use lab::{Exporter, Folder, Node, Output, Signal, command, config_for, newest, until};

fn with_config(mut command: Command, config: &str) -> Exporter {
    let folder = Folder::create();
    command.arg("--config.file").arg(folder.write("config.toml", config));
    Exporter::start(command, folder)
}

/// Ends the exporter's session, and checks that the very next poll has a new one.
fn assert_reconnects_at_once(exporter: &Exporter, primary: &Node) {
    let failures = || exporter.metrics().value("poll_failures_total pg_node=primary");
    let (before, backend) = (failures(), primary.exporter_backends()[0]);
    lab::signal(backend, Signal::SIGTERM);
    until("a new session", || primary.exporter_backends().iter().any(|pid| *pid != backend));
    exporter.until_value("up pg_node=primary", 1.0);
    assert_eq!(failures(), before);
}

#[test]
fn a_log_that_nobody_reads_loses_lines_but_stops_neither_polls_nor_the_exit() {
    let primary = Node::primary(newest());
    let (folder, mut command) = (Folder::create(), command());
    command.arg("--config.file").arg(folder.write("config.toml", config_for(&[&primary], "")));
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&[b'\n'; 65_536]).unwrap();
    let mut exporter = Exporter::start_with_output(command, folder, writer.into());
    let mut batch = primary.overflow();
    exporter.until_value("subxact_overflowed", 1.0);

    // Each reload is a line.
    exporter.until("lines to be dropped", |metrics| {
        for _ in 0..100 {
            exporter.process.signal(Signal::SIGHUP);
            exporter.get("/-/healthy");
        }
        metrics.value("log_lines_dropped_total") > 0.0
    });
    batch.run("COMMIT");
    exporter.until_value("subxact_overflowed", 0.0);
    assert_eq!(exporter.get("/-/healthy").0, 200);
    exporter.process.signal(Signal::SIGTERM);
    until("the exit", || exporter.process.exit_status().is_some_and(|status| status.success()));
    drop(exporter);
    assert!(BufReader::new(reader).lines().all(|line| line.unwrap().is_empty()), "the pipe was not full");
}

#[test]
fn a_slow_login_and_then_a_hung_query_leave_the_exporter_healthy_and_on_time() {
    let mut primary = Node::primary_with(newest(), "allow_system_table_mods = on");
    primary.run(
        "ALTER FUNCTION pg_is_in_recovery RENAME TO unused;
         CREATE FUNCTION pg_catalog.pg_is_in_recovery() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
           FOR i IN 1..9 LOOP BEGIN PERFORM pg_sleep(5); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$",
    );
    primary.configure("pre_auth_delay = 2").reload();
    let exporter = Exporter::with_config(&config_for(&[&primary], "poll_timeout=3s"));
    exporter.until("two polls to time out", |metrics| {
        assert_eq!((exporter.get("/-/healthy").0, metrics.value("poll_overdue_seconds")), (200, 0.0));
        metrics.value("poll_failures_total") >= 2.0
    });
    exporter.until_logged("the query got no answer");
}

#[test]
fn idle_clients_cannot_take_the_file_descriptors_that_polls_need() {
    lab::raise_file_limit();
    let primary = Node::primary(newest());
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 256 && exec \"$0\" \"$@\""]).arg(command().get_program());
    let exporter = with_config(limited, &config_for(&[&primary], ""));
    exporter.until_value("up", 1.0);
    let _clients: Vec<_> = (0..400).map(|_| TcpStream::connect(("127.0.0.1", exporter.port.number)).unwrap()).collect();
    let metrics = exporter.metrics();
    assert!(metrics.value("process_max_fds") == 256.0 && (100.0..200.0).contains(&metrics.value("process_open_fds")));
    assert_reconnects_at_once(&exporter, &primary);
}

/// No resolver can be made to hang without a name server, so this stands in for the C library's.
const HANGING_RESOLVER: &str = "#include <unistd.h>\nint getaddrinfo() { sleep(600); return -3; }\n";

#[test]
fn names_that_take_long_to_resolve_hold_up_no_other_node_and_dns_is_named() {
    let (primary, folder) = (Node::primary(newest()), Folder::create());
    let (source, library) = (folder.write("resolver.c", HANGING_RESOLVER), folder.join("resolver.so"));
    assert_eq!(Output::of(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source])).code, 0);
    let slow: String = (0..600).map(|number| format!("{{ dsn = 'host=db{number}.test user=pgxact' }},")).collect();
    let config = config_for(&[&primary], "poll_timeout=3s")
        + &format!("[[cluster]]\nname = 'slow'\npoll_interval = '5s'\nnode = [{slow}]");
    let mut command = command();
    command.env("LD_PRELOAD", library);
    let exporter = with_config(command, &config);
    until("every lookup", || exporter.log().matches("DNS gave no answer for db").count() == 600);
    exporter.until_value("up pg_node=primary", 1.0);
    assert_reconnects_at_once(&exporter, &primary);
}

#[test]
fn reloads_that_are_asked_for_while_one_runs_are_merged() {
    let primary = Node::primary(newest());
    let others: String =
        (0..3_000).map(|n| format!("[[cluster]]\nname = 'c{n}'\nnode = [{{ dsn = 'host=db user=u' }}]\n")).collect();
    let config = config_for(&[&primary], "") + &others;
    let mut command = command();
    command.args(["--cluster", "lab"]);
    let exporter = with_config(command, &config);
    exporter.until_value("up", 1.0);
    let reloads = || exporter.log().matches("configuration reloaded").count();
    for _ in 0..200 {
        exporter.process.signal(Signal::SIGHUP);
        exporter.get("/-/healthy");
    }
    let meanwhile = reloads();
    until("a reload", || reloads() > 0);
    exporter.after_polls(40);
    // One may be delivered, one under way and one waiting.
    assert!((1..=meanwhile + 3).contains(&reloads()), "{} after {meanwhile}", reloads());
}

#[test]
fn a_denied_clock_is_called_denied_and_not_a_timeout() {
    let primary = Node::primary(newest());
    primary.run("REVOKE EXECUTE ON FUNCTION pg_is_in_recovery FROM PUBLIC");
    let exporter = Exporter::watch(&[&primary], "");
    assert!(exporter.metrics().has("node_state state=auth_failed"));
    exporter.until_logged("permission denied for function pg_is_in_recovery");
}

#[test]
fn without_the_next_xid_no_xid_is_guessed() {
    let primary = Node::primary(newest());
    primary.run("REVOKE EXECUTE ON FUNCTION pg_current_snapshot FROM PUBLIC");
    primary.logical_slot("cdc");
    let _batch = primary.overflow();
    let exporter = Exporter::watch(&[&primary], "");
    let metrics = exporter.after_polls(3);
    for signal in ["subxact status=denied", "horizon status=denied", "slru status=ok", "walsender status=ok"] {
        assert!(metrics.has(&format!("signal_status signal={signal}")), "{signal}");
    }
    assert_eq!(exporter.get("/api/v1/clusters/lab/preflight").0, 503);
}

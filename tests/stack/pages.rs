use std::collections::BTreeSet;

use lab::{Alerting, Exporter, Node, Signal, config_for, newest};
use serde_json::Value;

fn description(alert: &Value) -> &str {
    alert["annotations"]["description"].as_str().unwrap()
}

/// The alert names in each firing notification to the pager.
fn pages(stack: &Alerting) -> Vec<Vec<String>> {
    let sent = stack.notifications().into_iter().filter(|sent| sent.receiver == "pager" && sent.firing);
    sent.map(|sent| sent.alerts.iter().map(|alert| alert["labels"]["alertname"].as_str().unwrap().into()).collect())
        .collect()
}

/// Lets Prometheus evaluate the rules for this long, and checks that every evaluation worked.
pub fn evaluate_for(stack: &Alerting, seconds: u32) {
    let now = &stack.prometheus.query("vector(time())")[0]["value"][1];
    stack.prometheus.until(&format!("timestamp(up) > {} + {seconds}", now.as_str().unwrap()));
    for rule in stack.prometheus.api("rules", &[])["groups"][0]["rules"].as_array().unwrap() {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
}

#[test]
fn a_healthy_cluster_pages_nobody_and_an_overflow_and_a_stuck_sender_page_once_each() {
    let primary = Node::primary(newest());
    let standby = primary.standby("standby");
    primary.logical_slot("cdc");
    let consumer = primary.consumer("cdc");
    let config = config_for(
        &[&primary, &standby],
        "overflow_warn_after=1s overflow_page_after=1s walsender_warn_after=4s walsender_page_after=4s",
    );
    let exporter =
        Exporter::with_config(&config.replace("name = 'lab'", "name = 'lab'\nlabels = { team = 'payments' }"));
    let stack = Alerting::start("prometheus", &[&exporter]);
    evaluate_for(&stack, 8);
    assert!(stack.notifications().is_empty() && stack.prometheus.query("ALERTS{alertstate='firing'}").is_empty());

    consumer.process.signal(Signal::SIGSTOP);
    let mut batch = primary.overflow();
    primary.run("INSERT INTO t VALUES (1)");
    let overflow = stack.delivered("pager", "PgxactSubxactOverflow", "firing");
    assert!(description(&overflow).contains(r#"application "batch", user "app", database "postgres""#), "{overflow}");
    assert!(description(&overflow).contains("Seen for"));
    assert_eq!([&overflow["labels"]["team"], &overflow["labels"]["cluster"]], ["payments", "kubernetes"]);
    assert!(lab::get(overflow["annotations"]["runbook_url"].as_str().unwrap()).unwrap().1.contains("autosave"));
    assert!(description(&stack.delivered("pager", "PgxactWalsenderStuck", "firing")).contains("Sender \"cdc\""));

    batch.run("COMMIT");
    consumer.process.signal(Signal::SIGCONT);
    stack.delivered("pager", "PgxactSubxactOverflow", "resolved");
    stack.delivered("pager", "PgxactWalsenderStuck", "resolved");
    assert_eq!(pages(&stack).len(), 2, "{:?}", pages(&stack));
}

#[test]
fn an_overflow_that_blocks_a_standby_is_one_page_on_prometheus_3() {
    let primary = Node::primary(newest());
    let mut batch = primary.overflow();
    let standby = primary.new_standby("standby");
    let exporter = Exporter::watch(&[&primary, &standby], "overflow_warn_after=1s standby_blocked_after=3s");
    let stack = Alerting::start("prometheus3", &[&exporter]);
    let page = stack.delivered("pager", "PgxactStandbyBlocked", "firing");
    assert!(page["labels"]["pg_node"] == "standby" && description(&page).contains("application \"batch\""), "{page}");
    stack.prometheus.until("ALERTS{alertname='PgxactSubxactOverflow', severity='critical'}");
    evaluate_for(&stack, 5);

    batch.run("COMMIT");
    primary.run("CHECKPOINT");
    stack.delivered("pager", "PgxactStandbyBlocked", "resolved");
    assert_eq!(pages(&stack), [["PgxactStandbyBlocked"]]);
}

#[test]
fn restarting_the_exporter_neither_resolves_nor_repeats_a_page() {
    let primary = Node::primary(newest());
    let mut exporter = Exporter::watch(&[&primary], "overflow_warn_after=1s overflow_page_after=1s resolve_after=2s");
    let stack = Alerting::start("prometheus", &[&exporter]);
    let mut batch = primary.overflow();
    stack.delivered("pager", "PgxactSubxactOverflow", "firing");

    // The new process will not call it critical, or even a finding, for far longer than keep_firing_for.
    exporter.process.signal(Signal::SIGSTOP);
    exporter.folder.write(
        "config.toml",
        config_for(&[&primary], "overflow_warn_after=12s overflow_page_after=1h resolve_after=2s"),
    );
    exporter.restart();
    evaluate_for(&stack, 30);
    assert!(exporter.metrics().has("finding severity=warning"));
    assert_eq!(stack.notifications().len(), 1, "{:#?}", stack.notifications());

    batch.run("COMMIT");
    stack.delivered("pager", "PgxactSubxactOverflow", "resolved");
    assert_eq!(pages(&stack).len(), 1);
}

#[test]
fn two_exporters_that_disagree_on_the_culprit_give_one_alert() {
    // Two servers under one name make the exporters disagree.
    let (one, other) = (Node::primary(newest()), Node::primary(newest()));
    let (_batch, mut etl) = (one.overflow(), other.session("etl"));
    etl.run("BEGIN").run(&lab::overflow_sql(70));
    let exporters =
        [&one, &other].map(|node| Exporter::watch(&[node], "overflow_warn_after=0s overflow_page_after=0s"));
    let stack = Alerting::start("prometheus", &[&exporters[0], &exporters[1]]);
    stack.delivered("pager", "PgxactSubxactOverflow", "firing");
    evaluate_for(&stack, 5);

    let culprits = stack.prometheus.query("pgxact_finding_culprit_info");
    assert_eq!(
        culprits.iter().map(|series| series["metric"]["application"].as_str().unwrap()).collect::<BTreeSet<_>>(),
        ["batch", "etl"].into()
    );
    assert_eq!(stack.prometheus.query("ALERTS").len(), 1);
    assert_eq!(pages(&stack), [["PgxactSubxactOverflow"]]);
}

#[test]
fn a_hung_commit_and_the_queue_behind_it_are_one_page() {
    let primary = Node::primary(newest());
    let exporter = Exporter::watch(&[&primary], "commit_wait_after=1s lock_after=1s lock_page_after=1s");
    let stack = Alerting::start("prometheus", &[&exporter]);
    primary.require_standbys("gone");
    let _commit = primary.waiting_crowd("web", 1, "BEGIN; LOCK t; INSERT INTO t VALUES (1); COMMIT", "SyncRep");
    exporter.finding("commits_waiting");
    let _readers = primary.waiting_crowd("reader", 5, "SELECT FROM t", "relation");
    let page = stack.delivered("pager", "PgxactCommitsWaiting", "firing");
    assert!(
        description(&page).contains("application \"gone\"") && description(&page).contains("Do not cancel"),
        "{page}"
    );
    assert_eq!(stack.delivered("ticket", "PgxactLockQueue", "firing")["labels"]["role"], "echo");

    primary.require_standbys("");
    stack.delivered("pager", "PgxactCommitsWaiting", "resolved");
    assert_eq!(pages(&stack).concat(), ["PgxactCommitsWaiting"]);
}

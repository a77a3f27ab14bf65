//! The rules under the Alertmanager configuration that kube-prometheus and the Prometheus Operator set up.

use std::collections::BTreeSet;

use lab::{Alerting, Exporter, Node, Signal, config_for, eventually, newest, repository};

use crate::pages::evaluate_for;

/// kube-prometheus's default routes and inhibit rules, with `equal` for the one by which critical alerts mute warnings.
/// Before its routes come those that the operator makes of an AlertmanagerConfig in each of two namespaces.
fn routing(equal: &str) -> String {
    let receivers = ["Default", "Critical", "Watchdog", "null", "config-in-db", "config-in-tickets"]
        .map(|name| format!("{{name: '{name}', webhook_configs: [{{url: 'http://127.0.0.1:5001/'}}]}}"))
        .join(", ");
    format!(
        "
route:
  receiver: Default
  group_by: [namespace]
  group_wait: 30s
  group_interval: 5m
  routes:
    - {{matchers: [namespace = db], receiver: config-in-db, continue: true}}
    - {{matchers: [namespace = tickets], receiver: config-in-tickets, continue: true}}
    - {{matchers: [alertname = Watchdog], receiver: Watchdog}}
    - {{matchers: [alertname = InfoInhibitor], receiver: 'null'}}
    - {{matchers: [severity = critical], receiver: Critical}}
inhibit_rules:
  - {{source_matchers: [severity = critical], target_matchers: [severity =~ warning|info], equal: [{equal}]}}
  - {{source_matchers: [severity = warning], target_matchers: [severity = info], equal: [namespace, alertname]}}
  - {{source_matchers: [alertname = InfoInhibitor], target_matchers: [severity = info], equal: [namespace]}}
receivers: [{receivers}]
"
    )
}

/// Waits until just these have been sent, each as `receiver namespace/cluster severity status`.
#[track_caller]
fn until_sent(stack: &Alerting, expected: &[&str]) {
    let expected: BTreeSet<_> = expected.iter().map(|line| line.to_string()).collect();
    eventually(&format!("{expected:?}"), || {
        let mut sent = BTreeSet::new();
        for notification in stack.notifications() {
            for alert in &notification.alerts {
                let label = |name: &str| alert["labels"][name].as_str().unwrap_or_default();
                let (receiver, status) = (&notification.receiver, alert["status"].as_str().unwrap());
                let (namespace, cluster, severity) = (label("namespace"), label("pg_cluster"), label("severity"));
                sent.insert(format!("{receiver} {namespace}/{cluster} {severity} {status}"));
            }
        }
        if sent == expected { Ok(()) } else { Err(format!("{sent:?}")) }
    });
}

/// An overflow is critical on `orders`, and then one is a warning on `users`, which must be sent as `warning` says.
/// An exporter in the namespace `db` watches both. One in `spare` joins it, and then takes over.
fn assert_a_page_mutes_no_warning(prometheus: &str, warning_namespace: &str, equal: &str, warning: &str) {
    let (orders, users) = (Node::primary(newest()), Node::primary(newest()));
    let config = config_for(&[&orders], "overflow_warn_after=0s overflow_page_after=0s").replace("'lab'", "'orders'")
        + "[[cluster]]\nname = 'users'\nthresholds = { overflow_page_after = '1h' }\n"
        + &format!("[[cluster.node]]\nname = 'primary'\ndsn = '{}'\n", users.dsn());
    let (mut in_db, in_spare) = (Exporter::with_config(&config), Exporter::with_config(&config));
    in_spare.process.signal(Signal::SIGSTOP);

    let targets = [(&in_db, "db"), (&in_spare, "spare")].map(|(exporter, namespace)| {
        let labels = format!("{{namespace: {namespace}, service: pgxact-0, pod: pgxact-{}}}", exporter.port);
        format!("{{targets: ['127.0.0.1:{}'], labels: {labels}}}", exporter.port)
    });
    let rules = std::fs::read_to_string(repository().join("alerts/pgxact.rules.yml")).unwrap();
    let rules = rules.replace("warning_namespace: \"\"", &format!("warning_namespace: {warning_namespace:?}"));
    let targets = format!("static_configs: [{}]", targets.join(", "));
    let stack = Alerting::with_files(prometheus, &targets, &rules, &routing(equal));
    stack.prometheus.until("sum(pgxact_up) == 2");

    let _paging = orders.overflow();
    let mut sent = vec!["Critical db/orders critical firing", "config-in-db db/orders critical firing"];
    until_sent(&stack, &sent);

    let mut batch = users.overflow();
    let [firing, resolved] = ["firing", "resolved"].map(|status| format!("{warning} warning {status}"));
    sent.push(&firing);
    until_sent(&stack, &sent);

    // Each stays one alert, in its namespace, with both exporters and with the second alone.
    in_spare.process.signal(Signal::SIGCONT);
    stack.prometheus.until("count(pgxact_finding{kind='subxact_overflow'}) == 4");
    evaluate_for(&stack, 2);
    in_db.process.end_with(Signal::SIGTERM);
    stack.prometheus.until("count(pgxact_up) == 2");
    evaluate_for(&stack, 2);
    assert_eq!(stack.prometheus.query("count_over_time(ALERTS{alertstate='firing'}[10m])").len(), 2);

    batch.run("COMMIT");
    sent.push(&resolved);
    until_sent(&stack, &sent);
}

#[test]
fn under_the_defaults_a_page_for_one_cluster_mutes_no_warning_for_another() {
    assert_a_page_mutes_no_warning("prometheus", "", "namespace, alertname", "Default /users");
}

#[test]
fn under_the_defaults_an_alertmanager_config_in_another_namespace_gets_the_warnings() {
    assert_a_page_mutes_no_warning("prometheus3", "tickets", "namespace, alertname", "config-in-tickets tickets/users");
}

#[test]
fn under_the_wider_inhibit_rule_one_alertmanager_config_gets_pages_and_warnings() {
    let equal = "namespace, alertname, pg_cluster, pg_node, subject";
    assert_a_page_mutes_no_warning("prometheus3", "NAMESPACE", equal, "config-in-db db/users");
}

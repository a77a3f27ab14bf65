//! The alert rules, made from each finding's declaration.

use std::collections::BTreeSet;

use strum::VariantArray;

use super::*;
use crate::config::Alert;

/// The recording rules, and the alerts about the exporter.
const TEMPLATE: &str = include_str!("../../alerts/rules.template");

const FINDING: &str = r#"      - alert: $NAME
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="$KIND"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="$KIND"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="$KIND"}
          )
          * on (pg_cluster, pg_node, kind, subject, severity) group_left (namespace) pgxact:finding:namespace
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: $SECONDSs
        annotations:
          summary: $SUMMARY
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
$DESCRIPTION
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
$CULPRIT          runbook_url: >-
            {{ $exporters := printf "pgxact_up{pg_cluster=%+q} or on () pgxact_build_info" $labels.pg_cluster -}}
$FIRST_EXPORTER
            /runbooks/$NAME
          incident_url: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "pgxact_finding{%s,kind='$KIND',subject=%+q}" $node $labels.subject -}}
            {{ $lost := printf "pgxact:node_lost:timestamp_seconds{%s}" $node -}}
            {{ $exporters := printf "%s or on () pgxact_up{%s} or on () %s" $finding $node $lost -}}
$FIRST_EXPORTER
            /incidents/latest?cluster={{ urlquery $labels.pg_cluster }}&node={{ urlquery $labels.pg_node -}}
            &kind=$KIND&subject={{ urlquery $labels.subject }}
          dashboard_url: >-
$GRAFANA
            /d/$DASHBOARD
"#;

/// Nothing of the same name can mute these, so they keep their namespace.
const NEVER_CRITICAL: [Kind; 4] = [Kind::OverflowRecurring, Kind::LongTransaction, Kind::NodeDown, Kind::SignalBlind];

/// The address of the first exporter that the query `$exporters` finds.
const FIRST_EXPORTER: &str = r#"            {{ $instance := "127.0.0.1:10187" }}{{ $service := "" -}}
            {{ with query $exporters | sortByLabel "instance" }}{{ $service = first . | label "service" -}}
            {{ $instance = first . | label "instance" | reReplaceAll "/.*" "" }}{{ end -}}
$ADDRESS"#;

/// The address of the process that an alert is about.
const THIS_EXPORTER: &str = r#"            {{ $instance := $labels.exporter }}{{ $service := $labels.service -}}
$ADDRESS"#;

const ADDRESS: &str = r#"            {{ with query "pgxact:settings:info" }}{{ $url := first . | label "exporter_url" -}}
            {{ $url | reReplaceAll "SERVICE" $service | reReplaceAll "INSTANCE" $instance }}{{ end -}}"#;

const GRAFANA: &str =
    r#"            {{ with query "pgxact:settings:info" }}{{ first . | label "grafana_url" }}{{ end -}}"#;

const CULPRIT: &str = r#"            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "$WORD" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
"#;

/// The uid of the dashboard that shows a kind of finding, with its variables set from the alert's labels.
fn dashboard(kind: Kind) -> String {
    let (cluster, node, sender) = (("cluster", "pg_cluster"), ("node", "pg_node"), ("sender", "subject"));
    let (uid, variables) = match kind {
        Kind::WalsenderStuck | Kind::SlotAtRisk => ("pgxact-replication", vec![cluster, node, sender]),
        Kind::SubscriptionStuck => ("pgxact-replication", vec![cluster, node]),
        Kind::OverflowRecurring => ("pgxact-offenders", vec![cluster, node]),
        // These three involve a primary and a standby, so every node is shown.
        Kind::StandbyDetached | Kind::CommitsWaiting => ("pgxact-replication", vec![cluster]),
        Kind::StandbyBlocked => ("pgxact-cluster", vec![cluster]),
        _ => ("pgxact-cluster", vec![cluster, node]),
    };
    let parameter = |(variable, label)| format!("var-{variable}={{{{ urlquery $labels.{label}");
    let parameters: Vec<_> = variables.into_iter().map(parameter).collect();
    format!("{uid}?{} }}}}", parameters.join(" -}}\n            &"))
}

fn rule(kind: Kind, alert: &Alert) -> String {
    let description: Vec<_> = alert.description.lines().map(|line| format!("            {}", line.trim())).collect();
    FINDING
        .replace("$NAME", kind.alert().unwrap())
        .replace("$KIND", kind.label())
        .replace("$DASHBOARD", &dashboard(kind))
        .replace("$SECONDS", &alert.keep_firing_for.to_string())
        .replace("$SUMMARY", alert.summary)
        .replace("$DESCRIPTION", &description.join("\n"))
        .replace("$CULPRIT", &alert.culprit.map(|word| CULPRIT.replace("$WORD", word)).unwrap_or_default())
        .replace("$place", "{{ $labels.pg_cluster }}/{{ $labels.pg_node }}")
}

fn rules() -> String {
    let mut alerts: Vec<_> = Kind::VARIANTS.iter().filter_map(|&kind| Some((kind, kind.alert_text()?))).collect();
    // This puts an alert that inhibits another after it.
    alerts.sort_by_key(|(_, alert)| alert.keep_firing_for);
    let findings: Vec<_> = alerts.iter().map(|(kind, alert)| rule(*kind, alert)).collect();
    TEMPLATE
        .replace("$FINDINGS", &findings.join("\n"))
        .replace("$NEVER_CRITICAL", &NEVER_CRITICAL.map(Kind::label).join("|"))
        .replace("$FIRST_EXPORTER", FIRST_EXPORTER)
        .replace("$THIS_EXPORTER", THIS_EXPORTER)
        .replace("$ADDRESS", ADDRESS)
        .replace("$GRAFANA", GRAFANA)
}

#[test]
fn the_rules_are_current() {
    assert_current("alerts/pgxact.rules.yml", &rules());
}

#[test]
fn the_kinds_whose_warnings_keep_their_namespace_are_never_critical() {
    for kind in NEVER_CRITICAL {
        assert!(!kind.rule().to_lowercase().contains("critical"), "{kind}");
    }
}

#[test]
fn alerts_runbooks_and_rule_tests_are_one_set() {
    let files = |folder: &str| -> BTreeSet<String> {
        let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
        entries.map(|entry| entry.unwrap().path().file_stem().unwrap().to_str().unwrap().into()).collect()
    };
    let rules = rules();
    let alerts: BTreeSet<_> =
        rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).map(String::from).collect();
    assert_eq!(files("alerts/runbooks"), alerts);
    assert_eq!(files("alerts/tests"), alerts);
    assert_eq!(crate::render::runbooks::all().map(|(name, _)| name.to_owned()).collect::<BTreeSet<_>>(), alerts);
}

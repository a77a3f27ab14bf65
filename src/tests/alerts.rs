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
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/$NAME
"#;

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

fn rule(kind: Kind, alert: &Alert) -> String {
    let description: Vec<_> = alert.description.lines().map(|line| format!("            {}", line.trim())).collect();
    FINDING
        .replace("$NAME", kind.alert().unwrap())
        .replace("$KIND", kind.label())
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
    TEMPLATE.replace("$FINDINGS", &findings.join("\n"))
}

#[test]
fn the_rules_are_current() {
    assert_current("alerts/pgxact.rules.yml", &rules());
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

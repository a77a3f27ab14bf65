//! The references that are made from declarations: metrics, findings and thresholds.

use strum::VariantArray;

use super::*;
use crate::base::label::METRIC_LABELS;
use crate::base::text;
use crate::render::metrics::{node_metrics, process_metrics};
use crate::signals::metric::{Group, Metric};

fn table<S>(group: &Group<S>) -> String {
    let row = |metric: &Metric<S>| {
        let labels: Vec<_> = metric.labels.iter().map(|label| format!("`{label}`")).collect();
        let kind = if metric.is_counter() { "counter" } else { "gauge" };
        format!("| `{}` | {kind} | {} | {} |\n", metric.name, labels.join(", "), metric.help)
    };
    let rows: String = group.metrics.iter().map(row).collect();
    format!("\n## {}\n\n| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n{rows}", group.heading)
}

#[test]
fn the_metrics_reference_is_current() {
    let mut reference = "# Metrics\n\n\
        <!-- Generated from the descriptors in src/ by `make docs`. -->\n\n\
        Every series but the process's own has `pg_cluster`, `pg_node` and its cluster's `labels`. What could not be\n\
        measured has no series, and `pgxact_signal_status` says why. `sender` is a slot's name, or else the application\n\
        name; slotless senders that share a name merge to the worst value, and one that shares a slot's name gets the\n\
        prefix `app:`.\n"
        .to_owned();
    reference.extend(node_metrics().iter().map(table));
    assert_current("docs/metrics.md", &(reference + &table(&process_metrics())));
}

#[test]
fn metrics_use_only_labels_that_no_configuration_can_have() {
    for metric in node_metrics().iter().flat_map(|group| &group.metrics) {
        assert!(metric.labels.iter().all(|label| METRIC_LABELS.contains(label)), "{}", metric.name);
    }
}

/// Replaces the lines between the one that begins with `from`, and the next that begins with `to`.
fn assert_section_current(file: &str, from: &str, to: &str, section: &str) {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
    let heading = text.find(&format!("\n{from}")).unwrap() + 1;
    let start = heading + text[heading..].find('\n').unwrap() + 1;
    let end = start + text[start..].find(&format!("\n{to}")).unwrap();
    assert_current(file, &[&text[..start], section, &text[end..]].concat());
}

/// `show` is given a key's name and its default.
fn rule(kind: Kind, show: impl Fn(&str, &str) -> String) -> String {
    for key in kind.keys() {
        assert!(kind.rule().contains(&format!("{{{}}}", key.name)), "the rule of {kind} does not explain {}", key.name);
    }
    let keys = Kind::VARIANTS.iter().flat_map(|kind| kind.keys());
    let rule = keys.fold(kind.rule().to_owned(), |rule, key| {
        rule.replace(&format!("{{{}}}", key.name), &show(key.name, key.default))
    });
    assert!(!rule.contains('{'), "{rule}");
    rule
}

#[test]
fn the_table_of_findings_is_current() {
    let show = |key: &str, default: &str| {
        format!("`{key}` ({})", default.parse().map_or_else(|_| default.trim_matches('"').to_owned(), text::count))
    };
    let rows: String = Kind::VARIANTS.iter().map(|&kind| format!("| `{kind}` | {} |\n", rule(kind, show))).collect();
    assert_section_current("docs/detection.md", "| Kind | Rule |", "A finding ends", &format!("|---|---|\n{rows}"));
}

#[test]
fn the_examples_thresholds_are_current() {
    let paragraph = |&kind: &Kind| {
        let comment = format!("{kind}: {}.", rule(kind, |key, _| key.into()).replace('`', ""));
        let comment =
            textwrap::fill(&comment, textwrap::Options::new(116).initial_indent("# ").subsequent_indent("# "));
        let keys: String = kind.keys().iter().map(|key| format!("{} = {}\n", key.name, key.default)).collect();
        format!("{comment}\n{keys}")
    };
    let paragraphs: Vec<_> = Kind::VARIANTS.iter().filter(|kind| kind.rule().contains('{')).map(paragraph).collect();
    assert_section_current("deploy/config.example.toml", "[thresholds]", "# A finding ends", &paragraphs.join("\n"));
}

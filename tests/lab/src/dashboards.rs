//! The shipped dashboards' queries, as Grafana would send them.

use serde_json::Value;

/// The step to go with these queries.
pub const STEP: &str = "1s";

#[derive(Debug)]
pub struct Query {
    pub place: String,
    pub expression: String,
    /// Those that its legend, columns, title or variable reads.
    pub labels: Vec<String>,
}

pub fn named(name: &str) -> Value {
    let file = crate::repository().join(format!("dashboards/{name}.json"));
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

pub fn all() -> Vec<Value> {
    ["fleet", "cluster", "replication", "offenders"].map(named).into()
}

/// The items of a JSON array, or none.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Those in collapsed sections too, but not the sections' headings.
pub fn panels(dashboard: &Value) -> Vec<&Value> {
    let with_content = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["panels"]).iter().chain([panel]));
    with_content.filter(|panel| panel["type"] != "row").collect()
}

pub fn queries() -> Vec<Query> {
    let mut queries = Vec::new();
    for dashboard in all() {
        let mut add = |name: &Value, expression: &str, labels| {
            queries.push(Query {
                place: format!("{} / {name}", dashboard["title"]),
                expression: interpolate(expression),
                labels,
            });
        };
        for panel in panels(&dashboard) {
            for (index, target) in list(&panel["targets"]).iter().enumerate() {
                let mut labels = placeholders(&target["legendFormat"]);
                if index == 0 {
                    labels.extend(label_columns(panel));
                }
                add(&panel["title"], target["expr"].as_str().unwrap(), labels);
            }
        }
        for annotation in
            list(&dashboard["annotations"]["list"]).iter().filter(|annotation| annotation["expr"].is_string())
        {
            let labels = [placeholders(&annotation["titleFormat"]), placeholders(&annotation["textFormat"])].concat();
            add(&annotation["name"], annotation["expr"].as_str().unwrap(), labels);
        }
        for variable in list(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query") {
            let arguments =
                variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap().trim_end_matches(')');
            let (selector, label) = arguments.rsplit_once(',').unwrap();
            add(&variable["name"], selector, vec![label.trim().into()]);
        }
    }
    queries
}

/// The labels that a table has as columns, hidden or not.
pub fn label_columns(panel: &Value) -> Vec<String> {
    let steps = list(&panel["transformations"]).iter();
    let columns = steps.filter_map(|step| step["options"]["renameByName"].as_object()).flat_map(|names| names.keys());
    columns.filter(|name| !name.starts_with("Value")).cloned().collect()
}

fn placeholders(format: &Value) -> Vec<String> {
    let parts = format.as_str().unwrap_or_default().split("{{").skip(1);
    parts.map(|part| part.split_once("}}").unwrap().0.trim().into()).collect()
}

/// For the cluster `lab`, over five minutes.
pub fn interpolate(expression: &str) -> String {
    let values = [
        ("$__rate_interval", "5s"),
        ("$__interval", STEP),
        ("$__range", "5m"),
        ("$cluster", "lab"),
        ("$node", ".*"),
        ("$sender", ".*"),
    ];
    let expression = values.iter().fold(expression.to_owned(), |text, (variable, value)| text.replace(variable, value));
    // $1 is label_replace's, and no variable.
    assert!(!expression.replace("$1", "").contains('$'), "unknown variable in {expression}");
    expression
}

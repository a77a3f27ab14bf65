//! What the demo says. All but the staging is read back from the running programs.

use lab::{Alerting, Exporter, Metrics, eventually};
use serde_json::Value;

pub fn say(label: &str, text: &str) {
    let (first, rest) = (format!("   {label:<10}"), " ".repeat(13));
    let options = textwrap::Options::new(110).initial_indent(&first).subsequent_indent(&rest).break_words(false);
    println!("{}", textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)));
}

pub fn staged(title: &str, how: &str) {
    println!("\n{title}");
    say("Staged", how);
}

pub fn moved(before: &Metrics, after: &Metrics, selectors: &[&str]) {
    for (index, selector) in selectors.iter().enumerate() {
        let [old, new] =
            [before, after].map(|metrics| metrics.get(selector).map_or("absent".into(), |value| format!("{value:.0}")));
        let (name, labels) = selector.split_once(' ').unwrap_or((selector, ""));
        say(
            if index == 0 { "Metrics" } else { "" },
            &format!("pgxact_{name}{{{}}}: {old} -> {new}", labels.replace(' ', ",")),
        );
    }
}

pub fn finding(finding: &Value) {
    say("Exporter", finding["summary"].as_str().unwrap());
    for (index, sentence) in finding["chain"].as_array().unwrap().iter().enumerate() {
        say(if index == 0 { "Why" } else { "" }, sentence.as_str().unwrap());
    }
    for (index, step) in finding["advice"].as_str().unwrap().lines().enumerate() {
        if step.starts_with(' ') {
            println!("{:11}{step}", "")
        } else {
            say(if index == 0 { "Advice" } else { "" }, step)
        }
    }
}

pub fn page(stack: &Alerting, name: &str) {
    let (receiver, alert) = eventually(name, || {
        let is_it = |alert: &Value| alert["labels"]["alertname"] == name && alert["status"] == "firing";
        let mut sent = stack.notifications().into_iter();
        sent.find_map(|sent| Some((sent.receiver, sent.alerts.into_iter().find(is_it)?))).ok_or_else(String::new)
    });
    let text = |key: &str| alert["annotations"][key].as_str().unwrap();
    say(if receiver == "pager" { "PAGE" } else { "TICKET" }, &format!("{}. {}", text("summary"), text("description")));
    say("", text("runbook_url"));
}

pub fn ended(exporter: &Exporter, how: &str) {
    exporter.until_clear();
    say("Ended", how);
}

//! The phrases that the page and the terminal share.

use super::wire::{Culprit, Finding, NodeStatus, Overview, Sender, SignalStatus};
use crate::base::text;
use crate::findings::Confidence;
use crate::sample::Status;

impl Overview {
    /// One line for the top of a page or the end of a check.
    pub fn headline(&self) -> String {
        let counted = |count: usize, noun| text::counted(count as u64, noun);
        let unseen = self.nodes.iter().filter(|node| !node.is_seen_whole()).count();
        let findings = match self.findings.len() {
            0 => "No findings".to_owned(),
            count => counted(count, "finding"),
        };
        let caveat = if unseen > 0 { format!("; {unseen} not fully seen") } else { String::new() };
        format!("{findings} on {}{caveat}", counted(self.nodes.len(), "node"))
    }
}

impl Finding {
    /// What qualifies it, such as `inferred`.
    pub fn caveats(&self) -> Vec<&'static str> {
        let inferred = self.confidence == Confidence::Inferred;
        let all = [(inferred, "inferred"), (self.stale, "stale"), (self.clearing, "clearing")];
        all.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect()
    }
}

impl Culprit {
    /// The word before it in a list.
    pub fn heading(&self) -> &'static str {
        match self.certain {
            _ if self.link => "Via",
            Some(false) => "Suspect",
            _ => "Who",
        }
    }
}

impl NodeStatus {
    /// As in `primary, PostgreSQL 18.1`, or the state that keeps us from knowing.
    pub fn description(&self) -> String {
        match (&self.role, &self.version, &self.state) {
            (Some(role), Some(version), _) => format!("{role}, PostgreSQL {version}"),
            (.., Some(state)) => state.to_string(),
            _ => "not polled yet".into(),
        }
    }
}

impl SignalStatus {
    /// The status, unless the signal can be read. That is not "ok": it may well show trouble.
    pub fn trouble(&self) -> Option<String> {
        (self.status != Status::Ok).then(|| self.status.to_string())
    }

    /// What it shows, in a few words, or why it shows nothing. The daemon of 0.1.0 gives no figure.
    pub fn reading(&self) -> &str {
        self.reason.as_ref().or(self.figure.as_ref()).map_or("available", String::as_str)
    }
}

impl Sender {
    pub fn word(&self) -> String {
        self.activity.as_ref().unwrap_or(&self.state).to_string()
    }

    pub fn reading(&self) -> String {
        let parts = [
            Some(self.kind.to_string()),
            self.lag_bytes.map(|bytes| format!("{} behind", text::bytes(bytes))),
            (self.stalled_seconds >= 1.0).then(|| format!("no progress for {}", text::seconds(self.stalled_seconds))),
            self.retained_bytes.map(|bytes| format!("retains {}", text::bytes(bytes))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

//! The phrases that the page and the terminal share.

use super::wire::{Culprit, Finding, NodeStatus, Overview, Sender, SignalStatus};
use crate::base::text;
use crate::findings::Confidence;
use crate::sample::Status;
use crate::signals::Signal;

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

    /// What the signal shows, in a few words, or why it shows nothing.
    pub fn reading(&self, signal: &SignalStatus) -> String {
        match (signal.signal.known(), signal.reason.as_ref().or(signal.figure.as_ref())) {
            (_, Some(given)) => given.clone(),
            (Some(Signal::Subxact), _) => {
                let verdict = if self.overflowed == Some(true) { "overflowed" } else { "no overflow" };
                format!(
                    "{verdict}, by {}",
                    self.overflow_detection
                        .as_ref()
                        .or(self.overflow_method.as_ref())
                        .map(ToString::to_string)
                        .unwrap_or_default()
                )
            }
            (Some(Signal::Horizon), _) => {
                match (self.oldest_transaction_seconds.filter(|age| *age > 0.0), self.horizon_dead_rows) {
                    (age, Some(rows @ 1..)) => {
                        format!(
                            "oldest transaction {}, about {} dead rows",
                            text::seconds(age.unwrap_or(0.0)),
                            text::count(rows)
                        )
                    }
                    (Some(age), _) => format!("oldest transaction {}", text::seconds(age)),
                    (None, _) => "no open transaction".into(),
                }
            }
            (Some(Signal::Standby), _) if self.is_standby() => "open for reads".into(),
            (Some(Signal::Standby), _) => "not a standby".into(),
            (Some(Signal::Walsender), _) if self.senders.is_empty() => "no senders".into(),
            (Some(Signal::Walsender), _) if self.senders_omitted > 0 => {
                format!("{} healthier senders are not shown", self.senders_omitted)
            }
            _ => String::new(),
        }
    }
}

impl SignalStatus {
    /// Not "ok": a signal that can be read may well show trouble.
    pub fn word(&self) -> String {
        if self.status == Status::Ok { "available".into() } else { self.status.to_string() }
    }
}

impl Sender {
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

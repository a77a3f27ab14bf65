//! The JSON of the API. The page and the commands are drawn from it too, so all three agree.
//!
//! Older commands read newer daemons, and the reverse. So a field is never removed, a new one has a default, and a word
//! from a set is a `Word`. The commands of 0.1.0 fail on a word that they do not know, so a field that they read takes no
//! new word but a finding's `kind`: a finer answer goes into a new field beside it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::label::label_enum;
use crate::findings::{self, Confidence, Kind, Outlook, Severity};
use crate::pg::{NodeState, Pid};
use crate::sample::subxact::Method;
use crate::sample::{Role, Status};
use crate::signals::Signal;
use crate::signals::walsender::{Replication, State};

/// One of a set of words that a later release may add to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Word<T> {
    Known(T),
    Newer(String),
}

impl<T: Copy> Word<T> {
    pub fn known(&self) -> Option<T> {
        if let Word::Known(word) = self { Some(*word) } else { None }
    }
}

impl<T> From<T> for Word<T> {
    fn from(word: T) -> Word<T> {
        Word::Known(word)
    }
}

impl<T: PartialEq> PartialEq<T> for Word<T> {
    fn eq(&self, other: &T) -> bool {
        matches!(self, Word::Known(word) if word == other)
    }
}

impl<T: fmt::Display> fmt::Display for Word<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Word::Known(word) => word.fmt(f),
            Word::Newer(word) => f.pad(word),
        }
    }
}

label_enum! {
    /// From best to worst.
    pub enum Health {
        Ok,
        Unknown,
        Warning,
        Critical,
    }
}

/// `/api/v1/status`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub health: Word<Health>,
    pub nodes: Vec<NodeStatus>,
    /// Worst first.
    pub findings: Vec<Finding>,
}

/// What is unknown is null.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub cluster: String,
    pub node: String,
    pub health: Word<Health>,
    pub up: bool,
    pub state: Option<Word<NodeState>>,
    pub problem: Option<String>,
    pub role: Option<Word<Role>>,
    pub version: Option<String>,
    pub last_success: Option<Timestamp>,
    /// The five of 0.1.0.
    pub signals: Vec<SignalStatus>,
    /// All that came later.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_signals: Vec<SignalStatus>,
    pub overflowed: Option<bool>,
    /// `proof` also stands for `witness`, which only `overflow_detection` tells apart.
    pub overflow_method: Option<Word<Method>>,
    #[serde(default)]
    pub overflow_detection: Option<Word<Method>>,
    pub oldest_transaction_seconds: Option<f64>,
    pub horizon_dead_rows: Option<u64>,
    pub senders: Vec<Sender>,
    pub senders_omitted: u64,
    /// About the setup. They do not bear on its health.
    #[serde(default)]
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SignalStatus {
    pub signal: Word<Signal>,
    pub status: Word<Status>,
    pub reason: Option<String>,
    /// What it shows, so that a command can print a signal that it does not know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub figure: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sender {
    pub sender: String,
    pub kind: Word<Replication>,
    /// `catching_up` also stands for `sending_transaction` and `spilling`, which only `activity` tells apart.
    pub state: Word<State>,
    #[serde(default)]
    pub activity: Option<Word<State>>,
    /// Of the stage that is furthest behind.
    pub lag_bytes: Option<u64>,
    pub stalled_seconds: f64,
    pub retained_bytes: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub cluster: String,
    pub node: String,
    pub kind: Word<Kind>,
    pub severity: Word<Severity>,
    pub subject: String,
    pub since: Timestamp,
    pub duration_seconds: f64,
    pub confidence: Word<Confidence>,
    pub stale: bool,
    pub clearing: bool,
    pub summary: String,
    pub advice: String,
    pub culprits: Vec<Culprit>,
    pub culprits_omitted: usize,
    #[serde(default)]
    pub chain: Vec<String>,
    #[serde(default)]
    pub victims: Option<u64>,
    #[serde(default)]
    pub echo: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Episode {
    pub cluster: String,
    pub node: String,
    pub kind: String,
    pub subject: String,
    pub severity: Option<Word<Severity>>,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub duration_seconds: f64,
    pub summary: String,
    pub peaks: BTreeMap<String, f64>,
    pub culprits: Vec<Culprit>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Preflight {
    pub cluster: String,
    pub verdict: Word<Outlook>,
    pub summary: String,
    pub advice: String,
    pub culprits: Vec<Culprit>,
}

/// Declares the culprit with the details that are left out when unknown, and converts it both ways.
macro_rules! culprit {
    ($($detail:ident: $type:ty,)*) => {
        #[derive(Debug, Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Culprit {
            pub node: String,
            /// The daemon of 0.1.0 does not say.
            pub certain: Option<bool>,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            pub link: bool,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            pub statements: Vec<String>,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $detail: Option<$type>,)*
        }

        impl From<&findings::Culprit> for Culprit {
            fn from(culprit: &findings::Culprit) -> Culprit {
                Culprit {
                    node: culprit.node.clone(),
                    certain: Some(culprit.certain),
                    link: culprit.is_link,
                    statements: culprit.statements.clone(),
                    $($detail: culprit.$detail.clone(),)*
                }
            }
        }

        /// In the words that summaries use.
        impl fmt::Display for Culprit {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                findings::Culprit { $($detail: self.$detail.clone(),)* ..Default::default() }.fmt(f)
            }
        }
    };
}

culprit! {
    pid: Pid,
    vxid: String,
    xid: u32,
    user: String,
    database: String,
    application: String,
    client: IpAddr,
    state: String,
    backend_start: Timestamp,
    xact_start: Timestamp,
    query_id: String,
    query: String,
    gid: String,
    slot: String,
    cluster: String,
    standby: String,
    subscription: String,
    replay: bool,
    relations: u64,
}

impl From<&findings::Finding> for Finding {
    fn from(finding: &findings::Finding) -> Finding {
        Finding {
            cluster: finding.cluster.clone(),
            node: finding.node.clone(),
            kind: finding.kind.into(),
            severity: finding.severity.into(),
            subject: finding.subject.clone(),
            since: finding.since,
            duration_seconds: finding.duration_seconds,
            confidence: finding.confidence.into(),
            stale: finding.stale,
            clearing: finding.clearing,
            summary: finding.summary.clone(),
            advice: finding.advice.clone(),
            culprits: finding.culprits.iter().map(Culprit::from).collect(),
            culprits_omitted: finding.culprits_omitted,
            chain: finding.chain.clone(),
            victims: finding.victims,
            echo: finding.echo,
        }
    }
}

impl From<&findings::Episode> for Episode {
    fn from(episode: &findings::Episode) -> Episode {
        Episode {
            cluster: episode.cluster.clone(),
            node: episode.node.clone(),
            kind: episode.kind.clone(),
            subject: episode.subject.clone(),
            severity: episode.severity.map(Word::from),
            start: episode.start,
            end: episode.end,
            duration_seconds: episode.duration_seconds,
            summary: episode.summary.clone(),
            peaks: episode.peaks.clone(),
            culprits: episode.culprits.iter().map(Culprit::from).collect(),
        }
    }
}

impl From<&findings::Preflight> for Preflight {
    fn from(answer: &findings::Preflight) -> Preflight {
        Preflight {
            cluster: answer.cluster.clone(),
            verdict: answer.verdict.into(),
            summary: answer.summary.clone(),
            advice: answer.advice.clone(),
            culprits: answer.culprits.iter().map(Culprit::from).collect(),
        }
    }
}

//! Who is to blame.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Word;
use crate::base::statement::Tags;
use crate::findings;
use crate::pg::Pid;
use crate::sample::xid_status::Outcome;

/// Declares the culprit with the details that are left out when unknown, and converts it both ways.
macro_rules! culprit {
    ($($detail:ident: $type:ty,)*) => {
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Culprit {
            pub node: String,
            /// The daemon of 0.1.0 does not say.
            pub certain: Option<bool>,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            pub link: bool,
            pub outcome: Option<Word<Outcome>>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            pub statements: Vec<String>,
            #[serde(skip_serializing_if = "Tags::is_empty")]
            pub tags: Tags,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $detail: Option<$type>,)*
        }

        impl From<&findings::Culprit> for Culprit {
            fn from(culprit: &findings::Culprit) -> Culprit {
                let only = || culprit.query.iter().cloned().collect();
                Culprit {
                    node: culprit.node.clone(),
                    certain: Some(culprit.certain),
                    link: culprit.is_link,
                    outcome: culprit.outcome.map(Word::from),
                    statements: if culprit.statements.is_empty() { only() } else { culprit.statements.clone() },
                    tags: culprit.tags.clone(),
                    $($detail: culprit.$detail.clone(),)*
                }
            }
        }

        impl From<&Culprit> for findings::Culprit {
            fn from(culprit: &Culprit) -> findings::Culprit {
                findings::Culprit {
                    node: culprit.node.clone(),
                    certain: culprit.certain == Some(true),
                    is_link: culprit.link,
                    outcome: culprit.outcome.as_ref().and_then(Word::known),
                    statements: culprit.statements.clone(),
                    tags: culprit.tags.clone(),
                    $($detail: culprit.$detail.clone(),)*
                }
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

/// In the words that summaries use.
impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        findings::Culprit::from(self).fmt(f)
    }
}

//! Who is to blame, in enough detail to find them after they have gone.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;

use crate::base::position::Xid;
use crate::base::text;
use crate::pg::Pid;
use crate::sample::Sample;
use crate::sample::activity::{Backend, Prepared, Transaction};
use crate::sample::replication::Slot;

#[derive(Clone, Debug, Default)]
pub struct Culprit {
    /// Where it runs, which need not be the finding's node.
    pub node: String,
    pub pid: Option<Pid>,
    pub vxid: Option<String>,
    /// Without its epoch, as the server shows it.
    pub xid: Option<u32>,
    pub user: Option<String>,
    pub database: Option<String>,
    pub application: Option<String>,
    pub client: Option<IpAddr>,
    pub state: Option<String>,
    pub backend_start: Option<Timestamp>,
    pub xact_start: Option<Timestamp>,
    /// Text, since it does not fit a JSON number.
    pub query_id: Option<String>,
    pub query: Option<String>,
    pub gid: Option<String>,
    pub slot: Option<String>,
    /// How many a bulk catalog transaction changed.
    pub relations: Option<u64>,
    /// `gid` is made printable; a statement needs its exact bytes.
    pub gid_literal: Option<String>,
}

fn filled(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

impl Culprit {
    pub fn backend(node: &str, sample: &Sample, backend: &Backend) -> Culprit {
        Culprit {
            node: node.into(),
            pid: Some(backend.pid),
            vxid: backend.vxid.clone(),
            xid: backend.xid.map(Xid::short),
            user: backend.user.map(|oid| sample.facts.user(oid)),
            database: backend.database.map(|oid| sample.facts.database(oid)),
            application: filled(&backend.application),
            client: backend.client,
            state: filled(&backend.state),
            backend_start: backend.backend_start,
            xact_start: backend.xact_start,
            query_id: backend.query_id.map(|id| id.to_string()),
            query: backend.query.as_deref().and_then(filled),
            ..Culprit::default()
        }
    }

    pub fn prepared(node: &str, sample: &Sample, prepared: &Prepared) -> Culprit {
        Culprit {
            node: node.into(),
            xid: Some(prepared.xid.short()),
            user: Some(sample.facts.user(prepared.user)),
            database: Some(sample.facts.database(prepared.database)),
            state: Some("prepared".into()),
            xact_start: Some(prepared.prepared_at),
            gid: Some(text::printable(&prepared.gid)),
            gid_literal: Some(text::sql_literal(&prepared.gid)),
            ..Culprit::default()
        }
    }

    pub fn transaction(node: &str, sample: &Sample, transaction: Transaction<'_>) -> Culprit {
        match transaction {
            Transaction::Backend(backend) => Culprit::backend(node, sample, backend),
            Transaction::Prepared(prepared) => Culprit::prepared(node, sample, prepared),
        }
    }

    /// With its walsender, if it has one.
    pub fn slot(node: &str, sample: &Sample, slot: &Slot) -> Culprit {
        let sender = slot.active_pid.and_then(|pid| sample.backend(pid));
        Culprit {
            node: node.into(),
            database: slot.database.map(|oid| sample.facts.database(oid)),
            slot: Some(slot.name.clone()),
            xact_start: None,
            ..sender.map(|backend| Culprit::backend(node, sample, backend)).unwrap_or_default()
        }
    }

    pub fn is_same(&self, other: &Culprit) -> bool {
        let identity = |c: &'_ Culprit| (c.pid, c.xact_start, c.xid.filter(|_| c.pid.is_none()));
        self.node == other.node && self.slot == other.slot && (self.slot.is_some() || identity(self) == identity(other))
    }
}

/// One line, as in `pid 41 (application "batch", user "app", database "shop", xid 7)`.
impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.gid, &self.slot, self.pid) {
            (Some(gid), ..) => write!(f, "prepared transaction \"{gid}\"")?,
            (_, Some(slot), _) => write!(f, "slot \"{slot}\"")?,
            (.., Some(pid)) => write!(f, "pid {pid}")?,
            _ => f.write_str("a committed transaction")?,
        }
        let quoted = [("application", &self.application), ("user", &self.user), ("database", &self.database)];
        let quoted = quoted.into_iter().filter_map(|(key, value)| Some(format!("{key} \"{}\"", value.as_ref()?)));
        let plain = [
            self.pid.filter(|_| self.slot.is_some()).map(|pid| format!("pid {pid}")),
            self.client.map(|client| format!("client {client}")),
            self.xid.map(|xid| format!("xid {xid}")),
            self.vxid.as_ref().map(|vxid| format!("vxid {vxid}")),
            self.relations.map(|relations| format!("{} relations", text::count(relations))),
        ];
        let details: Vec<_> = quoted.chain(plain.into_iter().flatten()).collect();
        if details.is_empty() { Ok(()) } else { write!(f, " ({})", details.join(", ")) }
    }
}

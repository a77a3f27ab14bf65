//! Steps for the operator. The exporter never runs them.

use crate::base::text;
use crate::findings::Culprit;

/// Culprits that get a statement of their own.
const STATEMENTS: usize = 3;

#[derive(Default)]
pub struct Advice(Vec<String>);

impl Advice {
    pub fn say(mut self, step: impl Into<String>) -> Advice {
        self.0.push(step.into());
        self
    }

    pub fn run(self, statement: &str) -> Advice {
        self.say(format!("    {statement}"))
    }

    pub fn end_each(self, culprits: &[Culprit]) -> Advice {
        culprits.iter().take(STATEMENTS).fold(self, Advice::end)
    }

    fn end(self, culprit: &Culprit) -> Advice {
        let node = &culprit.node;
        match (&culprit.gid_literal, &culprit.slot, culprit.pid) {
            (Some(gid), ..) => self
                .say(format!(
                    "Ask its transaction manager whether it should commit. Then, on {node} in database \"{}\", run COMMIT PREPARED or:",
                    culprit.database.as_deref().unwrap_or_default()
                ))
                .run(&format!("ROLLBACK PREPARED {gid};")),
            (_, Some(slot), _) => self.drop_slot(node, slot),
            (.., Some(pid)) => self
                .say(format!("To end pid {pid} on {node} and roll its work back (this needs pg_signal_backend):"))
                .run(&terminate(culprit, pid)),
            _ => self,
        }
    }

    pub fn drop_slot(self, node: &str, slot: &str) -> Advice {
        self.say(format!(
            "If nothing needs the slot, stop its consumer and drop it on {node}. It cannot be brought back:"
        ))
        .run(&format!("SELECT pg_drop_replication_slot({});", text::sql_literal(slot.as_bytes())))
    }
}

impl From<Advice> for String {
    fn from(advice: Advice) -> String {
        advice.0.join("\n")
    }
}

/// By the time someone runs this, the pid may be in another transaction, or belong to another session.
fn terminate(culprit: &Culprit, pid: i32) -> String {
    let transaction = match (culprit.xact_start, culprit.xid) {
        (Some(start), _) => Some(format!("xact_start = '{start}'")),
        (None, xid) => xid.map(|xid| format!("backend_xid = '{xid}'")),
    };
    let session = culprit.backend_start.map_or("false".into(), |start| format!("backend_start = '{start}'"));
    let guards: Vec<_> = [session].into_iter().chain(transaction).collect();
    format!("SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity({pid}) WHERE {};", guards.join(" AND "))
}

//! Open transactions.

use std::net::IpAddr;

use jiff::Timestamp;

use super::{Statement, widened};
use crate::base::position::Xid;
use crate::base::text;
use crate::pg::{BadValue, Oid, Pid, Row};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Process {
    Walsender,
    Autovacuum,
    ParallelWorker,
    Startup,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Backend {
    pub pid: Pid,
    pub process: Process,
    pub user: Option<Oid>,
    pub database: Option<Oid>,
    pub application: String,
    pub client: Option<IpAddr>,
    pub state: String,
    pub wait_event: String,
    pub backend_start: Option<Timestamp>,
    /// Hidden by `track_activities = off`.
    pub xact_start: Option<Timestamp>,
    pub xid: Option<Xid>,
    pub xmin: Option<Xid>,
    pub query_id: Option<i64>,
    pub query: Option<String>,
    /// Known only once a culprit's has been fetched.
    pub vxid: Option<String>,
}

/// Which backends the server builds a row for.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Those that can be in a transaction. With many idle connections this halves the cost of a poll.
    Narrow,
    /// Cheaper when many are busy, since each narrow lookup walks the whole list.
    All,
}

impl Backend {
    pub fn statement(version: u32, scope: Scope, query_text: bool) -> Statement {
        let (name, source) = match scope {
            Scope::All => ("activity_all", "pg_stat_get_activity(NULL) a"),
            // A backend that is not tracked has no query start. Nor has one that has run nothing yet, of which a pool
            // can hold thousands, so only a few are looked up. Asking for the query's text instead would make the server
            // walk every character of each. Those without a database include the startup process.
            Scope::Narrow => (
                "activity",
                "(SELECT pg_stat_get_backend_pid(id) FROM (\
                    SELECT id FROM pg_stat_get_backend_idset() id WHERE pg_stat_get_backend_xact_start(id) IS NOT NULL \
                    UNION ALL (SELECT id FROM pg_stat_get_backend_idset() id \
                      WHERE pg_stat_get_backend_activity_start(id) IS NULL \
                        AND pg_stat_get_backend_dbid(id) <> 0 LIMIT 2) \
                    UNION ALL SELECT id FROM pg_stat_get_backend_idset() id \
                      WHERE (SELECT pg_is_in_recovery()) AND pg_stat_get_backend_dbid(id) = 0) ids \
                  UNION SELECT pid FROM pg_stat_get_wal_senders()) p(pid), pg_stat_get_activity(p.pid) a",
            ),
        };
        let query_id = if version >= 14_00_00 { "query_id" } else { "NULL" };
        let query = if query_text { "query" } else { "NULL" };
        let sql = format!(
            "SELECT a.pid, backend_type, usesysid, datid, application_name, client_addr, state, wait_event, \
                    backend_start, xact_start, backend_xid, backend_xmin, {query_id}, {query} \
             FROM {source} \
             WHERE a.pid <> pg_backend_pid() AND (xact_start IS NOT NULL OR backend_xid IS NOT NULL \
                OR backend_xmin IS NOT NULL OR state = 'disabled' OR backend_type IN ('walsender', 'startup'))"
        );
        Statement::routine(name, sql)
    }

    pub fn read(row: &Row, next: Option<Xid>) -> Result<Backend, BadValue> {
        Ok(Backend {
            pid: row.get(0)?,
            process: match row.bytes(1)? {
                Some(b"walsender") => Process::Walsender,
                Some(b"autovacuum worker") => Process::Autovacuum,
                Some(b"parallel worker") => Process::ParallelWorker,
                Some(b"startup") => Process::Startup,
                _ => Process::Other,
            },
            user: row.optional(2)?,
            database: row.optional(3)?,
            application: row.text(4)?,
            client: row.optional::<IpAddr>(5)?.map(|ip| ip.to_canonical()),
            state: row.text(6)?,
            wait_event: row.text(7)?,
            backend_start: row.optional(8)?,
            xact_start: row.optional(9)?,
            xid: widened(row, 10, next)?,
            xmin: widened(row, 11, next)?,
            query_id: row.optional(12)?,
            query: row.bytes(13)?.map(text::flowed),
            vxid: None,
        })
    }
}

/// A vacuum shows an xmin, but pins nothing.
pub fn vacuums_statement() -> Statement {
    Statement::routine("vacuums", "SELECT pid FROM pg_stat_get_progress_info('VACUUM')")
}

#[derive(Clone, Debug)]
pub struct Prepared {
    pub xid: Xid,
    pub gid: Vec<u8>,
    pub prepared_at: Timestamp,
    pub user: Oid,
    pub database: Oid,
}

impl Prepared {
    pub fn statement() -> Statement {
        Statement::routine("prepared", "SELECT transaction, gid, prepared, ownerid, dbid FROM pg_prepared_xact()")
    }

    pub fn read(row: &Row, next: Xid) -> Result<Prepared, BadValue> {
        Ok(Prepared {
            xid: next.widen(row.get(0)?),
            gid: row.bytes(1)?.unwrap_or_default().to_vec(),
            prepared_at: row.get(2)?,
            user: row.get(3)?,
            database: row.get(4)?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Transaction<'a> {
    Backend(&'a Backend),
    Prepared(&'a Prepared),
}

/// A running top-level transaction that has an XID.
#[derive(Clone, Copy, Debug)]
pub struct Writer<'a> {
    pub xid: Xid,
    pub transaction: Transaction<'a>,
}

impl<'a> Writer<'a> {
    pub fn backend(backend: &'a Backend) -> Option<Self> {
        Some(Writer { xid: backend.xid?, transaction: Transaction::Backend(backend) })
    }

    pub fn prepared(prepared: &'a Prepared) -> Self {
        Writer { xid: prepared.xid, transaction: Transaction::Prepared(prepared) }
    }
}

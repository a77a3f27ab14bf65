//! Subtransaction overflow: a transaction has more subxids than the 64 that a snapshot can list.

use super::activity::Scope;
use super::{Statement, list};
use crate::base::label::label_enum;
use crate::base::position::Xid;
use crate::pg::{BadValue, Pid, Row};

/// `PGPROC_MAX_CACHED_SUBXIDS`.
pub const CACHED_SUBXIDS: u64 = 64;

label_enum! {
    pub enum Method {
        Backend,
        Proof,
        Snapshot,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Clear,
    Inconclusive,
    /// Each of these overflowed.
    Each(Vec<Xid>),
    /// At least one of these did, the likeliest first. Empty on a standby, which cannot tell whose.
    OneOf(Vec<Xid>),
}

impl Verdict {
    pub fn suspects(&self) -> Option<&[Xid]> {
        match self {
            Verdict::Each(xids) | Verdict::OneOf(xids) => Some(xids),
            Verdict::Clear | Verdict::Inconclusive => None,
        }
    }

    pub fn overflowed(&self) -> Option<bool> {
        (*self != Verdict::Inconclusive).then(|| self.suspects().is_some())
    }
}

#[derive(Clone, Debug)]
pub struct Overflow {
    pub verdict: Verdict,
    pub method: Method,
    /// On a primary, from PostgreSQL 16.
    pub subxids: Option<SubxidSummary>,
}

#[derive(Clone, Copy, Debug)]
pub struct SubxidSummary {
    pub overflowed: u64,
    pub fullest: u64,
}

/// XIDs to look up: these again, and the half-open range.
#[derive(Debug, PartialEq)]
pub struct Scan {
    pub again: Vec<Xid>,
    pub from: Xid,
    pub to: Xid,
}

/// One backend's subxid cache. After ROLLBACK TO the count falls, but the flag stays.
pub struct Subxids {
    pub pid: Pid,
    pub count: u64,
    pub overflowed: bool,
}

/// From PostgreSQL 16. On a standby it reports nothing of the primary's transactions.
pub fn subxids_statement(scope: Scope) -> Statement {
    let (name, filter) = match scope {
        // While no XID is running, the backends are not walked at all.
        Scope::Narrow => (
            "subxact",
            "WHERE (SELECT age(pg_snapshot_xmin(pg_current_snapshot())::xid) > 0) \
               AND pg_stat_get_backend_xact_start(id) IS NOT NULL",
        ),
        Scope::All => ("subxact_all", ""),
    };
    let sql = format!(
        "SELECT pg_stat_get_backend_pid(id), subxact_count, subxact_overflowed \
         FROM pg_stat_get_backend_idset() id, pg_stat_get_backend_subxact(id) {filter}"
    );
    Statement::routine(name, sql)
}

pub fn read_subxids(row: &Row) -> Result<Subxids, BadValue> {
    Ok(Subxids { pid: row.get(0)?, count: row.get(1)?, overflowed: row.flag(2)? })
}

/// The XIDs of a scan that have not committed, and whether each is still in progress.
pub fn scan_statement(scan: &Scan) -> Statement {
    let sql = format!(
        "SELECT x, coalesce(status = 'in progress', false) FROM (\
           SELECT x, pg_xact_status(x::text::xid8) FROM (\
             SELECT unnest('{{{}}}'::int8[]) UNION ALL SELECT generate_series({}::int8, {}::int8 - 1)) t(x) OFFSET 0\
         ) t(x, status) WHERE status IS DISTINCT FROM 'committed'",
        list(scan.again.iter().map(|xid| xid.0)),
        scan.from.0,
        scan.to.0,
    );
    Statement::rare("xid_scan", sql)
}

pub fn read_scanned(row: &Row) -> Result<(Xid, bool), BadValue> {
    Ok((Xid(row.get(0)?), row.flag(1)?))
}

/// Only a superuser's function is trusted: anyone else's could lie, or hang every poll.
pub fn find_helper_statement() -> Statement {
    Statement::rare(
        "find_helper",
        "SELECT 1 FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace \
         WHERE n.nspname = 'pgxact' AND p.proname = 'snapshot_overflowed' AND p.pronargs = 0 AND p.prosecdef \
           AND has_schema_privilege(n.oid, 'USAGE') AND has_function_privilege(p.oid, 'EXECUTE') \
           AND (SELECT rolsuper FROM pg_roles WHERE oid = p.proowner)",
    )
}

pub fn helper_statement() -> Statement {
    Statement::rare("helper", "SELECT pgxact.snapshot_overflowed()")
}

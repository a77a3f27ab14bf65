//! Visits each database of one server.

use super::nodes::Server;
use super::report::{Audit, some_of};
use super::savepoints::Search;
use super::session::{Session, raw_name};
use super::{functions, slots};
use crate::base::limits::DATABASES_PER_NODE;
use crate::base::text;
use crate::pg::{NodeState, Oid};

/// A login that we give up on stays queued on the server, and fills one of its connections.
const ABANDONED: usize = 2;
#[rustfmt::skip]
const OF_PROVIDERS: [&str; 8] = [
    "rdsadmin", "cloudsqladmin", "alloydbadmin", "alloydbmetadata", "azure_maintenance", "azure_sys", "_aiven", "_dodb",
];

pub struct Database {
    pub oid: Oid,
    pub name: Vec<u8>,
    is_template: bool,
}

impl Database {
    /// Those that take connections. A limit of -2 marks one that is half dropped.
    pub async fn list(session: &mut Session) -> Result<Vec<Database>, String> {
        let sql = format!(
            "SELECT oid, datname, datistemplate FROM pg_database WHERE datallowconn AND datconnlimit <> -2 \
             ORDER BY datname LIMIT {}",
            DATABASES_PER_NODE + 1
        );
        let databases = session
            .each(&sql, |row| Ok(Database { oid: row.get(0)?, name: raw_name(row, 1)?, is_template: row.flag(2)? }));
        Some(databases.await?)
            .filter(|databases| databases.len() <= DATABASES_PER_NODE)
            .ok_or_else(|| format!("there are over {}", text::count(DATABASES_PER_NODE as u64)))
    }

    /// A connection to a template would hold up CREATE DATABASE, and a provider lets nobody into its own.
    pub fn is_audited(&self) -> bool {
        !self.is_template && !OF_PROVIDERS.iter().any(|name| name.as_bytes() == self.name)
    }
}

pub async fn audit(server: &Server, query_text: bool, audit: &mut Audit, progress: &mut dyn FnMut(String)) {
    let databases = match &server.databases {
        Ok(databases) => databases,
        Err(reason) => return audit.cannot_read(&server.place, "the list of databases", reason),
    };
    let (audited, others): (Vec<_>, Vec<_>) = databases.iter().partition(|database| database.is_audited());
    let others = others.iter().map(|database| text::printable(&database.name));
    let others: Vec<_> = others.filter(|name| name != "template1").collect();
    if !others.is_empty() {
        audit.note(&server.place, format!("Templates and a provider's databases are left out: {}.", some_of(&others)));
    }

    let (mut savepoints, mut abandoned) = (Search::new(server, query_text), 0);
    for database in audited {
        let place = server.place.in_database(&database.name);
        if abandoned >= ABANDONED {
            audit.cannot_read(&place, "this database", "it was not tried, since others on this node did not answer");
            continue;
        }
        progress(format!("Reading {} on {}...", text::printable(&database.name), place.node));
        let mut session = match server.connect_to(database).await {
            Ok(session) => session,
            Err(failure) => {
                abandoned += usize::from(failure.state == NodeState::TimedOut);
                audit.cannot_read(&place, "this database", &failure.message);
                continue;
            }
        };
        audit.read.databases += 1;
        functions::audit(&mut session, &place, audit).await;
        slots::audit_decoding(server, database, &mut session, audit).await;
        savepoints.look_in(&mut session, &place, audit).await;
        abandoned += usize::from(session.abandoned);
        session.close().await;
    }
    savepoints.finish(audit);
}

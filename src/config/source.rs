//! One cluster from `--dsn` or the environment, as psql would find it.

use std::path::Path;

use super::{Cluster, Node};
use crate::pg::{Conninfo, Host, Target};
use crate::system::file;

pub fn from_dsns(
    flags: &[String],
    name: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Cluster, String> {
    let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
    let (origin, dsns) = if !flags.is_empty() {
        ("--dsn", flags.to_vec())
    } else if let Some(dsn) = variable("PGXACT_DSN") {
        ("PGXACT_DSN", vec![dsn])
    } else if let Some(path) = variable("PGXACT_DSN_FILE") {
        let path = super::checked_name(path).map_err(|cause| format!("PGXACT_DSN_FILE: {cause}"))?;
        let dsn = file::read_line(Path::new(&path))
            .map_err(|error| format!("PGXACT_DSN_FILE: cannot read {path}: {error}"))?;
        ("PGXACT_DSN_FILE", vec![dsn])
    } else if let Some(list) = variable("DATA_SOURCE_NAME") {
        ("DATA_SOURCE_NAME", split_urls(&list))
    } else {
        ("the PG* variables", vec![String::new()])
    };

    let environment = Conninfo::from_environment(variable);
    let mut nodes: Vec<Node> = Vec::new();
    for (dsn, number) in dsns.iter().zip(1..) {
        let fail =
            |cause| if dsns.len() > 1 { format!("{origin} {number}: {cause}") } else { format!("{origin}: {cause}") };
        let target =
            Conninfo::parse(dsn).and_then(|conninfo| Target::new(&conninfo.over(&environment), None)).map_err(fail)?;
        if nodes.iter().any(|node| (&node.target.host, node.target.port) == (&target.host, target.port)) {
            return Err(fail("duplicate node: an earlier one has the same host and port".into()));
        }
        let mut name = target.default_name();
        // Two loopback addresses, or two socket folders, would share this machine's name.
        if nodes.iter().any(|node| *node.name == name) {
            name = match &target.host {
                Host::Tcp { name, address } => {
                    format!("{}:{}", address.map_or(name.clone(), |ip| ip.to_string()), target.port)
                }
                Host::Socket(folder) => format!("{}:{}", folder.clone().unwrap_or_default().display(), target.port),
            };
        }
        if nodes.iter().any(|node| *node.name == name) {
            return Err(fail(format!("duplicate node: an earlier one is also named {name}")));
        }
        nodes.push(Node { name: name.into(), target, replication_name: None });
    }
    Ok(Cluster { name: name.map_or_else(|| nodes[0].name.clone(), Into::into), nodes, ..Cluster::default() })
}

/// postgres_exporter separates several URLs with commas.
fn split_urls(list: &str) -> Vec<String> {
    let mut urls: Vec<String> = Vec::new();
    for part in list.split(',') {
        let begins = ["postgres://", "postgresql://"].iter().any(|scheme| part.trim_start().starts_with(scheme));
        match urls.last_mut().filter(|_| !begins) {
            Some(url) => *url = format!("{url},{part}"),
            None => urls.push(part.to_owned()),
        }
    }
    urls
}

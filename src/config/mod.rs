//! What to watch, checked in full before anything runs.

mod catalog;
mod cluster;
mod declare;
mod discovery;
mod layers;
mod load;
mod shard;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod thresholds;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use wildmatch::WildMatch;

pub use catalog::{EXPORTER_RUNBOOKS, Kind, Thresholds};
#[cfg(test)]
pub use declare::Alert;
pub use load::{load, toml_files};
pub use shard::Shard;
pub use source::{FILE_VARIABLES, from_dsns};
pub use table::{checked_name, parse_duration, shown_key};

use crate::pg::{Host, Target};
use crate::system::client::{Credentials, Url};

#[derive(Clone, Debug)]
pub struct Cluster {
    pub name: Arc<str>,
    pub labels: Vec<(String, String)>,
    pub poll_interval: Duration,
    pub poll_timeout: Duration,
    pub query_text: bool,
    pub thresholds: Thresholds,
    pub ignore_senders: Vec<WildMatch>,
    pub nodes: Vec<Node>,
    /// Those of `nodes` that are watched only until they prove to be another node's server.
    pub likely_twins: Vec<Arc<str>>,
    pub discovery: Option<Discovery>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: Arc<str>,
    pub target: Target,
    pub replication_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Discovery {
    pub dns: Vec<String>,
    pub walsender_networks: Vec<IpNet>,
    pub patroni: Option<Arc<Patroni>>,
    /// For every discovered node. Its host, if it has one, is only the name that TLS verifies.
    pub target: Target,
    pub expire_after: Duration,
}

#[derive(Debug, PartialEq)]
pub struct Patroni {
    pub urls: Vec<Url>,
    /// No member is contacted outside these.
    pub networks: Vec<IpNet>,
    pub scope: String,
    /// For the API, not for the members.
    pub credentials: Credentials,
}

impl Discovery {
    /// Walsenders, in contrast, are found only through a known node.
    pub fn needs_no_node(&self) -> bool {
        !self.dns.is_empty() || self.patroni.is_some()
    }

    /// The node at this address. `listed_by` is the DNS name that gave it, if one did.
    pub fn node(&self, ip: IpAddr, listed_by: Option<&str>) -> Node {
        let mut target = self.target.clone();
        let name = match target.host {
            Host::Tcp { name, .. } => name,
            Host::Socket(_) => listed_by.or(self.dns.first().map(String::as_str)).map_or(ip.to_string(), String::from),
        };
        target.host = Host::Tcp { name, address: Some(ip) };
        Node { name: SocketAddr::new(ip, target.port).to_string().into(), target, replication_name: None }
    }
}

impl Cluster {
    pub fn ignores(&self, sender: &str) -> bool {
        self.ignore_senders.iter().any(|pattern| pattern.matches(sender))
    }

    /// The longest that a working poller leaves between the ends of two polls. A login and a query each have a timeout.
    pub fn longest_poll_period(&self) -> Duration {
        self.poll_interval + 2 * self.poll_timeout
    }

    /// Whether its nodes can come or go without a reload.
    pub fn has_changing_nodes(&self) -> bool {
        self.discovery.is_some() || !self.likely_twins.is_empty()
    }

    /// Clear polls that end even a long streak.
    pub fn polls_to_resolve(&self) -> u32 {
        self.thresholds.resolve_after.div_duration_f64(self.poll_interval) as u32
    }
}

impl Node {
    /// Whether what is known of one holds for the other, even if the credentials differ.
    pub fn is_same_server(&self, other: &Node) -> bool {
        (&self.name, &self.target.host, self.target.port) == (&other.name, &other.target.host, other.target.port)
            && self.target.route.host() == other.target.route.host()
    }
}

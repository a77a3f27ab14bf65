//! Where a connection may go, when somebody else has named the server.

use std::net::SocketAddr;

use ipnet::IpNet;

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// To the target's own host.
    Direct,
    /// To a host that Patroni gave, but only at its addresses within these networks. The target's own host remains what
    /// TLS and the password file see.
    Member { host: String, networks: Vec<IpNet> },
    /// Nowhere, for this reason.
    Closed(String),
}

impl Route {
    /// The host to look up in place of the target's.
    pub fn host(&self) -> Option<&str> {
        match self {
            Route::Member { host, .. } => Some(host),
            Route::Direct | Route::Closed(_) => None,
        }
    }

    /// Applied to the very addresses that are then connected to, so a name cannot change its meaning in between.
    pub(super) fn permitted(&self, mut addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, String> {
        let (Route::Member { networks, .. }, Some(&first)) = (self, addresses.first()) else { return Ok(addresses) };
        addresses.retain(|address| networks.iter().any(|network| network.contains(&address.ip().to_canonical())));
        if addresses.is_empty() {
            return Err(format!(
                "Patroni lists this member at {first}, which is outside patroni_networks, so it is not contacted. \
                 Add its network only if that address is one of your databases."
            ));
        }
        Ok(addresses)
    }
}

//! Standbys that stream from a known node.

use std::net::IpAddr;

use super::configured;
use super::members::Members;
use crate::diagnose::upstream::{is_named_for, standby_streams};
use crate::engine::Engine;

/// Without those that the name of a configured node or of a member accounts for.
pub fn clients(engine: &Engine, members: &Members) -> Vec<IpAddr> {
    let members = members.names().filter_map(|name| Some(&engine.nodes[engine.nodes.index_of(name)?]));
    let named: Vec<_> = configured(engine).chain(members).collect();
    let streams = engine.nodes.sampled().flat_map(|(_, sample)| standby_streams(sample));
    let unnamed = streams.filter(|stream| !named.iter().any(|node| is_named_for(stream, node)));
    unnamed.filter_map(|stream| stream.backend?.client).collect()
}

//! Standbys that stream from a known node.

use std::net::IpAddr;

use super::configured;
use crate::diagnose::upstream::{is_named_for, standby_streams};
use crate::engine::Engine;

/// Without those that a configured node's name accounts for.
pub fn clients(engine: &Engine) -> impl Iterator<Item = IpAddr> {
    let streams = engine.nodes.sampled().flat_map(|(_, sample)| standby_streams(sample));
    let unnamed = streams.filter(|stream| !configured(engine).any(|node| is_named_for(stream, node)));
    unnamed.filter_map(|stream| stream.backend?.client)
}

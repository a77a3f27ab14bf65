//! The status page. It loads nothing from elsewhere, and askama escapes every value.

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use ring::digest::{SHA256, digest};

use super::wire::{Health, NodeStatus, Overview};
use crate::base::text;
use crate::findings::{Episode, Kind};

pub(super) const STYLE: &str = include_str!("templates/style.css");
const SCRIPT: &str = include_str!("templates/refresh.js");
/// The API has the rest.
const EPISODES_SHOWN: usize = 30;

#[derive(Template)]
#[template(path = "status.html")]
struct Page<'a> {
    status: &'a Overview,
    /// Worst first.
    clusters: Vec<&'a [NodeStatus]>,
    episodes: Vec<&'a Episode>,
    episodes_omitted: usize,
    now: Timestamp,
}

pub fn render(status: &Overview, episodes: &[Episode]) -> String {
    let mut clusters: Vec<_> = status.nodes.chunk_by(|a, b| a.cluster == b.cluster).collect();
    clusters.sort_by_key(|nodes| std::cmp::Reverse(nodes.iter().map(NodeStatus::health).max()));
    // Short overflows get only the rows that findings leave.
    let mut shown: Vec<_> = episodes.iter().collect();
    shown.sort_by_key(|episode| episode.severity.is_none());
    shown.truncate(EPISODES_SHOWN);
    shown.sort_by_key(|episode| std::cmp::Reverse(episode.start));
    let page = Page {
        status,
        clusters,
        episodes_omitted: episodes.len() - shown.len(),
        episodes: shown,
        now: Timestamp::now(),
    };
    page.render().unwrap_or_default()
}

pub fn security_policy() -> String {
    let script = BASE64_STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes()));
    format!(
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; script-src 'sha256-{script}'"
    )
}

impl Page<'_> {
    fn time(&self, time: &Timestamp) -> String {
        text::time(*time)
    }

    fn lasted(&self, seconds: &f64) -> String {
        text::seconds(*seconds)
    }
}

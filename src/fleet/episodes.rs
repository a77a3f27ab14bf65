//! Ended episodes. Each class has its own ring, so that a flood of minor ones cannot push out the serious.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::limits::EPISODES;
use crate::findings::{Episode, Severity};

#[derive(Clone, Default)]
pub struct Episodes([VecDeque<Arc<Episode>>; 3]);

impl Episodes {
    pub fn with(&self, episode: Episode) -> Episodes {
        let mut episodes = self.clone();
        episodes.push(episode);
        episodes
    }

    fn push(&mut self, episode: Episode) {
        let [critical, other, overflows] = &mut self.0;
        let ring = match episode.severity {
            Some(Severity::Critical) => critical,
            Some(_) => other,
            None => overflows,
        };
        if ring.len() == EPISODES {
            ring.pop_front();
        }
        ring.push_back(Arc::new(episode));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Episode> {
        self.0.iter().flatten().map(|episode| &**episode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_overflows_pushes_out_only_older_overflows() {
        let episode = |severity: Option<Severity>, node: usize| {
            let mut episode = Episode::new(("c", &node.to_string()), "kind", "", jiff::Timestamp::UNIX_EPOCH);
            episode.severity = severity;
            episode
        };
        let mut episodes = Episodes::default();
        episodes.push(episode(Some(Severity::Critical), 0));
        episodes.push(episode(Some(Severity::Warning), 1));
        (2..EPISODES + 12).for_each(|node| episodes.push(episode(None, node)));
        let nodes: Vec<_> = episodes.iter().map(|episode| episode.node.as_str()).collect();
        assert_eq!((&nodes[..3], nodes.len()), (&["0", "1", "12"][..], EPISODES + 2));
    }
}

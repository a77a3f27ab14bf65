//! The only place where signals and nodes meet. A rule judges one kind of finding on one node.

mod advice;
mod nodes;
mod preflight;
mod rules;
mod scene;
pub mod upstream;

use strum::VariantArray;

pub use nodes::Nodes;
pub use preflight::preflight;
pub use scene::Scene;

use crate::findings::{Judgement, Kind, OverflowState, Unjudged};
use crate::sample::evidence::Inspection;

pub struct Diagnosis {
    pub judgements: Vec<(Kind, Judgement)>,
    pub overflow: OverflowState,
    pub inspections: Vec<Inspection>,
}

pub fn diagnose(scene: Scene<'_>) -> Diagnosis {
    let node = scene.node;
    let superseded = node.is_lost_primary() && scene.nodes.primaries().any(|(other, _)| node.is_superseded_by(other));
    // What a lost primary's transactions did ends when another takes its place. That it does not answer remains.
    let judge = |kind| match kind {
        Kind::NodeDown | Kind::StandbyBlocked => rules::judge(kind, &scene),
        _ if superseded => Err(Unjudged::Inapplicable),
        _ => rules::judge(kind, &scene),
    };
    let judgements = Kind::VARIANTS.iter().map(|&kind| (kind, judge(kind))).collect();
    let overflow = if superseded { OverflowState::Over } else { rules::overflow::state(node) };
    Diagnosis { judgements, overflow, inspections: scene.into_inspections() }
}

//! The only place where signals and nodes meet. A rule judges one kind of finding on one node.

mod advice;
mod cause;
mod echo;
mod nodes;
mod offences;
mod preflight;
mod rules;
mod scene;
pub mod upstream;

use std::collections::BTreeMap;

use strum::VariantArray;

pub use advice::{Advice, say};
pub use cause::{Subscribers, Subscriptions};
pub use nodes::Nodes;
pub use scene::Scene;

use crate::findings::{Charge, Judgement, Kind, OverflowState, Preflight, Unjudged};
use crate::sample::evidence::Wants;

pub struct Diagnosis {
    pub judgements: Vec<(Kind, Judgement)>,
    pub overflow: OverflowState,
    pub charges: Vec<Charge>,
    /// A primary's answer.
    pub preflight: Option<Preflight>,
    /// For the other clusters' engines.
    pub subscriptions: Option<Subscriptions>,
    /// By the index of the node that is asked.
    pub wants: BTreeMap<usize, Wants>,
}

pub fn diagnose(scene: Scene<'_>) -> Diagnosis {
    let node = scene.node;
    let superseded =
        node.is_lost_primary() && scene.nodes.primaries().any(|(other, _)| node.is_superseded_by(other, scene.cluster));
    // What a lost primary's transactions did ends when another takes its place. That it does not answer remains.
    let judge = |kind| match kind {
        _ if node.twin_of.is_some() => Err(Unjudged::Inapplicable),
        Kind::NodeDown | Kind::StandbyBlocked => rules::judge(kind, &scene),
        _ if superseded => Err(Unjudged::Inapplicable),
        _ => rules::judge(kind, &scene),
    };
    let mut judgements: Vec<_> = Kind::VARIANTS.iter().map(|&kind| (kind, judge(kind))).collect();
    echo::mark(&scene, &mut judgements);
    let overflow =
        if superseded || node.twin_of.is_some() { OverflowState::Over } else { rules::overflow::state(node) };
    let (preflight, subscriptions) = (preflight::preflight(&scene), Subscriptions::of(&scene));
    let charges = offences::charges(&scene);
    Diagnosis { judgements, overflow, charges, preflight, subscriptions, wants: scene.into_wants() }
}

//! Whether a slot that is a root may be dropped. That cannot be undone, so any sign of an owner forbids it.

use super::Tracer;
use crate::base::text;
use crate::diagnose::advice::{Advice, say};
use crate::diagnose::nodes::Sampled;
use crate::diagnose::upstream;
use crate::sample::Sample;
use crate::sample::replication::Slot;
use crate::signals::Observed;
use crate::signals::walsender::{Manager, SenderView, Stream};

/// Of `walsender_warn_after`. A consumer that keeps failing is connected in about one poll of a hundred.
const PERIODS_UNUSED: u32 = 30;

/// The name under which `synchronous_standby_names` lists this stream's consumer.
pub fn synchronous_name(node: &Observed, stream: &Stream<'_>) -> Option<String> {
    let slot = stream.slot.map(|slot| slot.name.as_str());
    let mut senders = node.views.walsender.iter().flat_map(|view| &view.senders);
    let last_seen =
        senders.find(|sender| Some(sender.name.as_str()) == slot).and_then(|sender| sender.application.as_deref());
    let own = Some(stream.application()).filter(|name| !name.is_empty()).or(last_seen).or(slot)?;
    let names = &node.views.synchronous.as_ref().ok()?.as_ref()?.requirement.names;
    names.iter().any(|name| name.eq_ignore_ascii_case(own)).then(|| own.into())
}

pub fn is_synchronized(sample: &Sample, slot: &str) -> bool {
    let listed = sample.facts.setting("synchronized_standby_slots").unwrap_or_default();
    listed.split([',', ' ', '"']).any(|name| name.eq_ignore_ascii_case(slot))
}

impl Tracer<'_> {
    /// The statement that drops it, or why there is none.
    pub(super) fn dropping(&self, at: Sampled<'_>, sender: &SenderView, stream: &Stream<'_>) -> Advice {
        let Some(slot) = stream.slot else { return Advice::default() };
        match self.claim(at, sender, stream, slot) {
            Some(claim) if slot.lost => say(format!("Rebuild the consumer of slot \"{}\" before anything is dropped: {claim}.", slot.name)),
            Some(claim) => say(format!("Keep slot \"{}\": {claim}.", slot.name)),
            None => say(format!(
                "If nothing will need the slot again, drop it on {}. It cannot be brought back (this needs the REPLICATION attribute, or a superuser):",
                self.place(at)
            ))
            .run(&format!("SELECT pg_drop_replication_slot({});", text::sql_literal(slot.name.as_bytes()))),
        }
    }

    fn claim(
        &self,
        at @ (node, sample): Sampled<'_>,
        sender: &SenderView,
        stream: &Stream<'_>,
        slot: &Slot,
    ) -> Option<String> {
        let (nodes, is_physical) = (self.scene.nodes, slot.database.is_none());
        let others = || nodes.iter().filter(|other| is_physical && other.name() != node.name());
        let lacks_a_standby = node
            .views
            .synchronous
            .as_ref()
            .map_or(true, |quorum| quorum.as_ref().is_some_and(|quorum| quorum.missing() > 0));
        // A standby that has never answered, or has another slot's name, may still be this one's owner.
        let is_unaccounted = |other: &&Observed| {
            let may_be_a_standby = other.sample.is_none() || !other.was_primary();
            let has_another_slot = other.last_seen.as_ref().is_some_and(|seen| seen.upstream_slot.is_some());
            may_be_a_standby && !has_another_slot && upstream::source_of(other, nodes).is_none()
        };
        let recently = sender
            .absent_for
            .filter(|absent| !slot.lost && *absent < PERIODS_UNUSED * self.scene.thresholds().walsender_warn_after);
        Some(match () {
            () if let Some(manager) = Manager::of(slot, sample) => {
                format!("{0} manages it. If it is not needed, have {0} drop it", manager.name())
            }
            () if let Some(standby) = others().find(|other| upstream::is_named_for(stream, other)) => {
                format!("it belongs to {}, a node of this cluster", standby.name())
            }
            () if synchronous_name(node, stream).is_some() => "it belongs to a synchronous standby".into(),
            () if is_synchronized(sample, &slot.name) => "it is listed in synchronized_standby_slots".into(),
            () if let Some(subscriber) = self.subscribers_of(at, slot).first() => format!("it belongs to {subscriber}"),
            () if is_physical && lacks_a_standby => "it may belong to the synchronous standby that is missing".into(),
            () if let Some(standby) = others().find(is_unaccounted) => {
                format!("it may belong to {}, which does not stream now", standby.name())
            }
            () if self.scene.cluster.ignores(&slot.name) => {
                "ignore_senders says that its consumer comes and goes".into()
            }
            () if slot.active_pid.is_some() => "a consumer uses it at this moment".into(),
            () => format!("a consumer used it {} ago", text::duration(recently?)),
        })
    }
}

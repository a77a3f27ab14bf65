//! Would a standby that is added or restarted now open for reads?

use super::advice::Advice;
use super::rules::overflow;
use crate::base::limits::CULPRITS_PER_FINDING;
use crate::findings::{Outlook, Preflight};
use crate::signals::{Observed, Signal};

/// Only a primary can tell.
pub fn preflight(cluster: &str, node: &Observed) -> Option<Preflight> {
    let (name, sample) = (node.name(), node.sample.as_deref().filter(|sample| sample.is_primary())?);
    let answer = |verdict, summary| Preflight { verdict, ..Preflight::unknown(cluster, summary) };
    Some(match sample.overflowed() {
        Some(false) if sample.facts.setting("wal_level") == Some("minimal") => {
            answer(Outlook::Blocked, format!("{name} has wal_level = minimal, which supports no standby."))
        }
        Some(false) => {
            answer(Outlook::Clear, format!("No transaction on {name} has overflowed, so a standby would open."))
        }
        Some(true) => {
            let mut culprits = overflow::culprits(node, sample);
            let summary = format!("A standby would not open: on {name}, {}.", overflow::who(sample, &culprits));
            culprits.truncate(CULPRITS_PER_FINDING);
            let advice = Advice::default().say("Wait until the transaction has ended.").end_each(&culprits).into();
            Preflight { advice, culprits, ..answer(Outlook::Blocked, summary) }
        }
        None => {
            let reason = node.views.gap(Signal::Subxact).map_or("", |gap| &gap.reason);
            answer(Outlook::Unknown, format!("Cannot tell whether {name} has an overflow: {reason}."))
        }
    })
}

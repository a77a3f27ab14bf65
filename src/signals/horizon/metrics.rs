use super::{Horizon, View};
use crate::sample::facts::TIMEOUTS;
use crate::signals::metric::Descriptor;

fn measured(view: &View) -> Option<&Horizon> {
    view.horizon.as_ref().ok()
}

pub const METRICS: &[Descriptor<View>] = &[
    Descriptor {
        name: "pgxact_xids_assigned_total",
        labels: &[],
        help: "The next XID, with its epoch.",
        read: |view, out| out.put(&[], view.next_xid.map(|xid| xid.0)),
    },
    Descriptor {
        name: "pgxact_oldest_transaction_seconds",
        labels: &[],
        help: "Age of the oldest open or prepared transaction, without vacuum, walsenders and the exporter. 0 if none.",
        read: |view, out| out.put(&[], measured(view).map(|horizon| horizon.oldest_transaction)),
    },
    Descriptor {
        name: "pgxact_oldest_xid_age",
        labels: &[],
        help: "XIDs assigned since the oldest running one, which is the span of pg_subtrans in use. 0 if none.",
        read: |view, out| out.put(&[], measured(view).map(|horizon| horizon.oldest_xid_age)),
    },
    Descriptor {
        name: "pgxact_horizon_age_xids",
        labels: &["holder"],
        help: "XID age of the oldest pin by a session, prepared, slot, slot_catalog or standby_feedback. 0 if none.",
        read: |view, out| {
            for summary in view.horizon.iter().flat_map(|horizon| &horizon.holders) {
                out.put(&[summary.holder.label()], summary.age_xids);
            }
        },
    },
    Descriptor {
        name: "pgxact_horizon_pinned_seconds",
        labels: &["holder"],
        help: "How long that pin has lasted. For slots and feedback older than the exporter, a lower bound.",
        read: |view, out| {
            for summary in view.horizon.iter().flat_map(|horizon| &horizon.holders) {
                out.put(&[summary.holder.label()], summary.pinned);
            }
        },
    },
    Descriptor {
        name: "pgxact_horizon_dead_rows",
        labels: &[],
        help: "Estimated row versions that vacuum may not remove because of the worst pin. Primaries only.",
        read: |view, out| out.put(&[], measured(view).and_then(|horizon| horizon.dead_rows)),
    },
    Descriptor {
        name: "pgxact_setting_seconds",
        labels: &["name"],
        help: "transaction_timeout, idle_in_transaction_session_timeout and wal_sender_timeout, as they apply to the exporter's role. 0 is off.",
        read: |view, out| {
            for name in TIMEOUTS {
                out.put(&[name], view.facts.as_ref().and_then(|facts| facts.timeout(name)));
            }
        },
    },
];

use super::{Lag, SenderView, SlotView, View};
use crate::sample::Reading;
use crate::signals::metric::{Descriptor, Series, Value};

fn senders(view: &Reading<View>) -> impl Iterator<Item = &SenderView> {
    view.iter().flat_map(View::shown)
}

fn each_stage<V: Value>(view: &Reading<View>, out: &mut Series<'_>, value: fn(&Lag) -> V) {
    for sender in senders(view) {
        for lag in &sender.lags {
            out.put(&[&sender.name, sender.kind.label(), lag.stage.label()], value(lag));
        }
    }
}

fn each_sender<V: Value>(view: &Reading<View>, out: &mut Series<'_>, value: fn(&SenderView) -> V) {
    for sender in senders(view) {
        out.put(&[&sender.name, sender.kind.label()], value(sender));
    }
}

fn each_slot<V: Value>(view: &Reading<View>, out: &mut Series<'_>, value: fn(SlotView) -> V) {
    for sender in senders(view) {
        out.put(&[&sender.name], sender.slot.map(value));
    }
}

pub const METRICS: &[Descriptor<Reading<View>>] = &[
    Descriptor {
        name: "pgxact_walsender_lag_bytes",
        labels: &["sender", "kind", "stage"],
        help: "WAL that has not reached the stage: sent, write, flush and replay if physical; sent and confirmed if logical.",
        read: |view, out| each_stage(view, out, |lag| lag.bytes),
    },
    Descriptor {
        name: "pgxact_walsender_lag_seconds",
        labels: &["sender", "kind", "stage"],
        help: "How long the oldest byte that has not reached the stage has existed. 0 when nothing is pending.",
        read: |view, out| each_stage(view, out, |lag| lag.time),
    },
    Descriptor {
        name: "pgxact_walsender_stalled_seconds",
        labels: &["sender", "kind"],
        help: "Time without progress while work is pending. A reconnect does not reset it.",
        read: |view, out| each_sender(view, out, |sender| sender.stalled),
    },
    Descriptor {
        name: "pgxact_walsender_state",
        labels: &["sender", "kind", "state"],
        help: "1 for the current one of ok, sending_transaction, spilling, catching_up, decode_stalled, consumer_not_reading, consumer_not_acking, replay_stalled, standby_slot_wait, no_consumer, lost, exempt.",
        read: |view, out| {
            for sender in senders(view) {
                out.put(&[&sender.name, sender.kind.label(), sender.state.label()], true);
            }
        },
    },
    Descriptor {
        name: "pgxact_walsender_restarts_total",
        labels: &["sender", "kind"],
        help: "New processes seen on the same slot, or under the same name.",
        read: |view, out| each_sender(view, out, |sender| sender.restarts),
    },
    Descriptor {
        name: "pgxact_walsenders_omitted",
        labels: &[],
        help: "Senders and slots left out because the node has too many. The healthiest go first.",
        read: |view, out| out.put(&[], view.as_ref().ok().map(|view| view.omitted)),
    },
    Descriptor {
        name: "pgxact_slot_retained_bytes",
        labels: &["sender"],
        help: "WAL that the slot keeps on disk.",
        read: |view, out| each_slot(view, out, |slot| slot.retained),
    },
    Descriptor {
        name: "pgxact_slot_safe_wal_bytes",
        labels: &["sender"],
        help: "WAL that can be written before the slot may be lost. Absent without max_slot_wal_keep_size.",
        read: |view, out| each_slot(view, out, |slot| slot.safe_bytes.map(|bytes| bytes as f64)),
    },
    Descriptor {
        name: "pgxact_slot_spill_bytes_total",
        labels: &["sender"],
        help: "The server's count of decoded changes spilled to disk. Logical slots on 14 and later.",
        read: |view, out| each_slot(view, out, |slot| slot.spilled),
    },
];

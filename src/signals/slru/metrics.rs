use super::{Slru, View};
use crate::sample::Reading;
use crate::signals::metric::{Descriptor, Series, Value};

fn each<V: Value>(view: &Reading<View>, out: &mut Series<'_>, value: fn(&Slru) -> V) {
    for slru in view.iter().flat_map(|view| &view.slrus) {
        out.put(&[&slru.name], value(slru));
    }
}

pub const METRICS: &[Descriptor<Reading<View>>] = &[
    Descriptor {
        name: "pgxact_slru_hits_total",
        labels: &["slru"],
        help: "The server's count of pages found in the cache. Caches have their PostgreSQL 17 names.",
        read: |view, out| each(view, out, |slru| slru.hits),
    },
    Descriptor {
        name: "pgxact_slru_reads_total",
        labels: &["slru"],
        help: "The server's count of pages read into the cache.",
        read: |view, out| each(view, out, |slru| slru.reads),
    },
    Descriptor {
        name: "pgxact_slru_hits_per_second",
        labels: &["slru"],
        help: "Hits over the last five polls. A statistics reset makes no spike.",
        read: |view, out| each(view, out, |slru| slru.rates.map(|rates| rates.hits)),
    },
    Descriptor {
        name: "pgxact_slru_reads_per_second",
        labels: &["slru"],
        help: "Reads over the last five polls. A statistics reset makes no spike.",
        read: |view, out| each(view, out, |slru| slru.rates.map(|rates| rates.reads)),
    },
    Descriptor {
        name: "pgxact_slru_waiting_sessions",
        labels: &["slru"],
        help: "Sessions waiting for the cache at the last poll: subtransaction, transaction and both multixact caches.",
        read: |view, out| each(view, out, |slru| slru.waits.map(|waits| waits.sessions)),
    },
    Descriptor {
        name: "pgxact_slru_wait_seconds_total",
        labels: &["slru"],
        help: "Waiting sessions, multiplied by the time between polls.",
        read: |view, out| each(view, out, |slru| slru.waits.map(|waits| waits.total)),
    },
    Descriptor {
        name: "pgxact_subtrans_cache_xids",
        labels: &[],
        help: "XIDs that the subtransaction cache covers. Lookups miss once the oldest XID is older than this.",
        read: |view, out| out.put(&[], view.as_ref().ok().and_then(|view| view.subtrans_cache_xids)),
    },
];

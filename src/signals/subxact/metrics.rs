use super::View;
use crate::signals::metric::Descriptor;

pub const METRICS: &[Descriptor<View>] = &[
    Descriptor {
        name: "pgxact_subxact_overflowed",
        labels: &[],
        help: "1 while a transaction has more than 64 subtransaction ids, else 0. Absent when unknown.",
        read: |view, out| out.put(&[], view.overflow.as_ref().ok().and_then(|overflow| overflow.verdict.overflowed())),
    },
    Descriptor {
        name: "pgxact_subxact_detection_info",
        labels: &["method"],
        help: "How overflow was judged: backend (16 and later), proof (XID scan), witness (a probe of pg_subtrans) or snapshot (the helper).",
        read: |view, out| {
            if let Ok(overflow) = &view.overflow {
                out.put(&[overflow.method.label()], true);
            }
        },
    },
    Descriptor {
        name: "pgxact_subxact_overflowed_backends",
        labels: &[],
        help: "Backends that have overflowed. Primaries on 16 and later.",
        read: |view, out| {
            out.put(&[], view.overflow.as_ref().ok().and_then(|overflow| Some(overflow.subxids?.overflowed_backends)))
        },
    },
    Descriptor {
        name: "pgxact_subxact_cached_max",
        labels: &[],
        help: "Subtransaction ids of the backend nearest to the limit of 64. Primaries on 16 and later.",
        read: |view, out| {
            out.put(&[], view.overflow.as_ref().ok().and_then(|overflow| Some(overflow.subxids?.fullest)))
        },
    },
    Descriptor {
        name: "pgxact_subxact_overflow_episodes_total",
        labels: &[],
        help: "Changes to overflowed that polls saw, including those between scrapes.",
        read: |view, out| out.put(&[], view.totals.map(|totals| totals.episodes)),
    },
    Descriptor {
        name: "pgxact_subxact_overflow_seconds_total",
        labels: &[],
        help: "Time spent overflowed, as sampled by polls.",
        read: |view, out| out.put(&[], view.totals.map(|totals| totals.overflowed)),
    },
];

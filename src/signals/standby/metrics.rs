use super::View;
use crate::pg::NodeState;
use crate::signals::metric::Descriptor;

pub const METRICS: &[Descriptor<View>] = &[
    Descriptor {
        name: "pgxact_node_state",
        labels: &["state"],
        help: "1 for the current one of accepting, snapshot_pending, not_consistent, hot_standby_off, starting, shutting_down, too_many_connections, auth_failed, tls_failed, unreachable, timed_out.",
        read: |view, out| {
            if let Some(state) = view.state {
                out.put(&[state.label()], true);
            }
        },
    },
    Descriptor {
        name: "pgxact_standby_snapshot_ready",
        labels: &[],
        help: "1 for an open standby, 0 while its snapshot is pending. Absent otherwise.",
        read: |view, out| match view.state {
            Some(NodeState::SnapshotPending) => out.put(&[], false),
            _ if view.is_open_standby => out.put(&[], true),
            _ => {}
        },
    },
    Descriptor {
        name: "pgxact_standby_streaming",
        labels: &[],
        help: "1 while an open standby streams WAL, else 0.",
        read: |view, out| out.put(&[], view.streaming.filter(|_| view.is_open_standby)),
    },
    Descriptor {
        name: "pgxact_standby_behind_bytes",
        labels: &[],
        help: "WAL that an open standby has not replayed, of what its watched primary had at its last poll.",
        read: |view, out| out.put(&[], view.behind),
    },
];

"""What the dashboards call the exporter's label values."""

from .grafana import Words

FINDINGS: Words = {
    "commits_waiting": "Commits waiting",
    "lock_queue": "Lock queue",
    "standby_blocked": "Standby blocked",
    "subxact_overflow": "Subtransaction overflow",
    "overflow_recurring": "Recurring overflows",
    "slru_contention": "SLRU contention",
    "walsender_stuck": "Sender stuck",
    "standby_detached": "Standby detached",
    "subscription_stuck": "Subscription stuck",
    "slot_at_risk": "Slot at risk",
    "decode_stall_risk": "Decoding may stall",
    "wraparound_risk": "Wraparound risk",
    "horizon_pinned": "Horizon pinned",
    "long_transaction": "Long transaction",
    "node_down": "Node not answering",
    "signal_blind": "Signal unreadable",
}

HOLDERS: Words = {
    "prepared": "prepared transaction",
    "slot_catalog": "slot (catalogs only)",
    "standby_feedback": "standby feedback",
}
CACHES: Words = {
    "multixact_member": "multixact members",
    "multixact_offset": "multixact offsets",
    "commit_timestamp": "commit timestamps",
}
COUNTERS: Words = {
    "xid": "XIDs",
    "multixact": "multixacts",
    "multixact_members": "multixact members",
}
SIGNALS: Words = {"subxact": "overflow", "slru": "SLRU"}
# Any other subject is already a word, or is the name of a sender or a subscription.
SUBJECTS: Words = {**HOLDERS, **CACHES, **COUNTERS, **SIGNALS}
# For Fleet, whose column has room for 16 characters in a window of 1366 pixels.
SHORT_SUBJECTS: Words = {
    **SUBJECTS,
    "prepared": "prepared",
    "slot_catalog": "slot (catalogs)",
    "multixact_member": "MXID members",
    "multixact_members": "MXID members",
    "commit_timestamp": "commit times",
    "multixact_offset": "MXID offsets",
}

SESSIONS: Words = {
    "active": "Active",
    "idle_in_transaction": "Idle",
    "waiting_for_lock": "Lock wait",
    "waiting_for_standby": "Standby wait",
}
OFFENCES: Words = {
    "lock": "Headed a lock queue",
    "overflow": "Overflowed",
    "near_overflow": "Nearly overflowed",
    "horizon": "Held vacuum back",
}

"""Metrics that give a state as a label, turned into numbers with words and colours."""

from collections.abc import Mapping

from . import promql as q
from . import verdicts
from .grafana import BLUE, GREEN, GREY, RED, UNKNOWN, Codes
from .promql import Scope


class States:
    """Numbers the values of a label, so that the first listed has the highest code.

    Where exporters disagree the first listed wins. Code 0 is any value not listed.
    """

    def __init__(
        self, metric: str, label: str, shown: Mapping[str, tuple[str, str]]
    ) -> None:
        self._metric = metric
        self._label = label
        self._values = {len(shown) - i: value for i, value in enumerate(shown)}
        self.codes: Codes = {
            **{code: shown[value] for code, value in self._values.items()},
            0: ("Unknown", UNKNOWN),
        }

    def query(self, scope: Scope, by: str = q.NODE, *, over_time: bool = False) -> str:
        cases = []
        for code, value in self._values.items():
            selector = scope(self._metric, f'{self._label}="{value}"')
            cases.append((code, q.peak(selector) if over_time else selector))
        return q.first_of(*cases, (0, scope(self._metric)), by=by)


class JudgedStates:
    """States that take the colour of their subject's finding, if it has one.

    The same state can be harmless, a warning or critical. A code is the state's, plus
    the finding's severity in the hundreds.
    """

    def __init__(self, states: States, subject: str, kinds: str) -> None:
        self._states = states
        self._subject = subject
        self._kinds = kinds
        codes = dict(states.codes)
        for severity in verdicts.WARNING, verdicts.CRITICAL:
            _, colour = verdicts.VERDICTS[severity]
            for code, (text, _) in states.codes.items():
                # A slot can be at risk while its sender makes progress.
                shown = "At risk" if text == "OK" else text
                codes[100 * severity + code] = shown, colour
        self.codes: Codes = codes

    def query(self, scope: Scope, by: str, *, over_time: bool = False) -> str:
        state = self._states.query(scope, by, over_time=over_time)
        found = verdicts.of_findings(q.cluster, self._kinds, over_time=over_time)
        on = f"{q.NODE}, {self._subject}"
        severity = q.highest(q.copy_label(found, "subject", self._subject), on)
        return f"({state})\n+ on ({on}) group_left () 100 * {severity}\nor ({state})"


# What the server said outranks one exporter's failure to reach it.
NODES = States(
    "node_state",
    "state",
    {
        "accepting": ("Accepts connections", GREEN),
        "snapshot_pending": ("Waits for a snapshot", RED),
        "too_many_connections": ("Too many connections", "dark-orange"),
        "not_consistent": ("Still recovering", "yellow"),
        "starting": ("Starting", "light-yellow"),
        "shutting_down": ("Shutting down", "dark-yellow"),
        "hot_standby_off": ("Hot standby is off", GREY),
        "auth_failed": ("Login refused", "light-purple"),
        "tls_failed": ("TLS failed", "super-light-purple"),
        "timed_out": ("Timed out", "dark-purple"),
        "unreachable": ("Unreachable", UNKNOWN),
    },
)

SIGNALS = States(
    "signal_status",
    "status",
    {
        "ok": ("OK", GREEN),
        "inconclusive": ("Inconclusive", "light-purple"),
        "denied": ("Denied", "dark-purple"),
        "failed": ("Failed", UNKNOWN),
        "unsupported": ("Unsupported", GREY),
    },
)

SENDERS = JudgedStates(
    States(
        "walsender_state",
        "state",
        {
            "lost": ("Slot lost", BLUE),
            "decode_stalled": ("Decoding stalled", BLUE),
            "consumer_not_reading": ("Consumer not reading", BLUE),
            "replay_stalled": ("Replay stalled", BLUE),
            "standby_slot_wait": ("Waits for a standby", BLUE),
            "no_consumer": ("No consumer", BLUE),
            "consumer_not_acking": ("Consumer not confirming", BLUE),
            "spilling": ("Spilling to disk", BLUE),
            "sending_transaction": ("Sending a large transaction", BLUE),
            "catching_up": ("Catching up", BLUE),
            "ok": ("OK", GREEN),
            "exempt": ("Not judged", GREY),
        },
    ),
    subject="sender",
    kinds="walsender_stuck|slot_at_risk",
)

SUBSCRIPTIONS = JudgedStates(
    States(
        "subscription_state",
        "state",
        {
            "apply_failing": ("Fails to apply changes", BLUE),
            "sync_failing": ("Fails to copy a table", BLUE),
            "waiting_for_lock": ("Waits for a lock", BLUE),
            "waiting_for_standby": ("Waits for a standby", BLUE),
            "sync_stalled": ("Table copy stalled", BLUE),
            "syncing": ("Copying a table", BLUE),
            "ok": ("OK", GREEN),
            "disabled": ("Disabled", GREY),
        },
    ),
    subject="name",
    kinds="subscription_stuck",
)

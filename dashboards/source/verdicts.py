"""The queries that say whether a node or a cluster is healthy, and how sure that is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from . import promql as q
from .grafana import BLUE, GREEN, GREY, ORANGE, RED, Codes
from .grafana import UNKNOWN as PURPLE
from .promql import CLUSTER, FINDING, NODE, Scope

# In the order in which they deserve attention.
OK, PARTLY_SEEN, INFO, UNKNOWN, STALE_WARNING, WARNING, STALE_CRITICAL, CRITICAL = (
    range(8)
)
VERDICTS: Codes = {
    CRITICAL: ("Critical", RED),
    STALE_CRITICAL: ("Critical, stale", "dark-red"),
    WARNING: ("Warning", ORANGE),
    STALE_WARNING: ("Warning, stale", "dark-orange"),
    UNKNOWN: ("Unknown", PURPLE),
    INFO: ("Info", BLUE),
    PARTLY_SEEN: ("Partly seen", GREY),
    OK: ("OK", GREEN),
}

# Why a verdict may be unknown.
COMPLETE, UNDECIDED, INCONCLUSIVE, BLIND, NO_SAMPLE, OVERDUE, NOT_REPORTED = range(7)
EVIDENCE: Codes = {
    COMPLETE: ("Complete", "transparent"),
    UNDECIDED: ("Undecided", PURPLE),
    INCONCLUSIVE: ("Inconclusive", PURPLE),
    BLIND: ("Signal unreadable", PURPLE),
    NO_SAMPLE: ("No sample", PURPLE),
    OVERDUE: ("Poller overdue", PURPLE),
    NOT_REPORTED: ("Not reported", PURPLE),
}

OVERDUE_SECONDS = 30


@dataclass(frozen=True)
class Topic:
    """Some kinds of finding and the signals that they rest on, as patterns."""

    kinds: str = ""
    signals: str = ""
    # Who must answer for a cluster to be OK. With "any", a silent standby makes it
    # partly seen; with "all", unknown; with "primary", it makes no difference.
    nodes: Literal["primary", "any", "all"] = "any"


EVERYTHING = Topic()


def _doubts(scope: Scope, topic: Topic) -> Mapping[int, str]:
    """The reasons not to trust an exporter's silence on a node, the gravest first.

    Each has exactly the labels of that exporter's pgxact_up.
    """

    def status(pattern: str) -> str:
        signals = q.one_of("signal", topic.signals)
        return scope("signal_status", signals, q.one_of("status", pattern))

    inconclusive = status("inconclusive")
    if not topic.signals:
        # Overflow on a standby is no finding, so not knowing it hides none.
        overflow = scope("signal_status", 'signal="subxact"')
        standby = q.has_role(scope, "standby")
        inconclusive += f" unless ({overflow} and on ({NODE}) {standby})"
    undecided = scope("undecided", q.one_of("kind", topic.kinds))
    return {
        OVERDUE: f"{scope('poll_overdue_seconds')} > {OVERDUE_SECONDS}",
        NO_SAMPLE: f"{scope('up')} == 0",
        BLIND: f"group without (signal, status) ({status('denied|failed')})",
        INCONCLUSIVE: f"group without (signal, status) ({inconclusive})",
        UNDECIDED: f"group without (kind, subject) ({undecided})",
    }


def _trusted(scope: Scope, topic: Topic) -> str:
    """A series for each exporter that sees the node well enough to call it healthy."""
    return "(" + " unless ".join([scope("up"), *_doubts(scope, topic).values()]) + ")"


def _found(scope: Scope, kinds: str, severity: str, over_time: bool = False) -> str:
    selector = scope("finding", q.one_of("kind", kinds), f'severity="{severity}"')
    return q.peak(selector) if over_time else selector


def evidence(scope: Scope) -> str:
    return q.first_of(
        (COMPLETE, _trusted(scope, EVERYTHING)),
        *_doubts(scope, EVERYTHING).items(),
        (NOT_REPORTED, q.seen(scope)),
    )


def of_nodes(scope: Scope, *, over_time: bool = False) -> str:
    return q.first_of(
        (CRITICAL, _found(scope, "", "critical", over_time)),
        (WARNING, _found(scope, "", "warning", over_time)),
        (OK, _trusted(scope, EVERYTHING)),
        (UNKNOWN, q.seen(scope)),
    )


def of_cluster(scope: Scope, topic: Topic) -> str:
    trusted, primary = _trusted(scope, topic), q.has_role(scope, "primary")
    cases = [
        (CRITICAL, _found(scope, topic.kinds, "critical")),
        (WARNING, _found(scope, topic.kinds, "warning")),
    ]
    if topic.nodes == "primary":
        cases += [(UNKNOWN, f"{primary} unless on ({NODE}) {trusted}"), (OK, primary)]
    else:
        doubted = f"{q.seen(scope)} unless on ({NODE}) {trusted}"
        cases += [(OK, f"{scope('up')} unless on ({CLUSTER}) ({doubted})")]
    if topic.nodes == "any":
        answers_badly = f"{scope('up')} == 1 unless on ({NODE}) {trusted}"
        cases += [(UNKNOWN, answers_badly), (PARTLY_SEEN, primary)]
    return q.first_of(*cases, (UNKNOWN, q.seen(scope)), by=CLUSTER)


def of_findings(scope: Scope, kinds: str = "", *, over_time: bool = False) -> str:
    return q.first_of(
        (CRITICAL, _found(scope, kinds, "critical", over_time)),
        (WARNING, _found(scope, kinds, "warning", over_time)),
        (INFO, _found(scope, kinds, "info", over_time)),
        by=FINDING,
    )


def of_stale_findings(scope: Scope, kinds: str = "") -> str:
    """Those whose node gives no sample, unless they are judged without one."""
    needs_sample = 'kind!~"node_down|standby_blocked|standby_detached"'

    def stale(severity: str) -> str:
        matchers = q.one_of("kind", kinds), needs_sample, f'severity="{severity}"'
        return f"{scope('finding', *matchers)} unless on ({NODE}) {scope('up')} == 1"

    return q.first_of(
        (STALE_CRITICAL, stale("critical")),
        (STALE_WARNING, stale("warning")),
        by=FINDING,
    )

"""Building blocks for queries.

Every result is aggregated by our own labels, which drops whatever tells one exporter
from another. States become numbers, because Grafana sorts and colours by value.
"""

from collections.abc import Mapping
from dataclasses import dataclass

CLUSTER = "pg_cluster"
NODE = f"{CLUSTER}, pg_node"
SENDER = f"{NODE}, sender"
FINDING = f"{NODE}, kind, subject"
ORIGIN = "user, database, application"

# A node's role now, or when it last answered.
WAS_STANDBY, WAS_PRIMARY, STANDBY, PRIMARY = range(4)


@dataclass(frozen=True)
class Scope:
    """Makes selectors that obey some of the dashboard's variables."""

    matchers: tuple[str, ...]

    def __call__(self, metric: str, *matchers: str) -> str:
        every = ", ".join(m for m in (*self.matchers, *matchers) if m)
        return f"pgxact_{metric}{{{every}}}"


# For the dashboards about one cluster.
cluster = Scope(('pg_cluster="$cluster"',))
nodes = Scope((*cluster.matchers, 'pg_node=~"$node"'))
senders = Scope((*nodes.matchers, 'sender=~"$sender"'))
# For those about many.
clusters = Scope(('pg_cluster=~"$cluster"',))
fleet = Scope((*clusters.matchers, 'pg_node=~"$node"'))


def one_of(label: str, pattern: str) -> str:
    """A matcher, or none if the pattern is empty."""
    return f'{label}=~"{pattern}"' if pattern else ""


def highest(expr: str, by: str = NODE) -> str:
    return f"max by ({by}) ({expr})"


def group(expr: str, by: str = NODE) -> str:
    return f"group by ({by}) ({expr})"


def rate(selector: str, by: str = NODE) -> str:
    return highest(f"rate({selector}[$__rate_interval])", by)


def peak(selector: str) -> str:
    """Keeps what happened between two steps, even if a step is shorter than a scrape."""
    return f"max_over_time({selector}[$__interval]) or {selector}"


def over_range(function: str, selector: str, by: str) -> str:
    """One figure for the whole time range, and so the same at each step of a graph."""
    return highest(f"{function}({selector}[$__range] @ end())", by)


def same_lines(expr: str, lines: str, metric: str) -> str:
    """Gives exactly the series of `lines`, with no points in those that `expr` lacks.

    Grafana colours lines by their position, so graphs that list the same ones agree. A
    graph stays empty if the selector `metric` has no series in the time range.
    """
    reported = f"last_over_time({metric}[$__range] @ end())"
    return f"({expr})\nand ({lines})\nor (NaN * ({lines}) and on () {reported})"


def first_of(*cases: tuple[int, str], by: str = NODE) -> str:
    """For each group, the code of the first case that has a series."""
    return "\nor ".join(f"{code} * {group(expr, by)}" for code, expr in cases)


def relabel(expr: str, label: str, text: str, source: str, pattern: str = ".*") -> str:
    """Sets `label` where `source` matches. In `text`, $1 is the pattern's first group."""
    return f'label_replace({expr}, "{label}", "{text}", "{source}", "{pattern}")'


def copy_label(expr: str, source: str, label: str) -> str:
    return relabel(expr, label, "$1", source, "(.*)")


def worded(expr: str, label: str, words: Mapping[str, str]) -> str:
    """Adds the label LABEL_text for a legend, which cannot map values as a table can."""
    expr = copy_label(expr, label, f"{label}_text")
    for value, text in words.items():
        expr = relabel(expr, f"{label}_text", text, label, value)
    return expr


def with_who(expr: str) -> str:
    """Adds the label `who`, as "application (user@database)" less the empty parts."""
    expr = f'label_join({expr}, "who", "@", "user", "database")'
    expr = relabel(expr, "who", "$1", "who", "(.*)@")
    expr = relabel(expr, "who", "database $1", "who", "@(.+)")
    expr = relabel(expr, "who", " ($1)", "who", "(.+)")
    expr = f'label_join({expr}, "who", "", "application", "who")'
    return relabel(expr, "who", "$1", "who", " [(](.*)[)]")


def with_labels(expr: str, info: str, on: str, labels: str) -> str:
    """Adds an info metric's labels where it has a series: one set, if exporters differ."""
    one = f"topk by ({on}) (1, {group(info, f'{on}, {labels}')})"
    return f"({expr})\n* on ({on}) group_left ({labels}) {one}\nor on ({on}) ({expr})"


def seen(scope: Scope) -> str:
    """Every node of the time range, so that one whose exporter has gone stays listed."""
    return f"last_over_time({scope('up')}[$__range])"


def last_seen(selector: str, by: str) -> str:
    """When a series last existed within the time range, in milliseconds."""
    earlier = f"max_over_time(timestamp({peak(selector)})[$__range:$__interval])"
    return "1000 * " + highest(f"timestamp({selector}) or {earlier}", by)


def has_role(scope: Scope, role: str) -> str:
    return scope("node_info", f'role="{role}"')


def _is_primary(scope: Scope) -> str:
    return first_of((1, has_role(scope, "primary")), (0, has_role(scope, "standby")))


def role(scope: Scope) -> str:
    last = f"last_over_time(({_is_primary(scope)})[$__range:$__interval])"
    # A blocked standby gives no sample, but its refusal shows what it is.
    standby = f"{has_role(scope, 'standby')} or {scope('standby_snapshot_ready')}"
    return first_of(
        (PRIMARY, has_role(scope, "primary")),
        (STANDBY, standby),
        (WAS_PRIMARY, f"{last} == 1"),
        (WAS_STANDBY, f"{last} == 0"),
    )


def role_changes(scope: Scope) -> str:
    """Nodes whose role differs from their last known one, even after an outage."""
    primary, standby = has_role(scope, "primary"), has_role(scope, "standby")
    code = _is_primary(scope)
    before = f"last_over_time(({code})[$__range:$__interval] offset $__interval)"
    now = highest(f"{primary} or on ({NODE}) {standby}", f"{NODE}, role")
    return f"{now}\nand on ({NODE}) (({code}) != {before})"


def sessions_waiting(scope: Scope) -> str:
    waiting = scope("sessions", 'state=~"waiting_for_lock|waiting_for_standby"')
    return highest(f"sum without (state) ({waiting})")

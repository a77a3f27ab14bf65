"""Other panels that appear on more than one dashboard."""

from . import grafana as g
from . import navigation, states, verdicts
from . import promql as q
from .grafana import BLUE, UNKNOWN, Column, Hidden, Json, Label, Series, Value
from .promql import Scope, cluster, nodes

# The heights of the tiles, the findings and their cost, which together fill the first
# screen of a window of 1366 by 768 pixels.
TILES, FINDINGS, COST = 3, 7, 6

ROLES = {
    q.PRIMARY: "Primary",
    q.STANDBY: "Standby",
    q.WAS_PRIMARY: "Was primary",
    q.WAS_STANDBY: "Was standby",
}


def verdict_tile(title: str, description: str, topic: verdicts.Topic) -> Json:
    """The worst verdict of a whole cluster: the Node variable must not hide a cause."""
    description += {
        "primary": " Unknown when no primary answers.",
        "any": " Partly seen: the primary and the other nodes that answer are OK, but "
        "some node does not answer.",
        "all": " Unknown when any node does not answer.",
    }[topic.nodes]
    expr = verdicts.of_cluster(cluster, topic)
    return g.stat(title, description, expr, codes=verdicts.VERDICTS)


def primary_tile() -> Json:
    primary = q.has_role(cluster, "primary")
    latest = f"topk(1, {q.last_seen(primary, q.NODE)})"
    choices = [
        q.copy_label(q.group(primary), "pg_node", "text"),
        q.relabel(f"0 * {latest}", "text", "None seen; was $1", "pg_node", "(.*)"),
        q.relabel("vector(0)", "text", "None seen", "text"),
    ]
    return g.stat(
        "Primary",
        "The node that answers as a primary, or else the last that did in the time "
        "range.",
        "\nor on () ".join(choices),
        steps={0: UNKNOWN, 1: BLUE},
        show_label="text",
    )


def nodes_table(scope: Scope) -> Json:
    verdict = q.with_labels(
        verdicts.of_nodes(scope), scope("node_info"), q.NODE, "version"
    )

    def worst(title: str, metric: str, width: int, unit: g.Unit) -> Value:
        return Value(title, q.highest(scope(metric)), width, unit)

    of_cluster: Column = (
        Hidden("pg_cluster") if scope == cluster else navigation.CLUSTER_COLUMN
    )
    return g.table(
        "Nodes",
        "Every node seen in the time range, worst first. Evidence says why a verdict "
        "is unknown. Undecided: the exporter has not watched for long enough. Not "
        "reported: the exporter is gone, or no longer watches this node. Waiting "
        "counts sessions that wait for a lock or a standby. A dash is not a zero.",
        [
            Value("Verdict", verdict, 110, codes=verdicts.VERDICTS),
            of_cluster,
            Label("Node", "pg_node"),
            Value("Role", q.role(scope), 110, words=ROLES),
            Label("Version", "version", 95),
            Value("State", states.NODES.query(scope), 170, codes=states.NODES.codes),
            Value("Evidence", verdicts.evidence(scope), 140, codes=verdicts.EVIDENCE),
            Value("Waiting", q.sessions_waiting(scope), 72),
            worst("Oldest transaction", "oldest_transaction_seconds", 145, "s"),
            worst("Dead rows", "horizon_dead_rows", 95, "short"),
        ],
        rows=q.group(q.seen(scope)),
        worst_first=["Verdict", "Role"],
    )


def node_lines(expr: str, metric: str) -> Series:
    """A query with a series for each node, which rests on `metric`."""
    every_node = q.over_range("last_over_time", nodes("up"), q.NODE)
    return q.same_lines(expr, every_node, nodes(metric)), "{{pg_node}}"


def per_node(metric: str) -> Series:
    return node_lines(q.highest(nodes(metric)), metric)


def per_node_rate(metric: str) -> Series:
    return node_lines(q.rate(nodes(metric)), metric)


def commit_wait_graph(*, brief: bool = False) -> Json:
    return g.graph(
        "Longest commit wait",
        "How long a commit has waited for synchronous standbys. Do not cancel or end "
        "it: that would commit it unreplicated.",
        "s",
        per_node("commit_wait_seconds"),
        brief=brief,
    )

"""Fleet: which cluster needs attention."""

from . import findings, navigation, shared, verdicts
from . import grafana as g
from . import promql as q
from .grafana import GREEN, GREY, ORANGE, RED, UNKNOWN, Json, Series
from .promql import CLUSTER, fleet

TOP = 5
LEGEND = "{{pg_cluster}}"
OF_THE_TOP = f" The {TOP} clusters that went highest in the time range."


def _count(title: str, description: str, verdict: int, colour: str) -> Json:
    expr = f"sum(({verdicts.of_nodes(fleet)}) == bool {verdict})"
    return g.stat(title, description, expr, steps={0: GREY, 1: colour})


def _worst(metric: str) -> Series:
    selector = fleet(metric)
    ranking = q.over_range("max_over_time", selector, CLUSTER)
    return f"{q.highest(selector, CLUSTER)}\nand topk({TOP}, {ranking})", LEGEND


def _most_troubled() -> str:
    """The clusters with the worst findings in the time range, and then the busiest."""

    def had(severity: str) -> str:
        found = fleet("finding", f'severity="{severity}"')
        return q.over_range("last_over_time", found, CLUSTER)

    every = q.over_range("last_over_time", fleet("up"), CLUSTER)
    trouble = q.first_of(
        (2, had("critical")), (1, had("warning")), (0, every), by=CLUSTER
    )
    busy = q.over_range("increase", fleet("transactions_total"), CLUSTER)
    return f"topk({TOP}, 1e15 * ({trouble}) + ({busy} or 0 * {every}))"


def _tiles(page: g.Layout) -> None:
    page.line(
        shared.TILES,
        _count(
            "Critical nodes", "Nodes with a critical finding.", verdicts.CRITICAL, RED
        ),
        _count(
            "Warning nodes",
            "Nodes whose worst finding is a warning.",
            verdicts.WARNING,
            ORANGE,
        ),
        _count(
            "Unknown nodes",
            "Nodes with no warning or critical finding, and too little evidence to "
            "call them healthy. The Evidence column under Nodes says why.",
            verdicts.UNKNOWN,
            UNKNOWN,
        ),
        _count(
            "OK nodes",
            "Nodes that answer, can be measured, and have no warning or critical "
            "finding.",
            verdicts.OK,
            GREEN,
        ),
    )


def _cost(page: g.Layout) -> None:
    def graph(title: str, description: str, per_node: str, metric: str) -> Json:
        description += (
            f" Added up over the nodes that answer, for {TOP} clusters: those with the "
            "worst findings in the time range, and then the busiest."
        )
        total = f"sum by ({CLUSTER}) ({per_node})"
        lines = q.same_lines(total, _most_troubled(), fleet(metric))
        return g.graph(title, description, "short", (lines, LEGEND), brief=True)

    page.line(
        shared.COST,
        graph(
            "Transactions per second",
            "Commits and rollbacks.",
            q.rate(fleet("transactions_total")),
            "transactions_total",
        ),
        graph(
            "Sessions waiting",
            "Sessions that wait for a lock, or for a synchronous standby.",
            q.sessions_waiting(fleet),
            "sessions",
        ),
        graph(
            "Dead rows that vacuum must keep",
            "Estimated row versions held back by the xmin horizon.",
            q.highest(fleet("horizon_dead_rows")),
            "horizon_dead_rows",
        ),
    )


def _history(page: g.Layout) -> None:
    worst = q.highest(verdicts.of_nodes(fleet, over_time=True), CLUSTER)
    page.line(
        10,
        g.timeline(
            "Clusters that were not OK",
            "Each cluster's worst verdict, while it was critical, warning or unknown. "
            "A cluster that was OK throughout has no band.",
            (f"{worst} > {verdicts.OK}", "{{pg_cluster}}"),
            verdicts.VERDICTS,
            per_page=10,
            empty="Nothing is reported in this time range.",
        ),
    )


def _risks(page: g.Layout) -> None:
    page.collapsed("Vacuum and replication")
    page.line(
        9,
        g.graph(
            "Oldest transaction",
            "The age of the oldest open transaction." + OF_THE_TOP,
            "s",
            _worst("oldest_transaction_seconds"),
        ),
        g.graph(
            "Share used of the wraparound limit",
            "The worst of XIDs, multixacts and their members." + OF_THE_TOP,
            "percentunit",
            _worst("wraparound_used_ratio"),
        ),
    )
    page.line(
        9,
        g.graph(
            "Longest sender stall",
            "Time without progress while work was pending." + OF_THE_TOP,
            "s",
            _worst("walsender_stalled_seconds"),
            empty="No sender or slot is reported.",
        ),
        g.graph(
            "WAL retained by slots",
            "The most WAL that a replication slot keeps on disk." + OF_THE_TOP,
            "bytes",
            _worst("slot_retained_bytes"),
            empty="No slot is reported.",
        ),
    )


def _exporters(page: g.Layout) -> None:
    page.collapsed("The exporters")
    of_all = " It covers every exporter, whatever is selected."
    page.line(
        shared.TILES,
        g.stat(
            "Configuration",
            "After a refused reload an exporter keeps its old configuration, and its "
            "log says why." + of_all,
            "min(pgxact_config_last_reload_successful)",
            codes={0: ("A reload was refused", ORANGE), 1: ("Loaded", GREEN)},
        ),
        g.stat(
            "History on disk",
            "Whether the exporters that have --storage.path can write there." + of_all,
            "min(pgxact_store_healthy)",
            codes={0: ("Failing", ORANGE), 1: ("Working", GREEN)},
            empty=("None reported", GREY),
        ),
    )


def build() -> Json:
    page = g.Layout()
    _tiles(page)
    page.line(shared.FINDINGS, findings.table(fleet))
    _cost(page)
    page.line(13, shared.nodes_table(fleet))
    for section in _history, _risks, _exporters:
        section(page)
    # No annotations: one cluster's would shade the lines of all the others.
    return g.dashboard(
        "Fleet",
        "Every PostgreSQL node that pgxact-exporter watches, worst first.",
        page,
        variables=navigation.variables("Fleet"),
        links=navigation.links("Fleet"),
    )

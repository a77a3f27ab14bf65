"""The variables that choose what is shown, and the links that lead elsewhere."""

from . import grafana as g
from . import promql as q
from .grafana import Button, Json, Label

# The Helm chart replaces this text, so it must appear only as the variable's default.
DEFAULT_EXPORTER_URL = "http://127.0.0.1:10187"
EXPORTER = "${exporter_url:raw}"

ABOUT_ONE_CLUSTER = "Cluster", "Replication"
DASHBOARDS = "Fleet", *ABOUT_ONE_CLUSTER, "Offenders"


def variables(name: str, *more: Json) -> list[Json]:
    several = name not in ABOUT_ONE_CLUSTER
    scope = q.clusters if several else q.cluster
    return [
        g.variable("cluster", "pgxact_up", "pg_cluster", several=several),
        g.variable("node", scope("up"), "pg_node"),
        *more,
        g.text_variable(
            "exporter_url",
            "Exporter",
            "Where your browser reaches the exporter, with no slash at the end. The "
            "links to incidents, runbooks and offenders begin with it.",
            DEFAULT_EXPORTER_URL,
        ),
    ]


def _dashboard_url(name: str) -> str:
    return f"/d/{g.uid(name)}?${{datasource:queryparam}}&${{exporter_url:queryparam}}"


def links(name: str) -> list[Json]:
    """The cluster is passed on only where it is one name, and never "All"."""
    one_cluster = name in ABOUT_ONE_CLUSTER
    found = []
    for other in DASHBOARDS:
        url = _dashboard_url(other)
        if one_cluster and other != "Fleet":
            url += "&${cluster:queryparam}"
        if other != name:
            found.append(g.link(other, url))
    incidents = f"{EXPORTER}/incidents"
    if one_cluster:
        incidents += "?cluster=${cluster:percentencode}"
    return [*found, g.link("Incidents", incidents, external=True)]


def _cell(label: str) -> str:
    return f"${{__data.fields.{label}:percentencode}}"


CLUSTER_COLUMN = Label(
    "Cluster",
    "pg_cluster",
    links=[
        {
            "title": "Open this cluster",
            "url": f"{_dashboard_url('Cluster')}&var-cluster={_cell('pg_cluster')}"
            "&${__url_time_range}",
        }
    ],
)

# The labels `incident` and `runbook` hold the kind of finding.
INCIDENT_BUTTON = Button(
    "Incident",
    "incident",
    f"{EXPORTER}/incidents/latest?cluster={_cell('pg_cluster')}&node={_cell('pg_node')}"
    f"&kind=${{__value.raw:percentencode}}&subject={_cell('subject')}",
)
RUNBOOK_BUTTON = Button(
    "Runbook", "runbook", f"{EXPORTER}/runbooks/${{__value.raw:percentencode}}"
)
OFFENDERS_BUTTON = Button(
    "Details", "details", f"{EXPORTER}/offenders?cluster={_cell('pg_cluster')}"
)

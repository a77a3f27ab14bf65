//! Every route reads memory, and none waits for a database.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{Mutex, watch};
use tracing_appender::non_blocking::ErrorCounter;

use super::reply::{Body, HTML, JSON, METRICS, RecentBodies};
use super::{WebConfig, auth};
use crate::engine::ClusterSnapshot;
use crate::findings::Outlook;
use crate::fleet::Fleet;
use crate::render::wire::{self, Overview};
use crate::render::{metrics, page, runbooks};

struct App {
    fleet: Arc<Fleet>,
    dropped_log_lines: ErrorCounter,
    recent: Mutex<RecentBodies>,
}

#[derive(Deserialize)]
struct Filter {
    cluster: Option<String>,
}

/// A body about all clusters, or about the one that `?cluster=` names.
type Render = fn(&App, Vec<ClusterSnapshot>, Option<&str>) -> String;

const FILTERED: [(&str, &str, Render); 4] = [
    ("/metrics", METRICS, |app, clusters, _| {
        metrics::render(clusters, app.fleet.reloads(), app.dropped_log_lines.dropped_lines() as u64)
    }),
    ("/", HTML, |app, clusters, only| page::render(&Overview::of(&clusters), &app.fleet.episodes(&clusters, only))),
    ("/api/v1/status", JSON, |_, clusters, _| to_json(&Overview::of(&clusters))),
    ("/api/v1/episodes", JSON, |app, clusters, only| {
        let episodes: Vec<_> = app.fleet.episodes(&clusters, only).iter().map(wire::Episode::from).collect();
        to_json(&json!({ "episodes": episodes }))
    }),
];

pub fn router(fleet: Arc<Fleet>, dropped_log_lines: ErrorCounter, web: watch::Receiver<Arc<WebConfig>>) -> Router {
    let with_route = |router: Router<Arc<App>>, render: (&'static str, _, _)| {
        router.route(render.0, get(move |app, filter, request| show(render, app, filter, request)))
    };
    FILTERED
        .into_iter()
        .fold(Router::new(), with_route)
        .route("/api/v1/clusters/{name}/preflight", get(preflight))
        .route("/sd", get(targets))
        .route("/runbooks/{name}", get(runbook))
        .fallback(async || not_found("route"))
        .layer(middleware::from_fn_with_state(Arc::new(auth::Guard::new(web)), auth::require))
        .route("/-/healthy", get(health))
        .route("/-/ready", get(health))
        .with_state(Arc::new(App { fleet, dropped_log_lines, recent: Mutex::default() }))
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default() + "\n"
}

fn not_found(what: &str) -> Response {
    (StatusCode::NOT_FOUND, format!("No such {what}\n")).into_response()
}

async fn show(
    (route, content_type, render): (&'static str, &'static str, Render),
    State(app): State<Arc<App>>,
    Query(filter): Query<Filter>,
    request: HeaderMap,
) -> Response {
    let only = filter.cluster.as_deref();
    let body = |clusters| Body::new(content_type, render(&app, clusters, only), &request);
    match only {
        None => app.recent.lock().await.reply(route, &request, || body(app.fleet.all())),
        Some(name) => app
            .fleet
            .cluster(name)
            .map_or_else(|| not_found("cluster"), |cluster| body(vec![cluster]).reply(StatusCode::OK)),
    }
}

async fn preflight(State(app): State<Arc<App>>, Path(name): Path<String>, request: HeaderMap) -> Response {
    let Some(cluster) = app.fleet.cluster(&name) else { return not_found("cluster") };
    let answer = cluster.preflight(Instant::now());
    let status = match answer.verdict {
        Outlook::Clear => StatusCode::OK,
        Outlook::Blocked => StatusCode::CONFLICT,
        Outlook::Unknown => StatusCode::SERVICE_UNAVAILABLE,
    };
    Body::new(JSON, to_json(&wire::Preflight::from(&answer)), &request).reply(status)
}

/// Only the caller knows at which address we can be reached.
async fn targets(State(app): State<Arc<App>>, request: HeaderMap) -> Response {
    let Some(host) = request.get(header::HOST).and_then(|host| host.to_str().ok()) else {
        return (StatusCode::BAD_REQUEST, "The request has no Host header\n").into_response();
    };
    let target = |name: &Arc<str>| json!({ "targets": [host], "labels": { "__param_cluster": name, "instance": format!("{host}/{name}") } });
    Body::new(JSON, to_json(&app.fleet.names().iter().map(target).collect::<Vec<_>>()), &request).reply(StatusCode::OK)
}

async fn runbook(Path(name): Path<String>, request: HeaderMap) -> Response {
    runbooks::render(&name)
        .map_or_else(|| not_found("runbook"), |html| Body::new(HTML, html, &request).reply(StatusCode::OK))
}

async fn health(State(app): State<Arc<App>>) -> (StatusCode, &'static str) {
    if app.fleet.is_polling(Instant::now()) {
        (StatusCode::OK, "OK\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "Polling has stopped\n")
    }
}

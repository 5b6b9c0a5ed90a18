//! `/healthz`, `/readyz` and `/metrics`.

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;

use super::{Handle, Stop};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve_status(handle: Handle, listener: TcpListener) -> Stop {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route(
            "/metrics",
            get(async |State(handle): State<Handle>| {
                ([(CONTENT_TYPE, OPEN_METRICS)], handle.render_metrics())
            }),
        )
        .with_state(handle);
    match crate::server::serve(listener, None, routes).await {}
}

async fn readiness(State(handle): State<Handle>) -> (StatusCode, String) {
    match handle.unready() {
        Some(problems) => (StatusCode::SERVICE_UNAVAILABLE, problems + "\n"),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

impl Handle {
    /// Why we are not ready, a problem to a line. Leading is no part of it, or a rolling update
    /// could not finish.
    pub(super) fn unready(&self) -> Option<String> {
        let problems = Vec::from_iter(self.health.problems());
        match (problems.is_empty(), self.read(|state, _| state.is_synced())) {
            (true, true) => None,
            (true, false) => Some("still reading the cluster".into()),
            (false, _) => Some(problems.join("\n")),
        }
    }
}

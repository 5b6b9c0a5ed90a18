//! `/healthz`, `/readyz` and `/metrics`.

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;

use super::{Handle, Stop, health::Problems};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve_status(handle: Handle, listener: TcpListener) -> Stop {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route(
            "/metrics",
            get(async |State(handle): State<Handle>| {
                handle.refresh_class_metrics().await;
                ([(CONTENT_TYPE, OPEN_METRICS)], handle.render_metrics())
            }),
        )
        .with_state(handle);
    match crate::server::serve(listener, None, routes).await {}
}

/// A problem to a line. Leading is no part of readiness, or a rolling update could not finish.
async fn readiness(State(handle): State<Handle>) -> (StatusCode, String) {
    let Problems { unready, degraded } = handle.health.problems();
    let (status, verdict) =
        if unready.is_empty() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "") };
    (status, unready.iter().chain(&degraded).fold(verdict.to_owned(), |page, line| page + line + "\n"))
}

//! The admin port: `/healthz`, `/readyz` and `/metrics`.

use std::fmt::Write;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use moorage_model::text::printable;
use tokio::net::TcpListener;

use crate::host::Host;
use crate::readiness::Condition;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers on `listener` until the process ends, the drain included.
pub fn serve(host: &Host, listener: TcpListener) {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .with_state(host.clone());
    host.spawn(async move {
        if let Err(error) = axum::serve(listener, routes).await {
            tracing::error!(%error, "the admin port failed");
        }
    });
}

/// A verdict, then a line for each guard that is not in order.
async fn readyz(State(host): State<Host>) -> (StatusCode, String) {
    let (mut pending, mut lines) = (false, String::new());
    for (part, readiness) in host.parts() {
        for (guard, condition) in readiness.subscribe().borrow().iter() {
            pending |= matches!(condition, Condition::Pending(_));
            if *condition != Condition::Ready {
                writeln!(lines, "{part}: {guard}: {}", printable(&condition.to_string())).ok();
            }
        }
    }
    let (status, verdict) = match (host.draining().is_cancelled(), pending) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        (false, true) => (StatusCode::SERVICE_UNAVAILABLE, "not ready"),
        (false, false) => (StatusCode::OK, "ok"),
    };
    (status, format!("{verdict}\n{lines}"))
}

async fn metrics(State(host): State<Host>) -> Response {
    match host.metrics().render() {
        Ok(text) => ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

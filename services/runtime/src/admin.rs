//! The admin port: `/healthz`, `/readyz` and `/metrics`.
//!
//! It keeps few connections, so that a flood leaves the process its files. When it is full, an old
//! connection makes room for the new one, so that a flood does not keep the kubelet's probes out.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::IpAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use moorage_model::text::printable;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::host::Host;
use crate::readiness::Condition;
use crate::server::listener::{Overflow, pause_after};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// How long a connection may take to send its first request, or its next.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Answers on `listener` until the process ends, the drain included.
pub fn serve(host: &Host, listener: TcpListener) {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .with_state(host.clone());
    host.spawn(accept(listener, routes, host.limits.admin_connections));
}

async fn accept(listener: TcpListener, routes: Router, most: usize) {
    let mut open = Vec::<(IpAddr, JoinHandle<()>)>::new();
    let mut overflow = Overflow::new("the admin port is full; closing its oldest connections");
    loop {
        let (socket, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                pause_after(&error).await;
                continue;
            }
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= most {
            let (address, task) = open.remove(oldest_of_the_busiest(&open));
            overflow.closed(address);
            task.abort();
            // Its file is closed before another is opened.
            task.await.ok();
        }
        open.push((from.ip(), tokio::spawn(answer(socket, routes.clone()))));
    }
}

/// The first connection of the address that has the most.
fn oldest_of_the_busiest<T>(open: &[(IpAddr, T)]) -> usize {
    let mut counts = HashMap::<IpAddr, usize>::new();
    for (address, _) in open {
        *counts.entry(*address).or_default() += 1;
    }
    let most = counts.values().max();
    open.iter().position(|(address, _)| counts.get(address) == most).unwrap_or_default()
}

async fn answer(socket: TcpStream, routes: Router) {
    let service = hyper::service::service_fn(move |request| routes.clone().oneshot(request));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .serve_connection(TokioIo::new(socket), service);
    if let Err(error) = connection.await {
        tracing::debug!(%error, "a connection to the admin port ended badly");
    }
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

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[test]
    fn a_flood_makes_room_with_its_own_connections() {
        let open = [1, 2, 3, 2].map(|host| (IpAddr::from([127, 0, 0, host]), ()));
        assert_eq!(oldest_of_the_busiest(&open), 1);
        assert_eq!(oldest_of_the_busiest(&open[..3]), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_is_closed_before_a_request_within_one_and_after_one() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        for (sent, answered) in [("", false), ("GET /", false), ("GET / HTTP/1.1\r\n\r\n", true)] {
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            client.write_all(sent.as_bytes()).await.unwrap();
            let (socket, _) = listener.accept().await.unwrap();
            if !sent.is_empty() {
                socket.readable().await.unwrap();
            }
            tokio::time::timeout(IDLE_TIMEOUT * 2, answer(socket, Router::new())).await.unwrap();
            let mut received = String::new();
            client.read_to_string(&mut received).await.unwrap();
            assert_eq!(received.starts_with("HTTP/1.1 404"), answered, "{sent}");
        }
    }
}

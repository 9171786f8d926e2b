//! Plain HTTP on a service's gRPC port.

use axum::Router;
use axum::middleware::map_response;
use axum::response::IntoResponse;
use axum::routing::MethodRouter;
use http::StatusCode;
use tokio::time::Instant;
use tonic::body::Body;
use tower::ServiceExt;
use tracing::Instrument;

use super::gate::Gate;
use crate::call::{Request, Response};
use crate::host::Part;
use crate::telemetry;

/// The route that gave a response. Metrics use it for the path, which is the caller's to choose.
#[derive(Clone, Copy)]
struct Matched(&'static str);

pub(super) struct Web {
    part: Part,
    router: Router,
    pub paths: Vec<&'static str>,
}

impl Web {
    pub fn new(part: &Part) -> Self {
        let router = Router::new().fallback(async || (StatusCode::NOT_FOUND, "no such path\n"));
        Self { part: part.clone(), router, paths: Vec::new() }
    }

    pub fn route(mut self, path: &'static str, handler: MethodRouter) -> Self {
        self.paths.push(path);
        let mark = move |mut response: axum::response::Response| async move {
            response.extensions_mut().insert(Matched(path));
            response
        };
        Self { router: self.router.route(path, handler.layer(map_response(mark))), ..self }
    }

    pub async fn answer(&self, request: Request) -> Response {
        let span = tracing::debug_span!(
            "request",
            otel.kind = "server",
            part = self.part.name(),
            http.route = tracing::field::Empty,
            http.response.status_code = tracing::field::Empty,
        );
        telemetry::adopt(&span, request.headers());

        let (_under_way, began) = (self.part.calls.token(), Instant::now());
        let Ok(response) = match Gate::new(&self.part, None).check() {
            Ok(()) => self.router.clone().oneshot(request).instrument(span.clone()).await,
            Err(closed) => {
                let reason = format!("{}\n", closed.message());
                Ok((StatusCode::SERVICE_UNAVAILABLE, reason).into_response())
            }
        };
        let route = response.extensions().get().map_or("none", |Matched(path)| path);
        span.record("http.route", route);
        span.record("http.response.status_code", response.status().as_u16());
        self.count(route, response.status(), began);
        response.map(Body::new)
    }

    fn count(&self, route: &'static str, status: StatusCode, began: Instant) {
        let metrics = self.part.host().metrics();
        let labels @ [part, route] = [("part", self.part.name()), ("route", route)];
        metrics.request_seconds.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
        let labels = [part, route, ("code", status.as_str())];
        metrics.requests.get_or_create(&labels.map(|(name, value)| (name, value.to_owned()))).inc();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::routing::get;
    use futures::FutureExt;
    use tokio::sync::Notify;

    use super::*;
    use crate::host::Host;

    fn request(path: &str) -> Request {
        http::Request::get(path).body(Body::empty()).unwrap()
    }

    #[tokio::test]
    async fn requests_are_counted_by_route_and_never_by_path() {
        let host = Host::default();
        let web = Web::new(&host.part("port")).route("/berths/{name}", get(async || "free"));
        assert_eq!(web.answer(request("/berths/7")).await.status(), 200);
        assert_eq!(web.answer(request("/elsewhere")).await.status(), 404);
        let metrics = host.metrics().render().unwrap();
        for labels in [r#"route="/berths/{name}",code="200""#, r#"route="none",code="404""#] {
            let line = format!(r#"moorage_http_requests_total{{part="port",{labels}}} 1"#);
            assert!(metrics.contains(&line), "{metrics}");
        }
    }

    #[tokio::test]
    async fn a_drain_waits_for_a_request_under_way_and_refuses_new_ones() {
        let (part, finish) = (Host::default().part("port"), Arc::new(Notify::new()));
        let finished = finish.clone();
        let web = Web::new(&part).route("/", get(async move || finished.notified().await));
        let mut slow = Box::pin(web.answer(request("/")));
        assert!((&mut slow).now_or_never().is_none());

        part.host().draining().cancel();
        assert_eq!(web.answer(request("/")).await.status(), 503);
        assert!(part.idle().now_or_never().is_none());
        finish.notify_one();
        assert_eq!(slow.await.status(), 200);
        assert!(part.idle().now_or_never().is_some());
    }
}

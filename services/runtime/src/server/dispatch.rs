//! What happens around every call: the gate, the deadline, the span and the metrics.

use std::collections::HashMap;
use std::convert::Infallible;

use http::header::USER_AGENT;
use http_body_util::Full;
use moorage_model::text::clip;
use moorage_proto::catalog::{self, Method};
use tokio::time::Instant;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;
use tracing::Instrument;

use super::gate::Gate;
use super::web::Web;
use crate::access::context::AuthContext;
use crate::call::{self, Request, Response};
use crate::host::Part;
use crate::telemetry;

pub(crate) type Handler = BoxCloneSyncService<Request, Response, Infallible>;

/// Who made a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The user's name, as Kubernetes would give it.
    pub user: String,
    /// The program, in its own words.
    pub client: String,
}

impl Caller {
    /// The caller of `request`.
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        let agent = request.metadata().get(USER_AGENT.as_str());
        let client = agent.and_then(|agent| agent.to_str().ok()).unwrap_or_default();
        let user = AuthContext::of(request.extensions()).user().to_owned();
        Self { user, client: clip(client, 64).into_owned() }
    }
}

pub(super) struct Route {
    pub gate: Gate,
    pub handler: Handler,
}

pub(super) struct Dispatcher {
    part: Part,
    routes: HashMap<String, Route>,
    /// Health and reflection, which answer in any state.
    standard: Handler,
    web: Web,
}

impl Dispatcher {
    pub fn new(part: &Part, routes: HashMap<String, Route>, standard: Handler, web: Web) -> Self {
        Self { part: part.clone(), routes, standard, web }
    }

    pub async fn dispatch(&self, request: Request) -> Response {
        let method = catalog::method(request.uri().path());
        let Some((method, route)) = method.and_then(|m| Some((m, self.routes.get(&m.service)?)))
        else {
            // Boxed, so that they add nothing to the size of every call's future.
            if call::is_grpc(request.headers()) {
                return Box::pin(self.answer_standard(request)).await;
            }
            return Box::pin(self.web.answer(request)).await;
        };
        let span = tracing::debug_span!(
            "call",
            otel.name = request.uri().path().trim_start_matches('/'),
            otel.kind = "server",
            part = self.part.name(),
            rpc.system = "grpc",
            rpc.grpc.status_code = tracing::field::Empty,
        );
        telemetry::adopt(&span, request.headers());

        let (_under_way, began) = (self.part.calls.token(), Instant::now());
        let answer = answer(method, route, request).instrument(span.clone()).await;
        let response = answer.unwrap_or_else(Status::into_http);
        // A call that fails before its first message has the status in its headers.
        let status = response.headers().get("grpc-status");
        let code = status.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        span.record("rpc.grpc.status_code", code as i32);
        self.count(method, code, began);
        response
    }

    async fn answer_standard(&self, request: Request) -> Response {
        let Ok(response) = self.standard.clone().oneshot(request).await;
        if response.headers().contains_key("grpc-status") {
            return response;
        }
        // An open health watch would otherwise hold its connection, and so the drain.
        let part = self.part.clone();
        let drained = async move {
            part.host().draining().cancelled().await;
            Gate::new(&part, None).closed().await
        };
        response.map(|body| call::end_with(body, drained, |status| status))
    }

    fn count(&self, method: &'static Method, code: Code, began: Instant) {
        let metrics = self.part.host().metrics();
        let labels @ [part, service, name] =
            [("part", self.part.name()), ("service", &*method.service), ("method", &*method.name)];
        metrics.call_seconds.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
        metrics.calls.get_or_create(&[part, service, name, ("code", code_name(code))]).inc();
    }
}

async fn answer(method: &Method, route: &Route, request: Request) -> Result<Response, Status> {
    route.gate.check()?;
    let allowed = call::time_allowed(request.headers());
    let handling = async {
        // tonic would call a message that is too large OUT_OF_RANGE.
        let (head, mut body) = request.into_parts();
        if !method.streams_in {
            body = Body::new(Full::new(call::hold(body).await?));
        }
        let Ok(response) = route.handler.clone().oneshot(Request::from_parts(head, body)).await;
        Ok::<_, Status>(response)
    };
    let response = match allowed {
        Some(allowed) => tokio::time::timeout(allowed, handling)
            .await
            .map_err(|_| Status::deadline_exceeded("the call's deadline passed"))??,
        None => handling.await?,
    };
    if !method.streams_out || response.headers().contains_key("grpc-status") {
        return Ok(response);
    }
    Ok(response.map(|body| call::end_with(body, route.gate.clone().closed(), |status| status)))
}

fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::Unknown => "UNKNOWN",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::AlreadyExists => "ALREADY_EXISTS",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::Aborted => "ABORTED",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::DataLoss => "DATA_LOSS",
        Code::Unauthenticated => "UNAUTHENTICATED",
    }
}

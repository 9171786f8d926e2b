//! The kube-scheduler extender: PlacementService in the scheduler's HTTP wire format.
//!
//! It keeps no state, so any replica of the gateway answers. Only bind needs the Kubernetes API.
//!
//! Every failure has the body `{"Error": "..."}`. kube-scheduler reads it only with the status 200,
//! and only from filter and bind, so those two give 200 unless the request itself is at fault.

mod binding;
mod candidates;
mod failure;
mod placement;
mod preemption;
mod wire;

use std::collections::HashSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Buf;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use moorage_model::text::{clip, printable};
use moorage_proto::volumecache::v1::{FilterRequest, ScoreRequest};
use moorage_runtime::access::AuthContext;
use moorage_runtime::metrics::Labels;
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Host, Part, Peer};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;

use self::binding::Binding;
use self::candidates::Candidates;
use self::failure::Failure;
use self::placement::PlacementClient;
use self::preemption::Preemption;

/// Room for 5,000 whole nodes of 50 KB, which is a node with a long list of images.
const LARGEST_REQUEST: usize = 256 << 20;
/// Parsing more than this, as of thousands of whole nodes, would hold up the gateway's other calls.
const LONG_REQUEST: usize = 1 << 20;
/// A bind has only four names.
const LARGEST_BIND: usize = 1 << 20;
/// The query with which filter reports a pod that waits for a claim as an error.
const RETRY_WAITING: &str = "retryWaiting";

#[derive(Clone, Copy)]
enum Verb {
    Filter,
    Prioritize,
    Preempt,
    Bind,
}

const ROUTES: [(&str, Verb); 4] = [
    ("/extender/filter", Verb::Filter),
    ("/extender/prioritize", Verb::Prioritize),
    ("/extender/preempt", Verb::Preempt),
    ("/extender/bind", Verb::Bind),
];

struct Extender {
    placement: PlacementClient,
    cluster: Option<Cluster>,
    host: Host,
    failures: Family<Labels<1>, Counter>,
}

/// Adds the extender's routes to `api`.
pub fn mount(api: Api, part: &Part, cache: Peer, cluster: Option<Cluster>) -> Api {
    let (host, failures) = (part.host().clone(), Family::default());
    let help = "Extender requests that were answered with an error";
    host.metrics().register("extender_failures", help, &failures);
    let extender =
        Arc::new(Extender { placement: PlacementClient::new(cache), cluster, host, failures });
    ROUTES.into_iter().fold(api, |api, (path, verb)| {
        let extender = extender.clone();
        let handler = async move |request: Request| {
            let answer = extender.answer(verb, request).await;
            answer.unwrap_or_else(|failure| extender.report(path, verb, &failure))
        };
        api.http(path, post(handler))
    })
}

impl Extender {
    async fn answer(&self, verb: Verb, request: Request) -> Result<Response, Failure> {
        let placement = self.placement.speaking_for(AuthContext::of(request.extensions()));
        match verb {
            Verb::Filter => self.filter(&placement, request).await,
            Verb::Prioritize => self.prioritize(&placement, request).await,
            Verb::Preempt => self.preempt(&placement, request).await,
            Verb::Bind => self.bind(&placement, request).await,
        }
    }

    async fn filter(
        &self,
        placement: &PlacementClient,
        request: Request,
    ) -> Result<Response, Failure> {
        let retry_waiting = match request.uri().query() {
            None | Some("") => false,
            Some(RETRY_WAITING) => true,
            Some(_) => {
                return Err(Failure::Malformed(format!("the only query is {RETRY_WAITING}")));
            }
        };
        let candidates = read::<wire::Args, Candidates>(request, LARGEST_REQUEST).await?;
        let query = FilterRequest {
            pods: vec![candidates.pod.clone()],
            nodes: candidates.names.clone(),
            // The scheduler's watch of nodes may be ahead of volume-cache's.
            allow_unknown_nodes: true,
            ..Default::default()
        };
        let fit = placement.filter(query).await?;
        match candidates::awaited(&fit) {
            // The scheduler retries an error within seconds, and a refusal only after minutes.
            Some(claim) if retry_waiting => Err(Failure::NotYet(claim.to_owned())),
            _ => json(&candidates.filtered(fit)),
        }
    }

    async fn prioritize(
        &self,
        placement: &PlacementClient,
        request: Request,
    ) -> Result<Response, Failure> {
        let candidates = read::<wire::Args, Candidates>(request, LARGEST_REQUEST).await?;
        let query = ScoreRequest {
            pods: vec![candidates.pod.clone()],
            nodes: candidates.names.clone(),
            allow_unknown_nodes: true,
            ..Default::default()
        };
        let scores = placement.score(query).await?;
        json(&candidates.prioritized(&scores))
    }

    async fn preempt(
        &self,
        placement: &PlacementClient,
        request: Request,
    ) -> Result<Response, Failure> {
        let preemption = read::<wire::PreemptionArgs, Preemption>(request, LARGEST_REQUEST).await?;
        let mut feasible = HashSet::new();
        for query in preemption.queries() {
            feasible.extend(placement.filter(query).await?.feasible_nodes);
        }
        Ok(Json(preemption.narrowed_to(&feasible)).into_response())
    }

    async fn bind(
        &self,
        placement: &PlacementClient,
        request: Request,
    ) -> Result<Response, Failure> {
        let caller = AuthContext::of(request.extensions());
        let binding = read::<wire::BindingArgs, Binding>(request, LARGEST_BIND).await?;
        caller.require(binding.permission()).await?;
        let cluster = self.cluster.as_ref().ok_or(Failure::NoCluster)?;
        binding.carry_out(placement, cluster, &self.host).await?;
        Ok(Json(wire::Outcome::default()).into_response())
    }

    fn report(&self, route: &'static str, verb: Verb, failure: &Failure) -> Response {
        // A parser's complaint may quote any length of the request.
        let error = clip(&failure.to_string(), 2000).into_owned();
        if !matches!(failure, Failure::NotYet(_)) {
            self.failures.get_or_create(&[("route", route)]).inc();
            tracing::warn!(route, error = %printable(&error), "an extender request failed");
        }
        let status = match (verb, failure.status()) {
            (Verb::Filter | Verb::Bind, status) if status.is_server_error() => StatusCode::OK,
            (_, status) => status,
        };
        (status, Json(wire::Outcome { error })).into_response()
    }
}

/// An answer with an entry for each node. axum's `Json` writes those several times more slowly.
fn json(answer: &impl Serialize) -> Result<Response, Failure> {
    let body = serde_json::to_vec(answer).map_err(|error| Status::internal(error.to_string()))?;
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

/// Reads a body of at most `limit` bytes as the message `W`, and checks it.
async fn read<W, T>(request: Request, limit: usize) -> Result<T, Failure>
where
    W: DeserializeOwned,
    T: TryFrom<W, Error = Failure> + Send + 'static,
{
    if request.body().size_hint().lower() > limit as u64 {
        return Err(Failure::TooLarge(limit));
    }
    let (head, body) = request.into_parts();
    let body = match Limited::new(body, limit).collect().await {
        Ok(body) => body,
        Err(error) if error.is::<LengthLimitError>() => return Err(Failure::TooLarge(limit)),
        Err(error) => return Err(Failure::Malformed(error.to_string())),
    };
    let mut body = body.aggregate();
    let is_long = body.remaining() > LONG_REQUEST;
    let parse = move || {
        // The head holds the body's part of the memory budget, even if the caller hangs up.
        let _head = head;
        let message = serde_json::from_slice::<W>(&body.copy_to_bytes(body.remaining()));
        message.map_err(|error| Failure::Malformed(error.to_string()))?.try_into()
    };
    if !is_long {
        return parse();
    }
    tokio::task::spawn_blocking(parse).await.map_err(|it| Failure::Malformed(it.to_string()))?
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, Bytes};

    use super::*;

    #[tokio::test]
    async fn a_body_of_unannounced_length_is_cut_off_at_the_limit() {
        let chunk = Ok::<_, std::convert::Infallible>(Bytes::from_static(&[b' '; 4096]));
        let endless = Request::new(Body::from_stream(futures::stream::repeat(chunk)));
        let failure = read::<wire::BindingArgs, Binding>(endless, LARGEST_BIND).await.err();
        assert_eq!(failure.unwrap().to_string(), "the request is larger than 1 MiB");
    }
}

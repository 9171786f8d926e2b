//! `PlacementService`: filter, score, reserve and bind.

mod failures;
mod pods;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use moorage_model::Name;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::placement_service_server::PlacementService;
use moorage_runtime::paging::Page;
use moorage_runtime::status::{ErrorReason, aged, failure, invalid};
use moorage_volume_cache_core::messages::placement::{
    gang_reply, pod_fit, pod_scores, unavailable_nodes,
};
use moorage_volume_cache_core::placement::{
    Candidate, Placement, Rules, SchedulingState, Terms, Victims,
};
use tonic::{Code, Request, Response, Status};

use self::pods::Reading;
use self::requests::{MOST_PAIRS, MOST_PODS, at_most, span};
use super::fields::{NODE, POD};
use crate::controller::reservations::{BindError, DEFAULT_TTL, ReservationManager};

const DEFAULT_BIND_TIMEOUT: Duration = Duration::from_secs(600);

type Reply<T> = Result<Response<T>, Status>;

pub struct Placements {
    manager: Arc<ReservationManager>,
    rules: Rules,
}

impl Placements {
    pub fn new(manager: Arc<ReservationManager>, rules: Rules) -> Self {
        Self { manager, rules }
    }

    fn rules(&self, asked: i32) -> Result<Rules, Status> {
        Ok(requests::rules(asked)?.unwrap_or(self.rules))
    }

    fn require_nodes<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<(), Status> {
        let cache = self.manager.live.read();
        let Some(unknown) = names.into_iter().find(|name| cache.graph.node(name).is_none()) else {
            return Ok(());
        };
        let message = format!("there is no node {:?}", NODE.required(unknown)?);
        Err(aged(
            failure(Code::NotFound, ErrorReason::NodeNotFound, message),
            &self.manager.live.readiness,
        ))
    }

    /// Checks the pods and nodes of a Filter or a Score, and returns the pods.
    async fn admit(
        &self,
        pods: &[api::PodSource],
        nodes: &[String],
        allow_unknown_nodes: bool,
    ) -> Result<Vec<Candidate>, Status> {
        at_most("pods", pods.len(), MOST_PODS)?;
        let tried =
            if nodes.is_empty() { self.manager.live.read().nodes().total() } else { nodes.len() };
        at_most("pairs of pod and node", pods.len() * tried, MOST_PAIRS)?;
        self.resolve(pods, nodes, allow_unknown_nodes, Reading::Volumes).await
    }

    async fn resolve(
        &self,
        pods: &[api::PodSource],
        nodes: &[String],
        allow_unknown_nodes: bool,
        reading: Reading,
    ) -> Result<Vec<Candidate>, Status> {
        if pods.is_empty() {
            return Err(invalid("pods", "is empty"));
        }
        at_most("pods", pods.len(), MOST_PODS)?;
        if !allow_unknown_nodes {
            self.require_nodes(nodes)?;
        }
        let sources =
            pods.iter().enumerate().map(|(index, pod)| (format!("pods[{index}]"), Some(pod)));
        pods::resolve_all(&self.manager, sources.collect(), reading).await
    }

    /// Answers for each pod under a lock of its own, so that a large call does not hold up the watch.
    async fn for_each<T>(
        &self,
        pods: &[Candidate],
        rules: Rules,
        answer: impl for<'a> Fn(SchedulingState<'a>, &'a Candidate) -> T,
    ) -> Vec<T> {
        let mut answers = Vec::with_capacity(pods.len());
        for pod in pods {
            if !answers.is_empty() {
                tokio::task::yield_now().await;
            }
            answers.push(self.manager.view(rules, |state| answer(state, pod)));
        }
        answers
    }
}

#[tonic::async_trait]
impl PlacementService for Placements {
    async fn get_pod_claims(
        &self,
        request: Request<api::GetPodClaimsRequest>,
    ) -> Reply<api::GetPodClaimsResponse> {
        let pod = pods::resolve(
            &self.manager,
            "pod".into(),
            request.get_ref().pod.as_ref(),
            Reading::Volumes,
        )
        .await?;
        let claims = self
            .manager
            .view(self.rules, |state| state.claims(&pod).into_iter().map(Into::into).collect());
        Ok(Response::new(api::GetPodClaimsResponse {
            claims,
            stale: self.manager.live.readiness.staleness(),
        }))
    }

    async fn filter(&self, request: Request<api::FilterRequest>) -> Reply<api::FilterResponse> {
        let request = request.get_ref();
        let rules = self.rules(request.rules)?;
        requests::check_victims(&request.victims)?;
        let pods = self.admit(&request.pods, &request.nodes, request.allow_unknown_nodes).await?;
        if !request.allow_unknown_nodes {
            self.require_nodes(
                request.victims.iter().map(|list| &list.node).filter(|node| !node.is_empty()),
            )?;
        }
        let mut victims = Victims::default();
        self.manager.view(rules, |state| {
            for api::Victims { pods, node } in &request.victims {
                victims.set(state, Some(node.as_str()).filter(|node| !node.is_empty()), pods);
            }
        });

        let nodes = Some(&*request.nodes).filter(|nodes| !nodes.is_empty());
        let fits = self.for_each(&pods, rules, |state, pod| {
            pod_fit(pod, &state.filter(pod, nodes, &victims), request.omit_refused_nodes)
        });
        Ok(Response::new(api::FilterResponse {
            fits: fits.await,
            unavailable_nodes: match request.list_unavailable_nodes {
                true => unavailable_nodes(&self.manager.live.read().graph, nodes),
                false => Vec::new(),
            },
            rules: api::PlacementRules::from(rules).into(),
            stale: self.manager.live.readiness.staleness(),
        }))
    }

    async fn score(&self, request: Request<api::ScoreRequest>) -> Reply<api::ScoreResponse> {
        let request = request.get_ref();
        let rules = self.rules(request.rules)?;
        let pods = self.admit(&request.pods, &request.nodes, request.allow_unknown_nodes).await?;
        let nodes = Some(&*request.nodes).filter(|nodes| !nodes.is_empty());
        let scores =
            self.for_each(&pods, rules, |state, pod| pod_scores(pod, &state.score(pod, nodes)));
        Ok(Response::new(api::ScoreResponse {
            scores: scores.await,
            rules: api::PlacementRules::from(rules).into(),
            stale: self.manager.live.readiness.staleness(),
        }))
    }

    async fn reserve(&self, request: Request<api::ReserveRequest>) -> Reply<api::ReserveResponse> {
        let api::ReserveRequest { placements, rules, ttl, dry_run } = request.get_ref();
        let terms = Terms {
            rules: self.rules(*rules)?,
            ttl: span("ttl", *ttl, DEFAULT_TTL)?,
            dry_run: *dry_run,
        };
        if placements.is_empty() {
            return Err(invalid("placements", "is empty"));
        }
        at_most("placements", placements.len(), MOST_PODS)?;
        self.require_nodes(placements.iter().map(|placement| &placement.node))?;
        let sources = placements.iter().enumerate();
        let sources =
            sources.map(|(index, it)| (format!("placements[{index}].pod"), it.pod.as_ref()));
        let pods = pods::resolve_all(&self.manager, sources.collect(), Reading::Volumes).await?;
        let placements: Vec<_> = pods
            .into_iter()
            .zip(placements)
            .map(|(pod, it)| Placement { pod, node: Name::new(&it.node) })
            .collect();
        let reservations =
            self.manager.reserve(&placements, terms)?.iter().map(Into::into).collect();
        Ok(Response::new(api::ReserveResponse { reservations }))
    }

    async fn reserve_gang(
        &self,
        request: Request<api::ReserveGangRequest>,
    ) -> Reply<api::ReserveGangResponse> {
        let api::ReserveGangRequest { pods, nodes, rules, ttl, dry_run, allow_unknown_nodes } =
            request.into_inner();
        let terms =
            Terms { rules: self.rules(rules)?, ttl: span("ttl", ttl, DEFAULT_TTL)?, dry_run };
        let pods = self.resolve(&pods, &nodes, allow_unknown_nodes, Reading::Constraints).await?;
        let manager = self.manager.clone();
        let search = tokio::task::spawn_blocking(move || {
            let nodes = Some(&*nodes).filter(|nodes| !nodes.is_empty());
            manager.reserve_gang(&pods, nodes, terms).map(|gang| gang_reply(gang, pods.len()))
        });
        Ok(Response::new(search.await.map_err(|error| Status::internal(error.to_string()))??))
    }

    async fn renew(&self, request: Request<api::RenewRequest>) -> Reply<api::RenewResponse> {
        let api::RenewRequest { tokens, ttl } = request.get_ref();
        if tokens.is_empty() {
            return Err(invalid("tokens", "is empty"));
        }
        at_most("tokens", tokens.len(), MOST_PODS)?;
        let renewed = self.manager.renew(tokens, span("ttl", *ttl, DEFAULT_TTL)?)?;
        Ok(Response::new(api::RenewResponse {
            reservations: renewed.iter().map(Into::into).collect(),
        }))
    }

    async fn release(&self, request: Request<api::ReleaseRequest>) -> Reply<api::ReleaseResponse> {
        let api::ReleaseRequest { tokens, pods } = request.get_ref();
        if tokens.is_empty() && pods.is_empty() {
            return Err(invalid("tokens", "is empty, and so is pods"));
        }
        at_most("tokens and pods", tokens.len() + pods.len(), MOST_PODS)?;
        Ok(Response::new(api::ReleaseResponse {
            released: self.manager.release(tokens, pods) as i32,
        }))
    }

    async fn list_reservations(
        &self,
        request: Request<api::ListReservationsRequest>,
    ) -> Reply<api::ListReservationsResponse> {
        let api::ListReservationsRequest { node, pod, page_size, page_token } = request.get_ref();
        let (node, pod) = (NODE.optional(node)?, POD.optional(pod)?);
        let page = Page::parse(*page_size, page_token)?;
        let (reservations, next_page_token) = self.manager.store(|store| {
            let matching = store.all().filter(|it| {
                node.is_none_or(|node| *it.node == *node)
                    && pod.is_none_or(|pod| *it.pod.key == *pod || *it.pod.pod.uid == *pod)
            });
            // Two pods of one name can both be reserved, as one replaces the other.
            let keyed = matching.map(|it| (format!("{} {}", it.pod.key, it.token), it));
            let sorted: BTreeMap<_, _> = keyed.collect();
            page.fill(
                sorted
                    .range::<str, _>(page.range())
                    .map(|(key, it)| (key, api::Reservation::from(*it))),
            )
        });
        let stale = self.manager.live.readiness.staleness();
        Ok(Response::new(api::ListReservationsResponse { reservations, next_page_token, stale }))
    }

    async fn bind(&self, request: Request<api::BindRequest>) -> Reply<api::BindResponse> {
        let api::BindRequest { pod, node, token, rules, timeout } = request.get_ref();
        let (rules, timeout) =
            (self.rules(*rules)?, span("timeout", *timeout, DEFAULT_BIND_TIMEOUT)?);
        self.require_nodes([node])?;
        let pod =
            pods::resolve(&self.manager, "pod".into(), pod.as_ref(), Reading::Volumes).await?;
        let placement = Placement { pod, node: Name::new(node) };
        let token = Some(token.as_str()).filter(|token| !token.is_empty());
        let outcome = self.manager.bind(placement, token, rules, timeout)?;

        // The next leader takes a bind up from what was written, so the caller need only call again.
        let unavailable = |reason, state: &str| {
            failure(
                Code::Unavailable,
                reason,
                format!("this replica {state} while binding; call again"),
            )
        };
        tokio::select! {
            outcome = outcome => match outcome {
                Ok(reservation) => Ok(Response::new(api::BindResponse { reservation: Some((&reservation).into()) })),
                Err(BindError::Ended) if !self.manager.is_leading() => {
                    Err(unavailable(ErrorReason::NotLeader, "stopped leading"))
                }
                Err(error) => Err(error.into()),
            },
            () = self.manager.host.draining().cancelled() => {
                Err(unavailable(ErrorReason::Draining, "began to shut down"))
            }
        }
    }
}

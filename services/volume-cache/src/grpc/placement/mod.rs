//! `PlacementService`: filter, score, reserve and bind.

mod assumptions;
mod failures;
mod filter;
mod gang;
mod inline;
mod pods;
mod requests;
mod revisions;
mod wakeups;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moorage_model::Name;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::placement_service_server::PlacementService;
use moorage_runtime::feed::Replies;
use moorage_runtime::paging::Page;
use moorage_runtime::status::{ErrorReason, aged, failure, invalid};
use moorage_runtime::time_to_explain;
use moorage_volume_cache_core::messages::placement::{gang_reply, pod_scores};
use moorage_volume_cache_core::placement::{Candidate, Placement, Rules, Terms};
use tonic::{Code, Request, Response, Status};

use self::assumptions::Scope;
use self::filter::Question;
use self::gang::WaitingGang;
use self::pods::Reading;
use self::requests::{MOST_PAIRS, MOST_PODS, at_most, span};
use self::wakeups::Wakeups;
use super::fields::{NODE, POD};
use crate::controller::reservations::{
    BindError, DEFAULT_TTL, ReservationError, ReservationManager,
};

const DEFAULT_BIND_TIMEOUT: Duration = Duration::from_secs(600);

type Reply<T> = Result<Response<T>, Status>;

pub struct Placements {
    manager: Arc<ReservationManager>,
    rules: Rules,
    filters: Wakeups,
    gangs: Wakeups,
}

impl Placements {
    pub fn new(manager: Arc<ReservationManager>, rules: Rules) -> Self {
        // Half a core for verdicts. A gang's search holds the cache for longer, so gangs get a fifth.
        let filters = Wakeups::new(manager.clone(), Duration::from_millis(20), 1);
        let gangs = Wakeups::new(manager.clone(), Duration::from_millis(200), 4);
        Self { manager, rules, filters, gangs }
    }

    fn rules(&self, asked: i32) -> Result<Rules, Status> {
        Ok(requests::rules(asked)?.unwrap_or(self.rules))
    }

    fn live(&self) -> Scope {
        Scope::Live(self.manager.clone())
    }

    fn require_nodes<'a>(
        &self,
        scope: &Scope,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), Status> {
        let unknown = scope.view(self.rules, |state| {
            names.into_iter().find(|name| state.cache.graph.node(name).is_none())
        });
        let Some(unknown) = unknown else { return Ok(()) };
        let message = format!("there is no node {:?}", NODE.required(unknown)?);
        Err(aged(
            failure(Code::NotFound, ErrorReason::NodeNotFound, message),
            &self.manager.live.readiness,
        ))
    }

    /// Refuses a Filter or a Score that is too large.
    fn admit(
        &self,
        pods: usize,
        nodes: &[String],
        assume: Option<&api::Assumptions>,
    ) -> Result<(), Status> {
        at_most("pods", pods, MOST_PODS)?;
        let all =
            || self.manager.live.read().nodes().total() + assume.map_or(0, |it| it.nodes.len());
        let tried = if nodes.is_empty() { all() } else { nodes.len() };
        at_most("pairs of pod and node", pods * tried, MOST_PAIRS)
    }

    /// The pods of a request, and the cluster to judge them in, which has each of `required_nodes`.
    async fn resolve(
        &self,
        sources: &[api::PodSource],
        assume: Option<&api::Assumptions>,
        required_nodes: Option<&[String]>,
        reading: Reading,
    ) -> Result<(Vec<Candidate>, Scope), Status> {
        if sources.is_empty() {
            return Err(invalid("pods", "is empty"));
        }
        at_most("pods", sources.len(), MOST_PODS)?;
        let fields =
            sources.iter().enumerate().map(|(index, pod)| (format!("pods[{index}]"), Some(pod)));
        let mut pods = pods::resolve_all(&self.manager, fields.collect(), reading).await?;
        let scope = Scope::new(&self.manager, assume, sources, &mut pods).await?;
        self.require_nodes(&scope, required_nodes.into_iter().flatten())?;
        Ok((pods, scope))
    }

    async fn question(&self, mut request: api::FilterRequest) -> Result<Question, Status> {
        let (rules, assume) = (self.rules(request.rules)?, request.assume.as_ref());
        requests::check_victims(&request.victims)?;
        self.admit(request.pods.len(), &request.nodes, assume)?;
        revisions::reach(&self.manager.live, &request.min_revisions).await?;
        let required = (!request.allow_unknown_nodes).then_some(&*request.nodes);
        let (pods, scope) = self.resolve(&request.pods, assume, required, Reading::Volumes).await?;
        if !request.allow_unknown_nodes {
            let nodes = request.victims.iter().map(|list| &list.node);
            self.require_nodes(&scope, nodes.filter(|node| !node.is_empty()))?;
        }
        request.pods = Vec::new();
        Ok(Question { manager: self.manager.clone(), scope, request, rules, pods })
    }
}

#[tonic::async_trait]
impl PlacementService for Placements {
    type WatchFilterStream = Replies<api::WatchFilterResponse>;
    type WatchGangStream = Replies<api::WatchGangResponse>;

    async fn get_pod_claims(
        &self,
        request: Request<api::GetPodClaimsRequest>,
    ) -> Reply<api::GetPodClaimsResponse> {
        revisions::reach(&self.manager.live, &request.get_ref().min_revisions).await?;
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
        Ok(Response::new(self.question(request.into_inner()).await?.answer().await))
    }

    async fn watch_filter(
        &self,
        request: Request<api::WatchFilterRequest>,
    ) -> Reply<Self::WatchFilterStream> {
        let filter = request.into_inner().filter.ok_or_else(|| invalid("filter", "is not set"))?;
        if filter.assume.is_some() {
            return Err(invalid("filter.assume", "is only for Filter"));
        }
        Ok(Response::new(self.filters.follow(self.question(filter).await?)))
    }

    async fn score(&self, request: Request<api::ScoreRequest>) -> Reply<api::ScoreResponse> {
        let request = request.get_ref();
        let (rules, assume) = (self.rules(request.rules)?, request.assume.as_ref());
        self.admit(request.pods.len(), &request.nodes, assume)?;
        revisions::reach(&self.manager.live, &request.min_revisions).await?;
        let required = (!request.allow_unknown_nodes).then_some(&*request.nodes);
        let (pods, scope) = self.resolve(&request.pods, assume, required, Reading::Volumes).await?;
        let nodes = Some(&*request.nodes).filter(|nodes| !nodes.is_empty());
        let scores =
            scope.for_each(&pods, rules, |state, pod| pod_scores(pod, &state.score(pod, nodes)));
        Ok(Response::new(api::ScoreResponse {
            scores: scores.await,
            rules: api::PlacementRules::from(rules).into(),
            stale: self.manager.live.readiness.staleness(),
        }))
    }

    async fn reserve(&self, request: Request<api::ReserveRequest>) -> Reply<api::ReserveResponse> {
        let api::ReserveRequest { placements, rules, ttl, dry_run, min_revisions } =
            request.get_ref();
        let terms = Terms {
            rules: self.rules(*rules)?,
            ttl: span("ttl", *ttl, DEFAULT_TTL)?,
            dry_run: *dry_run,
        };
        if placements.is_empty() {
            return Err(invalid("placements", "is empty"));
        }
        at_most("placements", placements.len(), MOST_PODS)?;
        revisions::reach(&self.manager.live, min_revisions).await?;
        self.require_nodes(&self.live(), placements.iter().map(|placement| &placement.node))?;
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
        let request = request.into_inner();
        let (ttl, assume) = (span("ttl", request.ttl, DEFAULT_TTL)?, request.assume.as_ref());
        let terms = Terms { rules: self.rules(request.rules)?, ttl, dry_run: request.dry_run };
        if assume.is_some() && !terms.dry_run {
            return Err(invalid("assume", "needs dry_run: what does not exist cannot be held"));
        }
        revisions::reach(&self.manager.live, &request.min_revisions).await?;
        let required = (!request.allow_unknown_nodes).then_some(&*request.nodes);
        let (pods, scope) =
            self.resolve(&request.pods, assume, required, Reading::Constraints).await?;
        self.manager.require_current()?;
        let search = tokio::task::spawn_blocking(move || {
            let nodes = Some(&*request.nodes).filter(|nodes| !nodes.is_empty());
            let gang = match scope {
                Scope::Live(manager) => manager.reserve_gang(&pods, nodes, terms)?,
                Scope::Assumed(mut it) => {
                    it.store.reserve_gang(&it.cache, &pods, nodes, terms, Instant::now())?
                }
            };
            Ok::<_, ReservationError>(gang_reply(gang, pods.len()))
        });
        Ok(Response::new(search.await.map_err(|error| Status::internal(error.to_string()))??))
    }

    async fn watch_gang(
        &self,
        request: Request<api::WatchGangRequest>,
    ) -> Reply<Self::WatchGangStream> {
        let api::WatchGangRequest { pods, nodes, rules, allow_unknown_nodes, min_revisions } =
            request.into_inner();
        let rules = self.rules(rules)?;
        revisions::reach(&self.manager.live, &min_revisions).await?;
        let required = (!allow_unknown_nodes).then_some(&*nodes);
        let (pods, _) = self.resolve(&pods, None, required, Reading::Constraints).await?;
        let gang = WaitingGang { manager: self.manager.clone(), pods, nodes, rules };
        Ok(Response::new(self.gangs.follow(Arc::new(gang))))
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
            released: self.manager.release(tokens, pods)? as i32,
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
        let api::BindRequest { pod, node, token, rules, timeout, min_revisions, require_pod } =
            request.get_ref();
        let deadline = tokio::time::sleep(
            time_to_explain(request.metadata().as_ref()).unwrap_or(Duration::MAX),
        );
        let (rules, timeout) =
            (self.rules(*rules)?, span("timeout", *timeout, DEFAULT_BIND_TIMEOUT)?);
        revisions::reach(&self.manager.live, min_revisions).await?;
        self.require_nodes(&self.live(), [node])?;
        let pod =
            pods::resolve(&self.manager, "pod".into(), pod.as_ref(), Reading::Volumes).await?;
        if *require_pod {
            pods::require_stored(&self.manager, &pod).await?;
        }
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
            () = deadline => {
                let message = "the call's deadline has come, and the bind goes on; call again to join it";
                Err(failure(Code::DeadlineExceeded, ErrorReason::BindUnderWay, message))
            }
            () = self.manager.host.draining().cancelled() => {
                Err(unavailable(ErrorReason::Draining, "began to shut down"))
            }
        }
    }
}

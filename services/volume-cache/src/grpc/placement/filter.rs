//! A Filter's question, answered once or whenever the answer changes.
//!
//! A stream keeps no list of causes to wait for. It asks again after every change and speaks if the
//! answer differs, so a wake-up has the same source as the verdict and none can be lost.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moorage_proto::volumecache::v1 as api;
use moorage_runtime::feed::Replies;
use moorage_volume_cache_core::messages::placement::{unavailable_nodes, verdict};
use moorage_volume_cache_core::placement::{Candidate, Rules, Victims};
use prost::Message;
use tokio::sync::Mutex;

use super::assumptions::Scope;
use crate::controller::reservations::ReservationManager;

/// The least time between one stream's answers.
const PAUSE: Duration = Duration::from_millis(20);
/// Streams rest after this much work together, for as long as it took.
const WORK_AT_ONCE: Duration = Duration::from_millis(5);

/// Lets streams ask again in turn, so that all of them take at most half a core.
#[derive(Clone, Default)]
pub struct Turns(Arc<Mutex<Duration>>);

impl Turns {
    async fn take<T>(&self, work: impl Future<Output = T>) -> T {
        let mut worked = self.0.lock().await;
        if *worked > WORK_AT_ONCE {
            tokio::time::sleep(std::mem::take(&mut worked)).await;
        }
        let began = Instant::now();
        let outcome = work.await;
        *worked += began.elapsed();
        outcome
    }
}

/// A request that has been checked, with its pods.
pub struct Question {
    pub manager: Arc<ReservationManager>,
    pub scope: Scope,
    pub request: api::FilterRequest,
    pub rules: Rules,
    pub pods: Vec<Candidate>,
}

impl Question {
    pub async fn answer(&self) -> api::FilterResponse {
        let Self { manager, scope, request, rules, pods } = self;
        let mut victims = Victims::default();
        scope.view(*rules, |state| {
            for api::Victims { pods, node } in &request.victims {
                victims.set(state, Some(node.as_str()).filter(|node| !node.is_empty()), pods);
            }
        });
        let nodes = Some(&*request.nodes).filter(|nodes| !nodes.is_empty());
        let fits = scope.for_each(pods, *rules, |state, pod| {
            verdict(state, pod, nodes, &victims, request.omit_refused_nodes)
        });
        api::FilterResponse {
            fits: fits.await,
            unavailable_nodes: match request.list_unavailable_nodes {
                true => scope.view(*rules, |state| unavailable_nodes(&state.cache.graph, nodes)),
                false => Vec::new(),
            },
            rules: api::PlacementRules::from(*rules).into(),
            stale: manager.live.readiness.staleness(),
        }
    }

    pub fn follow(self, turns: Turns) -> Replies<api::WatchFilterResponse> {
        Box::pin(async_stream::stream! {
            // These are subscribed to before the first answer is made.
            let (mut objects, mut holds) = (self.manager.live.changes(), self.manager.changes());
            let mut conditions = self.manager.live.readiness.subscribe();
            let (mut answer, mut sent) = (self.answer().await, None);
            loop {
                let digest = Some(digest(&mut answer));
                let reply = api::WatchFilterResponse { filter: Some(answer) };
                if std::mem::replace(&mut sent, digest) == digest {
                    drop(reply);
                } else {
                    yield Ok(reply);
                }
                tokio::time::sleep(PAUSE).await;
                tokio::select! {
                    _ = objects.changed() => {}
                    _ = holds.changed() => {}
                    _ = conditions.changed() => {}
                }
                let again = async {
                    objects.mark_unchanged();
                    holds.mark_unchanged();
                    conditions.mark_unchanged();
                    self.answer().await
                };
                answer = turns.take(again).await;
            }
        })
    }
}

/// Stands for an answer, which can have thousands of names, apart from the age of its staleness.
fn digest(answer: &mut api::FilterResponse) -> u64 {
    let stale = answer.stale.take();
    let content = (answer.encode_to_vec(), stale.is_some());
    answer.stale = stale;
    foldhash::quality::FixedState::default().hash_one(content)
}

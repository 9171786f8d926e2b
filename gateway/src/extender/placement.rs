//! PlacementService, as the extender calls it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_proto::volumecache::v1::placement_service_server::SERVICE_NAME;
use moorage_proto::volumecache::v1::{
    BindRequest, FilterRequest, PodFit, PodScores, PodSource, ReleaseRequest, ScoreRequest,
};
use moorage_runtime::Peer;
use moorage_runtime::access::AuthContext;
use tonic::{Code, Request, Response, Status};

/// How long a query waits for a service that is known to be down.
const SHORT_WAIT: Duration = Duration::from_millis(50);
/// Every node may be refused in words of its own.
const LARGEST_ANSWER: usize = 64 << 20;

pub struct PlacementClient {
    cache: Peer,
    /// The last query found no replica to answer it.
    down: Arc<AtomicBool>,
}

impl PlacementClient {
    pub fn new(cache: Peer) -> Self {
        Self { cache, down: Arc::default() }
    }

    /// The same client, with the permissions of `caller` and none of the gateway's.
    pub fn speaking_for(&self, caller: AuthContext) -> Self {
        Self { cache: self.cache.speaking_for(caller), down: self.down.clone() }
    }

    pub async fn filter(&self, query: FilterRequest) -> Result<PodFit, Status> {
        // PlacementService would read no nodes as every node.
        if query.nodes.is_empty() {
            return Ok(PodFit::default());
        }
        let answer = self.client().filter(self.request(query).await).await;
        self.note(answer)?.fits.pop().ok_or_else(no_answer)
    }

    pub async fn score(&self, query: ScoreRequest) -> Result<PodScores, Status> {
        if query.nodes.is_empty() {
            return Ok(PodScores::default());
        }
        let answer = self.client().score(self.request(query).await).await;
        self.note(answer)?.scores.pop().ok_or_else(no_answer)
    }

    /// Checks, reserves and binds, or joins the bind under way. Returns the reservation's token.
    pub async fn bind(&self, pod: PodSource, node: &str) -> Result<String, Status> {
        let request = BindRequest { pod: Some(pod), node: node.to_owned(), ..Default::default() };
        let reservation = self.client().bind(request).await?.into_inner().reservation;
        Ok(reservation.ok_or_else(no_answer)?.token)
    }

    pub async fn release(&self, token: String) -> Result<(), Status> {
        let request = ReleaseRequest { tokens: vec![token], ..Default::default() };
        self.client().release(request).await.map(drop)
    }

    fn client(&self) -> PlacementServiceClient<Peer> {
        PlacementServiceClient::new(self.cache.clone()).max_decoding_message_size(LARGEST_ANSWER)
    }

    /// kube-scheduler asks about one pod at a time. Waiting out a handover is right once, but
    /// doing so for every pod of an outage would stall the whole cluster's scheduling.
    async fn request<T>(&self, query: T) -> Request<T> {
        let mut request = Request::new(query);
        if self.down.load(Ordering::Relaxed)
            && pin!(self.cache.serving(SERVICE_NAME)).next().await != Some(true)
        {
            request.set_timeout(SHORT_WAIT);
        }
        request
    }

    fn note<T>(&self, answer: Result<Response<T>, Status>) -> Result<T, Status> {
        let code = answer.as_ref().map_or_else(Status::code, |_| Code::Ok);
        let down = matches!(code, Code::Unavailable | Code::DeadlineExceeded);
        self.down.store(down, Ordering::Relaxed);
        answer.map(Response::into_inner)
    }
}

fn no_answer() -> Status {
    Status::internal("volume-cache's answer is empty")
}

#[cfg(test)]
mod tests {
    use moorage_runtime::server::InProcessConnector;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_the_first_question_of_an_outage_waits_for_a_handover() {
        let (connector, _) = InProcessConnector::new();
        let placement = PlacementClient::new(Peer::in_process("volume-cache", connector));
        let mut waits = Vec::new();
        for _ in 0..3 {
            let began = Instant::now();
            let query = FilterRequest { nodes: vec!["n1".into()], ..Default::default() };
            let status = placement.filter(query).await.unwrap_err();
            assert!(status.message().starts_with("volume-cache is unavailable"), "{status}");
            waits.push(began.elapsed() > SHORT_WAIT);
        }
        assert_eq!(waits, [true, false, false]);
    }
}

//! The agents' streams.
//!
//! A session names its node once, in its first message, and nothing later can name another. So who
//! may speak for a node is decided in one place: [`AgentSessions::admit`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use moorage_model::Name;
use moorage_model::text::clip;
use moorage_proto::csiupdater::v1::agent_service_server::AgentService;
use moorage_proto::csiupdater::v1::reading::Outcome;
use moorage_proto::csiupdater::v1::report_request::Kind;
use moorage_proto::csiupdater::v1::{
    self as api, Plugins, Reading, ReportRequest, ReportResponse, report_response,
};
use moorage_runtime::access::AuthContext;
use moorage_runtime::feed::Replies;
use moorage_runtime::status::invalid;
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming};

use crate::controller::state::State;
use crate::core::action::Poll;
use crate::core::names;

/// The largest message that an agent may send.
pub const LARGEST_REPORT: usize = 256 << 10;
const MOST_PLUGINS: usize = 256;
const MOST_TROUBLES: usize = 4;
const LONGEST_ERROR: usize = 512;
const HELLO_DEADLINE: Duration = Duration::from_secs(10);

pub struct AgentSessions(pub Arc<State>);

impl AgentSessions {
    /// The node that the caller speaks for.
    async fn admit(request: &mut Request<Streaming<ReportRequest>>) -> Result<Name, Status> {
        let first = tokio::time::timeout(HELLO_DEADLINE, request.get_mut().message()).await;
        let Some(ReportRequest { kind: Some(Kind::Hello(hello)) }) = first.unwrap_or(Ok(None))?
        else {
            return Err(invalid("hello", "must be the first message, and come at once"));
        };
        let node = names::node(&hello.node).map_err(|problem| invalid("hello.node", problem))?;
        AuthContext::of(request.extensions()).require_node(&node)?;
        Ok(Name::new(&node))
    }
}

#[tonic::async_trait]
impl AgentService for AgentSessions {
    type ReportStream = Replies<ReportResponse>;

    async fn report(
        &self,
        mut request: Request<Streaming<ReportRequest>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let node = Self::admit(&mut request).await?;
        let mut reports = request.into_inner();
        let (session, mut polls) = Session::open(&self.0, node);
        Ok(Response::new(Box::pin(async_stream::try_stream! {
            loop {
                let (report, poll) = tokio::select! {
                    report = reports.message() => (Some(report), None),
                    Some(poll) = polls.recv() => (None, Some(poll)),
                };
                if let Some(poll) = poll {
                    yield ReportResponse { kind: Some(report_response::Kind::Poll(poll)) };
                }
                if let Some(report) = report {
                    let Some(report) = report? else { break };
                    session.handle(report)?;
                }
            }
        })))
    }
}

/// One agent's place in the fleet, which it gives up when dropped.
struct Session {
    state: Arc<State>,
    node: Name,
    id: u64,
}

impl Session {
    fn open(state: &Arc<State>, node: Name) -> (Self, mpsc::Receiver<api::Poll>) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let (sender, polls) = mpsc::channel(MOST_PLUGINS);
        state.agents.lock().insert(id, sender);
        tracing::debug!(%node, "an agent connected");
        (Self { state: state.clone(), node, id }, polls)
    }

    fn handle(&self, report: ReportRequest) -> Result<(), Status> {
        match report.kind {
            Some(Kind::Hello(_)) => return Err(invalid("hello", "may be sent only once")),
            Some(Kind::Plugins(plugins)) => self.handle_plugins(plugins)?,
            Some(Kind::Reading(reading)) => self.handle_reading(reading),
            None => {}
        }
        Ok(())
    }

    fn handle_plugins(&self, Plugins { plugins, troubles }: Plugins) -> Result<(), Status> {
        if plugins.len() > MOST_PLUGINS {
            return Err(invalid("plugins", format!("has more than {MOST_PLUGINS} entries")));
        }
        if let Some(odd) = plugins.iter().find(|plugin| !names::is_driver(&plugin.driver)) {
            let problem = format!("is not a CSI driver's name: {:?}", odd.driver);
            return Err(invalid("plugins.driver", problem));
        }
        let plugins = plugins.iter().map(|it| (Name::new(&it.driver), it.registration)).collect();
        let troubles = troubles.iter().take(MOST_TROUBLES);
        let troubles = troubles.map(|trouble| clip(trouble, LONGEST_ERROR).into_owned()).collect();
        self.state.update(|fleet, now| {
            fleet.set_plugins(&self.node, self.id, plugins, troubles, now.instant)
        });
        Ok(())
    }

    fn handle_reading(&self, Reading { id, driver, outcome }: Reading) {
        let answer = match outcome {
            Some(Outcome::MaxVolumes(most)) => Ok(most),
            Some(Outcome::Error(error)) if !error.is_empty() => {
                Err(clip(&error, LONGEST_ERROR).into())
            }
            _ => Err("the agent gave neither a limit nor a reason".into()),
        };
        let poll = Poll { session: self.id, driver: Name::new(&driver), id };
        if let Some(good) =
            self.state.update(|fleet, now| fleet.read(&self.node, &poll, answer, now))
        {
            self.state.counters.count_reading(good);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.state.agents.lock().remove(&self.id);
        self.state.update(|fleet, now| fleet.end_session(&self.node, self.id, now.instant));
        tracing::debug!(node = %self.node, "an agent left");
    }
}

//! Calls to another service, sent to a replica that can answer them.
//!
//! A [`Peer`] keeps a connection to each replica and follows its gRPC health per service. A call
//! goes to the serving replica with the fewest unanswered calls, and to equals in turn, so one that
//! hangs gets few. It is tried again elsewhere when it is known not to have been carried out (it
//! was never sent, or was refused by the gate), or when its method says that repeating is harmless.
//! With no replica serving, a call waits out a handover, then fails with UNAVAILABLE and the service's
//! name.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use http_body_util::Full;
use moorage_proto::catalog::{self, Method};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::Service;
use tower::util::BoxCloneSyncService;

use super::address::{self, Addresses, Resolve};
use super::replica::{self, Connection, Replicas, Security, SendError, Target};
use crate::access::context::AuthContext;
use crate::access::identity::CALLER_HEADER;
use crate::access::namespace;
use crate::call::{self, Request, Response};
use crate::server::api::Api;
use crate::server::listener::InProcessConnector;
use crate::status::{self, ErrorReason, failure};
use crate::telemetry;

/// How long a call waits for a replica that can answer: enough for a handover.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(3);
/// How many times a call's wait starts anew because a replica held it and then failed it.
const FRESH_STARTS: usize = 2;

/// The replicas of one service. Give it to a generated client in place of a tonic channel.
#[derive(Clone)]
pub struct Peer {
    shared: Arc<Shared>,
    /// Whose permissions the calls rest on, if not this process's own.
    caller: Option<AuthContext>,
}

struct Shared {
    part: &'static str,
    replicas: watch::Sender<Replicas>,
    turn: AtomicUsize,
    security: Option<Arc<Security>>,
    /// Keeps the connections up; absent when there is nothing to connect to.
    connections: Option<AbortOnDropHandle<()>>,
}

impl Peer {
    pub(super) fn remote(
        part: &'static str,
        addresses: &Addresses,
        resolve: Resolve,
        security: Option<Arc<Security>>,
    ) -> Self {
        let replicas = watch::Sender::default();
        let connections =
            address::follow(part, addresses.clone(), resolve, security.clone(), replicas.clone());
        Self::new(part, replicas, security, Some(tokio::spawn(connections)))
    }

    /// The `part` that runs in this process, behind `connector`.
    pub fn in_process(part: &'static str, connector: InProcessConnector) -> Self {
        let replicas = watch::Sender::default();
        let connections =
            tokio::spawn(replica::keep(part, Target::InProcess(connector), replicas.clone()));
        Self::new(part, replicas, None, Some(connections))
    }

    /// A `part` without an address: every call fails and names the flag to set.
    pub fn absent(part: &'static str) -> Self {
        Self::new(part, watch::Sender::default(), None, None)
    }

    fn new(
        part: &'static str,
        replicas: watch::Sender<Replicas>,
        security: Option<Arc<Security>>,
        connections: Option<tokio::task::JoinHandle<()>>,
    ) -> Self {
        let connections = connections.map(AbortOnDropHandle::new);
        let shared = Shared { part, replicas, turn: AtomicUsize::new(0), security, connections };
        Self { shared: Arc::new(shared), caller: None }
    }

    /// The same replicas, called in the name of `caller` and with only that user's permissions.
    pub fn speaking_for(&self, caller: AuthContext) -> Self {
        Self { shared: self.shared.clone(), caller: Some(caller) }
    }

    /// Says in `headers` who is calling, whatever they said before.
    fn set_caller(&self, headers: &mut HeaderMap) {
        headers.remove(AUTHORIZATION);
        headers.remove(CALLER_HEADER);
        let token = self.shared.security.as_ref().and_then(|it| it.authorization.as_ref());
        if let Some(token) = token {
            headers.insert(AUTHORIZATION, token.current());
        }
        // Beside our token even an anonymous caller is named, or it would have our permissions.
        if let Some(caller) =
            self.caller.as_ref().filter(|it| token.is_some() || !it.is_anonymous())
        {
            headers.insert(CALLER_HEADER, caller.header());
        }
        if let Some(name) = self.namespace() {
            headers.insert(namespace::HEADER, name.clone());
        }
    }

    /// The one namespace that the caller may read, unless that is all.
    fn namespace(&self) -> Option<&HeaderValue> {
        self.caller.as_ref()?.namespace()
    }

    /// The service's name.
    pub fn part(&self) -> &'static str {
        self.shared.part
    }

    /// Whether any replica serves `service`: now, and again whenever that may have changed.
    pub fn serving(&self, service: &str) -> impl Stream<Item = bool> + use<> {
        let (mut replicas, service) = (self.shared.replicas.subscribe(), service.to_owned());
        async_stream::stream! {
            loop {
                let serving = replicas.borrow_and_update().serving(&service).next().is_some();
                yield serving;
                if replicas.changed().await.is_err() {
                    return;
                }
            }
        }
    }

    async fn forward(self, request: Request) -> Result<Response, Status> {
        let Some(method) = catalog::method(request.uri().path()) else {
            return Err(Status::new(Code::Unimplemented, "no such method"));
        };
        if self.shared.connections.is_none() {
            return Err(self.down(&format!("no address was given; pass --{}", self.part())));
        }
        let (mut head, body) = request.into_parts();
        telemetry::propagate(&mut head.headers);
        self.set_caller(&mut head.headers);
        let began = Instant::now();
        let allowed = call::time_allowed(&head.headers);
        // Giving up a little early tells the caller why, where its own timer would not.
        let latest = allowed.map(|allowed| began + allowed.mul_f32(0.8));

        let tries = async {
            if method.streams_in {
                let connection = self.choose(method, wait_ends(latest)).await?;
                let sent = connection.send(Request::from_parts(head, body)).await;
                return sent.map_err(|error| self.down(&error.cause));
            }
            let message = call::hold(body).await?;
            if let Some(name) = self.namespace() {
                namespace::check_request(head.uri.path(), &message, name)?;
            }
            self.try_replicas(method, head, message, latest).await
        };
        let response = match allowed {
            None => tries.await?,
            Some(allowed) => timeout_at(began + allowed, tries).await.map_err(|_| {
                Status::deadline_exceeded(format!("{} did not answer in time", self.part()))
            })??,
        };
        if response.headers().contains_key("grpc-status") {
            return Ok(response);
        } else if self.namespace().is_some_and(|it| !namespace::is_confined(response.headers(), it))
        {
            return Err(namespace::unconfined());
        }
        let broken = move |status: Status| self.down(status.message());
        Ok(response.map(|body| call::end_with(body, std::future::pending(), broken)))
    }

    async fn try_replicas(
        &self,
        method: &Method,
        head: http::request::Parts,
        message: bytes::Bytes,
        latest: Option<Instant>,
    ) -> Result<Response, Status> {
        let (mut give_up, mut fresh_starts) = (wait_ends(latest), FRESH_STARTS);
        loop {
            let connection = self.choose(method, give_up).await?;
            let sent = Instant::now();
            let request = Request::from_parts(head.clone(), Body::new(Full::new(message.clone())));
            let failure = match connection.send(request).await {
                Ok(response) => match gate_refusal(&response) {
                    Some(refusal) => refusal,
                    None => return Ok(response),
                },
                Err(SendError { cause, unsent }) if unsent || method.repeatable => {
                    self.down(&cause)
                }
                Err(SendError { cause, .. }) => {
                    return Err(self.down(&format!("{cause}; the call may have been carried out")));
                }
            };
            // Time spent at a replica that hung was not spent looking for one that answers.
            if fresh_starts > 0 && sent.elapsed() > REPLICA_TIMEOUT / 3 {
                (give_up, fresh_starts) = (wait_ends(latest), fresh_starts - 1);
            }
            if Instant::now() >= give_up {
                return Err(failure);
            }
            // Health lags the refusal by a moment.
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// The least busy serving replica; at `give_up`, any that has spoken, to say what it lacks.
    async fn choose(&self, method: &Method, give_up: Instant) -> Result<Connection, Status> {
        let mut changes = self.shared.replicas.subscribe();
        loop {
            {
                let replicas = changes.borrow_and_update();
                let mut serving: Vec<_> = replicas.serving(&method.service).collect();
                let turn =
                    self.shared.turn.fetch_add(1, Ordering::Relaxed).checked_rem(serving.len());
                serving.rotate_left(turn.unwrap_or_default());
                if let Some(next) = serving.into_iter().min_by_key(|replica| replica.load()) {
                    return Ok(next.clone());
                }
                if Instant::now() >= give_up {
                    return replicas.any().cloned().ok_or_else(|| self.down(&replicas.errors()));
                }
            }
            timeout_at(give_up, changes.changed()).await.ok();
        }
    }

    fn down(&self, cause: &str) -> Status {
        let message = format!("{} is unavailable: {cause}", self.part());
        failure(Code::Unavailable, ErrorReason::ServiceDown, message)
    }
}

/// When a call that starts waiting now gives up.
fn wait_ends(latest: Option<Instant>) -> Instant {
    let ends = Instant::now() + REPLICA_TIMEOUT;
    latest.map_or(ends, |latest| latest.min(ends))
}

/// The refusal in `response`, if it says that this replica did nothing and another might answer.
fn gate_refusal(response: &Response) -> Option<Status> {
    use ErrorReason::{Draining, NotLeader, NotSynced};
    let status = Status::from_header_map(response.headers())?;
    matches!(status::reason(&status)?, NotSynced | NotLeader | Draining).then_some(status)
}

impl Api {
    /// Passes every service of `peer` through in its caller's name, with the peer's health as its own.
    pub fn forward(self, peer: &Peer) -> Self {
        catalog::services_of(peer.part()).into_iter().fold(self, |api, service| {
            let (serving, peer) = (peer.serving(&service).boxed(), peer.clone());
            let handler = tower::service_fn(move |request: Request| {
                peer.speaking_for(AuthContext::of(request.extensions())).call(request)
            });
            api.relayed(service, serving, BoxCloneSyncService::new(handler))
        })
    }
}

impl Service<Request> for Peer {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let forwarding = self.clone().forward(request);
        Box::pin(async move { Ok(forwarding.await.unwrap_or_else(Status::into_http)) })
    }
}

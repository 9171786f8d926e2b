//! What stands between a connection and the handlers.

use std::hash::BuildHasher;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::RandomState;
use http::header::AUTHORIZATION;
use moorage_proto::catalog;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::args::{AccessArgs, AccessError};
use super::context::AuthContext;
use super::identity::{CALLER_HEADER, Identity};
use super::refusal::Refusal;
use super::reviewer::{Credential, Reviewer};
use super::table::{self, Need, Right, Rule};
use super::{audit, browser, namespace};
use crate::call::{self, Request, Response};
use crate::cluster::{Cluster, ClusterArgs, ConnectError};
use crate::host::Host;
use crate::limits::CallerId;
use crate::metrics::Labels;
use crate::tls::{self, Reloaded};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// Every node has an agent, so theirs are the streams that are checked again less often.
const TTLS_BETWEEN_AGENT_CHECKS: u32 = 30;

/// The protection of one port.
pub struct AccessControl {
    policy: Policy,
    hasher: RandomState,
    refusals: Family<Labels<1>, Counter>,
}

enum Policy {
    /// Whoever is on this machine may call the `HOST:PORT` that is served.
    Loopback(String),
    Insecure,
    Secured {
        tls: Reloaded<Arc<ServerConfig>>,
        reviewer: Arc<Reviewer>,
    },
}

/// The other end of a connection.
pub(crate) struct Remote {
    address: SocketAddr,
    chain: Option<Arc<[CertificateDer<'static>]>>,
}

impl AccessControl {
    /// The access control of the port `listen`, for the services that `host` has by now.
    pub async fn new(
        args: &AccessArgs,
        listen: &str,
        cluster: &ClusterArgs,
        host: &Host,
    ) -> Result<Self, AccessError> {
        Self::asking(args, listen, Cluster::connect(cluster), host).await
    }

    /// Like [`Self::new`]. `cluster` is awaited only if callers are checked.
    #[doc(hidden)]
    pub async fn asking(
        args: &AccessArgs,
        listen: &str,
        cluster: impl Future<Output = Result<Cluster, ConnectError>>,
        host: &Host,
    ) -> Result<Self, AccessError> {
        let policy = match args.tls_cert.as_ref().zip(args.tls_key.as_ref()) {
            Some(_) if args.insecure => return Err(AccessError::Contradiction),
            Some((chain, key)) => {
                let asks = args.client_ca.is_some() || args.cluster_client_ca;
                let tls = Reloaded::open(
                    "--tls-cert and --tls-key",
                    [chain, key],
                    move |[chain, key]| tls::server(chain, key, asks),
                )?;
                let parts: Vec<_> = host.parts().into_iter().map(|(name, _)| name).collect();
                let reviewer = Reviewer::new(args, cluster.await?, &parts)?;
                Policy::Secured { tls, reviewer: Arc::new(reviewer) }
            }
            None if args.cluster_client_ca => {
                return Err(AccessError::NeedsTls("--cluster-client-ca"));
            }
            None if args.require_audience => {
                return Err(AccessError::NeedsTls("--require-audience"));
            }
            None if args.insecure => {
                tracing::warn!("--insecure: whoever can reach {listen} may make any call");
                Policy::Insecure
            }
            None => Policy::Loopback(listen.to_owned()),
        };
        Ok(Self::with(policy, host))
    }

    /// The access control of the port `listen`, which is on loopback and has no TLS.
    pub fn loopback(listen: &str, host: &Host) -> Self {
        Self::with(Policy::Loopback(listen.to_owned()), host)
    }

    fn with(policy: Policy, host: &Host) -> Self {
        let refusals = Family::default();
        host.metrics().register("access_refusals", "Requests turned away at the port", &refusals);
        Self { policy, hasher: RandomState::default(), refusals }
    }

    /// Shakes hands, where the port has TLS.
    pub(crate) async fn handshake(
        &self,
        socket: TcpStream,
    ) -> io::Result<(Either<TcpStream, Box<TlsStream<TcpStream>>>, Remote)> {
        let address = socket.peer_addr()?;
        let Policy::Secured { tls, .. } = &self.policy else {
            return Ok((Either::Left(socket), Remote { address, chain: None }));
        };
        // Both are large, and a connection's task keeps room for every copy as long as it lasts.
        let handshake = Box::pin(TlsAcceptor::from(tls.current()).accept(socket));
        let stream = tokio::time::timeout(HANDSHAKE_DEADLINE, handshake).await??;
        let chain = stream.get_ref().1.peer_certificates().map(Arc::from);
        Ok((Either::Right(Box::new(stream)), Remote { address, chain }))
    }

    /// Whose share of the limits `request` counts against: that of its token, if that is known to
    /// be valid, or else that of its address.
    pub(crate) fn caller(&self, request: &Request, remote: &Remote) -> CallerId {
        let token =
            request.headers().get(AUTHORIZATION).and_then(|it| bearer_token(it.to_str().ok()?));
        match (&self.policy, token) {
            (Policy::Secured { reviewer, .. }, Some(token)) if reviewer.knows(token) => {
                self.hasher.hash_one(token)
            }
            _ => self.caller_at(remote.address),
        }
    }

    /// Whose share a connection from `address` counts against.
    pub(crate) fn caller_at(&self, address: SocketAddr) -> CallerId {
        self.hasher.hash_one(address.ip())
    }

    /// Readies a request from a service of this same process, whose word on the caller is good.
    pub(crate) fn trust(mut request: Request) -> Request {
        let header = request.headers_mut().remove(CALLER_HEADER);
        if let Some(caller) = header.as_ref().and_then(Identity::from_header) {
            request.extensions_mut().insert(AuthContext::trusted(caller));
        }
        request
    }

    /// Answers `request` with `handle`, or with a refusal.
    pub(crate) async fn answer<F: Future<Output = Response>>(
        &self,
        mut request: Request,
        remote: &Remote,
        handle: impl FnOnce(Request) -> F,
    ) -> Response {
        let (path, grpc) = (request.uri().path(), call::is_grpc(request.headers()));
        let (rule, method) = (table::rule(path), catalog::method(path));
        let writes = rule.is_some_and(|rule| rule.writes);
        let mut entry = writes.then(|| audit::Entry::new(path, remote.address));
        let outcome = async {
            let auth = self.identify(&mut request, remote, rule).await?;
            if let Some(entry) = &mut entry {
                entry.auth = auth.clone();
            }
            let (Policy::Secured { reviewer, .. }, false) = (&self.policy, auth.is_anonymous())
            else {
                return Ok(handle(request).await);
            };
            let need = rule.ok_or(Refusal::NoRule)?.need;
            if let Need::Right(right) = need {
                Box::pin(auth.admit(right, &mut request)).await?;
            }
            request.extensions_mut().insert(auth.clone());
            let response = handle(request).await;
            if response.headers().contains_key("grpc-status") || !response.status().is_success() {
                return Ok(response);
            }
            // The page's views are made of calls, each of which is checked as it is passed on.
            let confined = auth.namespace().filter(|_| method.is_some());
            if confined.is_some_and(|name| !namespace::is_confined(response.headers(), name)) {
                return Ok(namespace::unconfined().into_http());
            }
            if need == Need::Objects && !auth.has_obtained_any() {
                return Err(Refusal::Forbidden("the caller's permissions went unchecked".into()));
            }
            if !method.is_some_and(|method| method.streams_out) {
                return Ok(response);
            }
            let ttls =
                if need == Need::Right(Right::Report) { TTLS_BETWEEN_AGENT_CHECKS } else { 1 };
            let period = reviewer.ttl * ttls;
            // A task of its own, as the body of a stream that nobody reads is not polled: its check
            // would not be made, or would stall halfway and hold up others who wait for it.
            let checks = AbortOnDropHandle::new(tokio::spawn(auth.revoked(period)));
            let revoked = async move {
                checks.await.map_or_else(|error| Status::internal(error.to_string()), Status::from)
            };
            Ok(response.map(|body| call::end_with(body, revoked, |status| status)))
        };
        match outcome.await {
            Ok(response) => {
                if let Some(entry) = entry {
                    entry.answered(&response);
                }
                response
            }
            Err(refusal) => {
                if let Some(entry) = entry {
                    entry.refused(&refusal);
                }
                self.refusals.get_or_create(&[("reason", refusal.label())]).inc();
                tracing::debug!(from = %remote.address, why = refusal.to_string(), "refused a request");
                refusal.into_response(grpc)
            }
        }
    }

    /// Finds out who is calling, and takes the credentials off the request. The context is anonymous
    /// only where the port or the rule asks for no name.
    async fn identify(
        &self,
        request: &mut Request,
        remote: &Remote,
        rule: Option<Rule>,
    ) -> Result<AuthContext, Refusal> {
        let authorization = request.headers_mut().remove(AUTHORIZATION);
        let names = request.headers_mut().remove(CALLER_HEADER);
        // Also with TLS, as a browser offers its client certificate on any page's behalf.
        browser::check_origin(request)?;
        let reviewer = match &self.policy {
            Policy::Loopback(listen) => {
                return browser::check_host(request, listen).map(|()| AuthContext::default());
            }
            Policy::Insecure => return Ok(AuthContext::default()),
            Policy::Secured { reviewer, .. } => reviewer,
        };
        if rule.is_some_and(|rule| rule.need == Need::Nothing) {
            return Ok(AuthContext::default());
        }
        let unknown = |why: &str| Refusal::Unknown(why.into());
        let credential = match (authorization, &remote.chain) {
            (Some(header), _) => {
                let token = header.to_str().ok().and_then(bearer_token);
                Credential::Token(
                    token.ok_or_else(|| unknown("authorization must be `Bearer TOKEN`"))?.into(),
                    remote.address,
                )
            }
            (None, Some(chain)) => Credential::Certificate(chain.clone()),
            (None, None) if names.is_some() => {
                return Err(unknown("the relay of this call has no --peer-token"));
            }
            (None, None) => {
                return Err(unknown(
                    "send a bearer token, or a client certificate if this port has --client-ca",
                ));
            }
        };
        // No review is spent on a path that nobody may call.
        rule.ok_or(Refusal::NoRule)?;
        Box::pin(AuthContext::authenticate(reviewer, credential, names)).await
    }
}

fn bearer_token(header: &str) -> Option<&str> {
    let (scheme, token) = header.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
}

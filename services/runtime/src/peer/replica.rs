//! The connection to one replica, and what its health says.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use http::HeaderValue;
use http::uri::{Authority, Scheme, Uri};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use moorage_model::text::causes;
use moorage_proto::catalog;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::Status;
use tonic::body::Body;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::backoff::Backoff;
use crate::call::{Request, Response};
use crate::server::listener::InProcessConnector;
use crate::tls::Reloaded;

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
/// A replica that is frozen or cut off is dropped after one silent period and one missed ping.
const PING_PERIOD: Duration = Duration::from_secs(1);
const PING_DEADLINE: Duration = Duration::from_secs(5);

/// What secures the calls to one service. A token is never sent without TLS.
pub(super) struct Security {
    pub tls: Reloaded<Arc<ClientConfig>>,
    pub authorization: Option<Reloaded<HeaderValue>>,
}

pub(super) enum Target {
    Tcp(SocketAddr),
    /// With the name that its certificate must have.
    Tls(SocketAddr, ServerName<'static>, Arc<Security>),
    InProcess(InProcessConnector),
}

enum Replica {
    Connected {
        connection: Connection,
        /// Absent until its first report: the kernel accepts connections for a frozen process too.
        serving: Option<BTreeSet<String>>,
    },
    Unreachable(String),
}

/// Every replica of a service, by address.
#[derive(Default)]
pub(super) struct Replicas {
    replicas: BTreeMap<String, Replica>,
    failed_lookups: BTreeMap<String, String>,
}

impl Replicas {
    pub fn serving<'a>(&'a self, service: &'a str) -> impl Iterator<Item = &'a Connection> {
        self.replicas.values().filter_map(move |replica| match replica {
            Replica::Connected { connection, serving: Some(serving) }
                if serving.contains(service) =>
            {
                Some(connection)
            }
            _ => None,
        })
    }

    /// Whether each gRPC service of `part` has a replica that serves it.
    pub fn serve_all(&self, part: &str) -> bool {
        catalog::services_of(part).iter().all(|service| self.serving(service).next().is_some())
    }

    pub fn is_unreachable(&self, socket: &SocketAddr) -> bool {
        matches!(self.replicas.get(&socket.to_string()), Some(Replica::Unreachable(_)))
    }

    pub fn any(&self) -> Option<&Connection> {
        self.replicas.values().find_map(|replica| match replica {
            Replica::Connected { connection, serving: Some(_) } => Some(connection),
            _ => None,
        })
    }

    /// Why no replica is connected.
    pub fn errors(&self) -> String {
        let unreachable = self.replicas.iter().filter_map(|(address, replica)| match replica {
            Replica::Unreachable(cause) => Some((address, cause.as_str())),
            Replica::Connected { serving: None, .. } => Some((address, "it has not answered")),
            Replica::Connected { .. } => None,
        });
        let lookups = self.failed_lookups.iter().map(|(address, cause)| (address, cause.as_str()));
        let errors = unreachable.chain(lookups);
        let errors = errors.map(|(address, cause)| format!("{address}: {cause}"));
        errors.reduce(|all, next| format!("{all}; {next}")).unwrap_or("still connecting".into())
    }

    /// Records how looking `address` up went, and returns whether that is a change.
    pub fn note_lookup(&mut self, address: &str, error: Option<String>) -> bool {
        match error {
            Some(error) => self.failed_lookups.insert(address.to_owned(), error).is_none(),
            None => self.failed_lookups.remove(address).is_some(),
        }
    }
}

pub(super) struct SendError {
    pub cause: String,
    /// The replica cannot have acted on the request.
    pub unsent: bool,
}

#[derive(Clone)]
pub(super) struct Connection {
    sender: http2::SendRequest<Body>,
    authority: Authority,
    /// Counts the clones, of which each call holds one until its answer begins.
    users: Arc<()>,
}

impl Connection {
    /// Grows with the calls that the replica has yet to answer.
    pub fn load(&self) -> usize {
        Arc::strong_count(&self.users)
    }

    pub async fn send(mut self, mut request: Request) -> Result<Response, SendError> {
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        (uri.scheme, uri.authority) = (Some(Scheme::HTTP), Some(self.authority));
        *request.uri_mut() = Uri::from_parts(uri)
            .map_err(|error| SendError { cause: causes(&error), unsent: true })?;
        match self.sender.try_send_request(request).await {
            Ok(response) => Ok(response.map(Body::new)),
            Err(mut failed) => {
                let unsent = failed.take_message().is_some();
                let error = failed.into_error();
                Err(SendError { unsent: unsent || was_refused(&error), cause: causes(&error) })
            }
        }
    }
}

/// HTTP/2 promises that a stream refused, or opened after a GOAWAY, was not processed.
fn was_refused(error: &hyper::Error) -> bool {
    error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        error.reason() == Some(h2::Reason::REFUSED_STREAM)
            || error.is_go_away() && error.is_remote()
    })
}

/// One replica's place among [`Replicas`], which it gives up when dropped.
struct Entry {
    address: String,
    replicas: watch::Sender<Replicas>,
}

impl Entry {
    fn set(&self, replica: Replica) {
        self.replicas.send_modify(|all| drop(all.replicas.insert(self.address.clone(), replica)));
    }

    fn set_serving(&self, service: &str, serves: bool) {
        self.replicas.send_if_modified(|all| match all.replicas.get_mut(&self.address) {
            Some(Replica::Connected { serving, .. }) => {
                let first_report = serving.is_none();
                let serving = serving.get_or_insert_default();
                let changed =
                    if serves { serving.insert(service.into()) } else { serving.remove(service) };
                first_report || changed
            }
            _ => false,
        });
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.replicas.send_modify(|all| drop(all.replicas.remove(&self.address)));
    }
}

/// Stays connected to `target`, and keeps its entry in `replicas` true.
pub(super) async fn keep(part: &'static str, target: Target, replicas: watch::Sender<Replicas>) {
    let address = match &target {
        Target::Tcp(socket) | Target::Tls(socket, ..) => socket.to_string(),
        Target::InProcess(_) => "localhost".to_owned(),
    };
    let entry = Entry { address, replicas };
    let services = catalog::services_of(part);
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));
    loop {
        let cause =
            match tokio::time::timeout(CONNECT_DEADLINE, connect(&target, &entry.address)).await {
                Ok(Ok(connection)) => {
                    entry.set(Replica::Connected { connection: connection.clone(), serving: None });
                    let watches = services
                        .iter()
                        .map(|service| Box::pin(follow_health(&connection, service, &entry)));
                    let (Err(status), ..) = select_all(watches).await;
                    status.message().to_owned()
                }
                Ok(Err(error)) => causes(&*error),
                Err(_) => "connecting timed out".to_owned(),
            };
        tracing::debug!(part, address = entry.address, cause, "a replica is unreachable");
        entry.set(Replica::Unreachable(cause));
        backoff.wait().await;
    }
}

async fn open(socket: &SocketAddr) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect(socket).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn connect(target: &Target, address: &str) -> Result<Connection, tower::BoxError> {
    let io = match target {
        Target::InProcess(connector) => Either::Left(connector.connect()?),
        Target::Tcp(socket) => Either::Right(Either::Left(open(socket).await?)),
        Target::Tls(socket, name, security) => {
            let connector = TlsConnector::from(security.tls.current());
            Either::Right(Either::Right(
                connector.connect(name.clone(), open(socket).await?).await?,
            ))
        }
    };
    let (sender, driver) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_PERIOD)
        .keep_alive_timeout(PING_DEADLINE)
        // Streams that nobody reads each keep their window. The connection's must outlast them
        // all, or one stalled watcher would starve every call that shares it.
        .initial_stream_window_size(64 << 10)
        .initial_connection_window_size((1 << 31) - 1)
        .handshake(TokioIo::new(io))
        .await?;
    // It ends by itself once the last call on it has.
    tokio::spawn(driver);
    Ok(Connection { sender, authority: address.parse()?, users: Arc::default() })
}

/// Follows one service's health until the connection fails.
async fn follow_health(
    connection: &Connection,
    service: &str,
    entry: &Entry,
) -> Result<std::convert::Infallible, Status> {
    let origin = Uri::builder().scheme(Scheme::HTTP).authority(connection.authority.clone());
    let origin = origin.path_and_query("/").build().unwrap_or_default();
    let sender = connection.sender.clone();
    let transport = tower::service_fn(move |request| sender.clone().send_request(request));
    let request = HealthCheckRequest { service: service.to_owned() };
    let mut reports = match HealthClient::with_origin(transport, origin).watch(request).await {
        Ok(response) => response.into_inner(),
        // An older replica lacks this service, and still answers the others.
        Err(status) if status.code() == tonic::Code::NotFound => {
            entry.set_serving(service, false);
            return std::future::pending().await;
        }
        Err(status) => return Err(status),
    };
    while let Some(report) = reports.message().await? {
        entry.set_serving(service, report.status() == ServingStatus::Serving);
    }
    Err(Status::unavailable("the replica hung up"))
}

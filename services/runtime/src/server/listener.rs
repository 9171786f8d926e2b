//! Where connections come from: a TCP port, or another service of the same process.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::body::Body;

use super::dispatch::Dispatcher;
use crate::access::control::{AccessControl, Remote};
use crate::host::Part;
use crate::limits::{Limits, Permit};

/// How long a draining server, with no call left to answer, waits for a client to hang up.
const LINGER: Duration = Duration::from_secs(1);
/// How often a full port says so.
const OVERFLOW_LOG_PERIOD: Duration = Duration::from_secs(10);

/// Why a port cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The address does not resolve, or is taken.
    #[error("cannot listen on {address} (expected a free HOST:PORT)")]
    Bind {
        /// The address as it was given.
        address: String,
        /// The system's reason.
        source: io::Error,
    },
    /// Others could reach the port, and nothing would check who they are.
    #[error(
        "{0} is not a loopback address and calls are not authenticated; pass --tls-cert and --tls-key, or --insecure to serve there anyway"
    )]
    Exposed(SocketAddr),
}

/// Opens a TCP port. Unless `open_to_all`, it must be on loopback.
pub async fn bind(address: &str, open_to_all: bool) -> Result<TcpListener, ListenError> {
    let failed = |source| ListenError::Bind { address: address.to_owned(), source };
    let candidates: Vec<_> = tokio::net::lookup_host(address).await.map_err(failed)?.collect();
    match candidates.iter().find(|candidate| !candidate.ip().to_canonical().is_loopback()) {
        Some(&exposed) if !open_to_all => Err(ListenError::Exposed(exposed)),
        _ => match *candidates {
            [any @ SocketAddr::V6(_)] if any.ip().is_unspecified() => bind_both_families(any).await,
            _ => TcpListener::bind(&*candidates).await,
        }
        .map_err(failed),
    }
}

/// `[::]` as Go has it: IPv4 too whatever the system's default, and IPv4 alone without IPv6.
async fn bind_both_families(any: SocketAddr) -> io::Result<TcpListener> {
    let Ok(socket) = TcpSocket::new_v6() else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, any.port())).await;
    };
    socket2::SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(any)?;
    socket.listen(1024)
}

/// Lets the process have as many connections as its hard limit allows. The soft limit is often
/// 1,024, and every node's agent has a connection.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, limit = limit.current, "cannot raise the limit on open files");
    }
}

/// Waits after a failure to accept. The files have run out, most likely, and some will close.
pub(crate) async fn pause_after(error: &io::Error) {
    tracing::warn!(%error, "cannot accept a connection");
    tokio::time::sleep(Duration::from_millis(100)).await;
}

/// Logs the connections that a full port closes, without letting a flood fill the log.
pub(crate) struct Overflow {
    message: &'static str,
    logged_at: Option<Instant>,
    total: u64,
}

impl Overflow {
    pub fn new(message: &'static str) -> Self {
        Self { message, logged_at: None, total: 0 }
    }

    pub fn closed(&mut self, from: IpAddr) {
        self.total += 1;
        if self.logged_at.is_none_or(|at| at.elapsed() >= OVERFLOW_LOG_PERIOD) {
            self.logged_at = Some(Instant::now());
            tracing::warn!(from = %from.to_canonical(), total = self.total, "{}", self.message);
        }
    }
}

/// A source of connections.
pub enum Listener {
    /// A port, and what protects it.
    Tcp(TcpListener, Arc<AccessControl>),
    /// The other side of an [`InProcessConnector`].
    InProcess(mpsc::UnboundedReceiver<DuplexStream>),
}

/// The way to a service in the same process. Calls through it are gRPC all the same.
#[derive(Clone, Debug)]
pub struct InProcessConnector(mpsc::UnboundedSender<DuplexStream>);

impl InProcessConnector {
    /// A connector, and the listener behind it.
    pub fn new() -> (Self, Listener) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), Listener::InProcess(receiver))
    }

    /// A new connection.
    pub fn connect(&self) -> io::Result<DuplexStream> {
        let (near, far) = tokio::io::duplex(256 << 10);
        self.0.send(far).map_err(|_| io::ErrorKind::ConnectionRefused)?;
        Ok(near)
    }
}

impl Listener {
    pub(super) fn serve(mut self, part: &Part, dispatcher: Dispatcher) {
        if matches!(self, Self::Tcp(..)) {
            part.host().spawn(part.host().limits.clone().sweep());
        }
        let (owner, dispatcher) = (part.clone(), Arc::new(dispatcher));
        part.host().spawn_draining(async move {
            let connections = tokio_util::task::TaskTracker::new();
            let (host, mut overflow) = (owner.host(), Overflow::new(
                "too many connections are open (--max-connections, or the limit on open files); closing new ones",
            ));
            while let Some(accepted) =
                host.draining().run_until_cancelled(self.accept(&host.limits, &mut overflow)).await
            {
                match accepted {
                    Ok(accepted) => {
                        connections.spawn(accepted.serve(owner.clone(), dispatcher.clone()));
                    }
                    Err(error) => pause_after(&error).await,
                }
            }
            drop(self);
            connections.close();
            owner.idle().await;
            tokio::time::timeout(LINGER, connections.wait()).await.ok();
        });
    }

    /// The next connection that there is room for. Others are closed here, so they hold no files.
    async fn accept(&mut self, limits: &Limits, overflow: &mut Overflow) -> io::Result<Accepted> {
        match self {
            Self::Tcp(listener, access) => loop {
                let (socket, from) = listener.accept().await?;
                if let Some(permit) = limits.connect(access.caller_at(from)) {
                    // A socket that refuses this is already closed, and will say so when read.
                    socket.set_nodelay(true).ok();
                    return Ok(Accepted::Tcp(socket, permit, access.clone()));
                }
                overflow.closed(from.ip());
            },
            Self::InProcess(connections) => match connections.recv().await {
                Some(pipe) => Ok(Accepted::InProcess(pipe)),
                None => std::future::pending().await,
            },
        }
    }
}

enum Accepted {
    Tcp(TcpStream, Permit, Arc<AccessControl>),
    InProcess(DuplexStream),
}

impl Accepted {
    async fn serve(self, part: Part, dispatcher: Arc<Dispatcher>) {
        match self {
            Self::InProcess(pipe) => serve_connection(pipe, None, part, dispatcher).await,
            Self::Tcp(socket, _permit, access) => match access.handshake(socket).await {
                Ok((io, remote)) => {
                    let checked = Some(Arc::new((access, remote)));
                    serve_connection(io, checked, part, dispatcher).await;
                }
                Err(error) => tracing::debug!(%error, "a handshake failed"),
            },
        }
    }
}

async fn serve_connection(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    checked: Option<Arc<(Arc<AccessControl>, Remote)>>,
    part: Part,
    dispatcher: Arc<Dispatcher>,
) {
    let limits = part.host().limits.clone();
    let most_streams = limits.per_connection();
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let (dispatcher, checked, limits) = (dispatcher.clone(), checked.clone(), limits.clone());
        // Boxed, or hyper would copy all of it several times on the way to its task.
        Box::pin(async move {
            let (request, handle) =
                (request.map(Body::new), |request| dispatcher.dispatch(request));
            Ok::<_, Infallible>(match checked.as_deref() {
                Some((access, remote)) => {
                    let caller = access.caller(&request, remote);
                    limits
                        .answer(caller, request, |request| access.answer(request, remote, handle))
                        .await
                }
                None => handle(AccessControl::trust(request)).await,
            })
        })
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        // A gateway carries all of its clients' streams on one connection.
        .max_concurrent_streams(most_streams)
        // What a client does not read waits in its feed, where it is shared, not here.
        .max_send_buf_size(16 << 10)
        .keep_alive_interval(Duration::from_secs(30));
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(io), service));
    let outcome = match part.host().draining().run_until_cancelled(connection.as_mut()).await {
        Some(outcome) => outcome,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection ended badly");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn the_soft_limit_on_files_is_raised_to_the_hard_one() {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: Some(1_000), maximum }).unwrap();
        raise_file_limit();
        assert_eq!(getrlimit(Resource::Nofile).current, maximum);
    }

    #[tokio::test]
    async fn only_loopback_is_open_without_insecure() {
        assert!(bind("127.0.0.1:0", false).await.is_ok());
        for address in ["0.0.0.0:0", "[::]:0"] {
            assert!(
                matches!(bind(address, false).await, Err(ListenError::Exposed(_))),
                "{address}"
            );
        }
    }
}

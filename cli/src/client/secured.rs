//! A TLS connection that carries the user's credentials.
//!
//! They go only to a server that `--server-ca` vouches for. What the kubeconfig says about trusting
//! the API server, `insecure-skip-tls-verify` included, has no bearing on that.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use http::header::AUTHORIZATION;
use hyper_util::rt::TokioIo;
use moorage_runtime::cluster::{Credential, Credentials};
use moorage_runtime::peer::Address;
use moorage_runtime::{Connection, connection, tls};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, TimeoutExpired};
use tower::ServiceExt;

struct Secured {
    endpoint: Endpoint,
    address: Address,
    tls: ClientConfig,
    credentials: Credentials,
    /// The connection, and the credential that it was made with.
    channel: Mutex<Option<(Arc<Credential>, Channel)>>,
}

pub async fn connect(
    endpoint: Endpoint,
    address: Address,
    authorities: &Path,
    credentials: Credentials,
) -> anyhow::Result<Connection> {
    let unusable = || format!("cannot use --server-ca ({})", authorities.display());
    let pem = std::fs::read(authorities).with_context(unusable)?;
    let tls = tls::client(&pem).map_err(|error| anyhow!(error)).with_context(unusable)?;
    let secured =
        Arc::new(Secured { endpoint, address, tls, credentials, channel: Mutex::default() });
    secured.current().await?;
    Ok(connection(tower::service_fn(move |mut request: http::Request<_>| {
        let secured = secured.clone();
        async move {
            let current = secured.current().await;
            let (credential, channel) =
                current.map_err(|error| Status::unavailable(format!("{error:#}")))?;
            request
                .headers_mut()
                .extend(credential.authorization.clone().map(|it| (AUTHORIZATION, it)));
            channel.oneshot(request).await.map_err(|error| {
                match std::error::Error::source(&error).is_some_and(|it| it.is::<TimeoutExpired>())
                {
                    true => Status::deadline_exceeded(format!(
                        "{} did not answer in time",
                        secured.address.socket
                    )),
                    false => Status::from_error(error.into()),
                }
            })
        }
    })))
}

impl Secured {
    /// The credential to show now, and a connection that has its certificate.
    async fn current(&self) -> anyhow::Result<(Arc<Credential>, Channel)> {
        let credential = self.credentials.current().await.map_err(anyhow::Error::msg)?;
        let mut kept = self.channel.lock().await;
        let channel = match kept.take().filter(|(old, _)| old.has_certificate_of(&credential)) {
            Some((_, channel)) => channel,
            None => self.dial(&credential).await?,
        };
        Ok(kept.insert((credential, channel)).clone())
    }

    async fn dial(&self, credential: &Credential) -> anyhow::Result<Channel> {
        let mut tls = self.tls.clone();
        // A resumed session would carry an old certificate over.
        tls.resumption = Default::default();
        if credential.has_v1_certificate() {
            ensure!(
                credential.authorization.is_some(),
                "the kubeconfig's client certificate is X.509 v1, which Moorage's ports do not accept; pass --token-file"
            );
        } else {
            credential.present(&mut tls);
        }
        let (connector, address) = (TlsConnector::from(Arc::new(tls)), self.address.clone());
        let connector = tower::service_fn(move |_| {
            let (connector, address) = (connector.clone(), address.clone());
            async move {
                let socket = TcpStream::connect(&address.socket).await?;
                socket.set_nodelay(true)?;
                connector
                    .connect(address.name, socket)
                    .await
                    .map(TokioIo::new)
                    .map_err(|error| explain(&error))
            }
        });
        let connected = self.endpoint.connect_with_connector(connector).await;
        connected.with_context(|| format!("cannot reach Moorage at {}", self.address.socket))
    }
}

/// Why a handshake failed. A server that is full closes the connection without a word.
fn explain(error: &io::Error) -> io::Error {
    io::Error::other(match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "the server closed the connection; it may be at its limit (--max-connections)".into()
        }
        _ => {
            let hint = "check that it serves TLS there, with a certificate from an authority in --server-ca";
            format!("the TLS handshake failed ({error}); {hint}")
        }
    })
}

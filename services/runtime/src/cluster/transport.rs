//! HTTP to the API server: connections, credentials, compression and retries.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::header::{AUTHORIZATION, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use moorage_model::text::causes;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::time::{sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt};
use tower_http::decompression::{Decompression, DecompressionBody};

use super::args::ConnectError;
use super::credentials::{Credential, Credentials};
use super::proxy::{Proxy, Socket};

const AGENT: HeaderValue = HeaderValue::from_static(concat!("moorage/", env!("CARGO_PKG_VERSION")));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Lets the kernel find a connection in the pool that a firewall has forgotten.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// As many as client-go makes.
const MOST_RETRIES: usize = 10;

type Pool = Client<BoxCloneSyncService<Uri, MaybeHttpsStream<Socket>, io::Error>, Full<Bytes>>;
type Answer = Response<DecompressionBody<Incoming>>;

pub(super) struct Transport {
    /// Without a client certificate.
    tls: ClientConfig,
    server_name: Option<ServerName<'static>>,
    proxy: Option<Proxy>,
    credentials: Credentials,
    connect_timeout: Duration,
    compress: bool,
    retry: bool,
    /// The connections, and the credential that they were made with.
    pool: Mutex<Option<(Arc<Credential>, Pool)>>,
}

impl Transport {
    pub fn new(
        config: &kube::Config,
        proxy: Option<Proxy>,
        credentials: Credentials,
        request_timeout: Option<Duration>,
        retry: bool,
    ) -> Result<Self, ConnectError> {
        let mut anonymous = config.clone();
        anonymous.auth_info = Default::default();
        let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose();
        Ok(Self {
            tls: anonymous.rustls_client_config()?,
            server_name: server_name
                .map_err(|_| ConnectError::unusable("tls-server-name is not a host name"))?,
            proxy,
            credentials,
            connect_timeout: request_timeout.unwrap_or(CONNECT_TIMEOUT),
            compress: !config.disable_compression,
            retry,
            pool: Mutex::default(),
        })
    }

    pub async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Answer, io::Error> {
        self.exchange(request).await.map_err(io::Error::other)
    }

    async fn exchange(&self, request: Request<Body>) -> Result<Answer, String> {
        let (mut head, body) = request.into_parts();
        head.headers.insert(USER_AGENT, AGENT);
        let request = Request::from_parts(
            head,
            Full::new(body.collect_bytes().await.map_err(|error| causes(&error))?),
        );
        // A watch's events are small, and must not wait in a compressor.
        let compress =
            self.compress && !request.uri().query().is_some_and(|it| it.contains("watch=true"));
        let (mut renewed, mut retries) = (false, if self.retry { MOST_RETRIES } else { 0 });
        loop {
            let (credential, mut request) = (self.credentials.current().await?, request.clone());
            request
                .headers_mut()
                .extend(credential.authorization.clone().map(|it| (AUTHORIZATION, it)));
            let client = Decompression::new(self.pool(&credential)).gzip(compress);
            let answer = client.oneshot(request).await.map_err(|error| {
                match std::error::Error::source(&error) {
                    Some(cause) if error.is_connect() => causes(cause),
                    _ => causes(&error),
                }
            })?;
            if answer.status() == StatusCode::UNAUTHORIZED
                && !renewed
                && self.credentials.rejected(&credential).await
            {
                renewed = true;
            } else if let Some(pause) = retry_after(&answer).filter(|_| retries > 0) {
                retries -= 1;
                sleep(pause).await;
            } else {
                return Ok(answer);
            }
        }
    }

    /// A connection keeps the certificate that it was made with, so a new one needs a new pool.
    fn pool(&self, credential: &Arc<Credential>) -> Pool {
        let mut pool = self.pool.lock();
        pool.take_if(|(old, _)| !old.has_certificate_of(credential));
        pool.get_or_insert_with(|| (credential.clone(), self.new_pool(credential))).1.clone()
    }

    fn new_pool(&self, credential: &Credential) -> Pool {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        let (first_hop, proxy) =
            (HttpsConnector::from((tcp.clone(), self.tls.clone())), self.proxy.clone());
        let socket = tower::service_fn(move |server: Uri| {
            let (first_hop, tcp, proxy) = (first_hop.clone(), tcp.clone(), proxy.clone());
            async move {
                match proxy {
                    Some(proxy) => proxy.connect(first_hop, server).await,
                    None => Ok(Socket::Http(tcp.oneshot(server).await?)),
                }
            }
        });
        let mut tls = self.tls.clone();
        // A resumed session would carry the old certificate over.
        tls.resumption = rustls::client::Resumption::default();
        credential.present(&mut tls);
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = &self.server_name {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let limit = self.connect_timeout;
        let through =
            self.proxy.as_ref().map(|proxy| format!(" through the proxy {}", proxy.name()));
        let late = format!("connecting{} timed out after {limit:?}", through.unwrap_or_default());
        let https = https.enable_http1().wrap_connector(socket);
        let connector = tower::service_fn(move |server| {
            let (connecting, late) = (https.clone().call(server), late.clone());
            timeout(limit, connecting).map(|connected| match connected {
                Ok(connected) => connected.map_err(io::Error::other),
                Err(_) => Err(io::Error::other(late)),
            })
        });
        Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(BoxCloneSyncService::new(connector))
    }
}

/// How long to wait before asking again, if the server was only too busy.
fn retry_after(answer: &Answer) -> Option<Duration> {
    let asked = answer.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    match answer.status().as_u16() {
        429 => asked.or(Some(1)),
        500.. => asked,
        _ => None,
    }
    .map(Duration::from_secs)
}

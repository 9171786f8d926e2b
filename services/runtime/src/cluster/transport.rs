//! HTTP to the API server: credentials, compression and retries.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use kube::client::{Body, ConfigExt};
use moorage_model::text::causes;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_http::decompression::{Decompression, DecompressionBody};

use super::args::ConnectError;
use super::connector::{CONNECT_TIMEOUT, Connector, Pool};
use super::credentials::{Credential, Credentials};
use super::proxy::Proxy;
use super::request::DEADLINE;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("moorage/", env!("CARGO_PKG_VERSION")));
/// As many as client-go makes.
const MOST_RETRIES: usize = 10;

type Answer = Response<DecompressionBody<Incoming>>;

/// Among a request's extensions: how long its caller waits, if that is not [`DEADLINE`].
#[derive(Clone, Copy)]
pub(crate) struct TimeAllowed(pub Duration);

pub(super) struct Transport {
    connector: Connector,
    credentials: Credentials,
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
        let connector = Connector {
            tls: anonymous.rustls_client_config()?,
            server_name: server_name
                .map_err(|_| ConnectError::unusable("tls-server-name is not a host name"))?,
            proxy,
            timeout: request_timeout.unwrap_or(CONNECT_TIMEOUT),
        };
        Ok(Self {
            connector,
            credentials,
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
        let due = Instant::now() + head.extensions.get().map_or(DEADLINE, |TimeAllowed(it)| *it);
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
            let sent = Instant::now();
            let client = Decompression::new(self.pool(&credential)).gzip(compress);
            let answer = client.oneshot(request).await.map_err(|error| {
                match std::error::Error::source(&error) {
                    Some(cause) if error.is_connect() => causes(cause),
                    _ => causes(&error),
                }
            })?;
            // A retry that cannot end in time would turn the server's answer into a timeout.
            let spare = due.saturating_duration_since(Instant::now() + sent.elapsed());
            if answer.status() == StatusCode::UNAUTHORIZED
                && !renewed
                && self.credentials.rejected(&credential).await
            {
                renewed = true;
            } else if let Some(pause) = retry_after(&answer).filter(|it| retries > 0 && *it < spare)
            {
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
        let new = || (credential.clone(), self.connector.pool(|tls| credential.present(tls)));
        pool.get_or_insert_with(new).1.clone()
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

//! A loopback proxy in front of the API server, which misbehaves on demand.
//!
//! It ends TLS with the API server's own certificate and passes each request on with the caller's
//! token, so it lends nobody any rights. It stops, with its connections, when it is dropped.

use std::sync::Arc;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use http::header::{CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::task::AbortOnDropHandle;

use crate::sandbox::Sandbox;

type Answer = Response<UnsyncBoxBody<Bytes, kube::Error>>;

/// A way in which the path to the API server goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// No byte moves on any connection, old or new.
    Stall,
    /// Watches are accepted and deliver nothing. All else works.
    StallWatches,
    /// Connections are closed, old and new.
    Cut,
    /// Each write reaches the API server, and its connection is closed before the answer.
    LoseAnswers,
    /// Open connections are closed, and every request is answered with 429.
    Throttle,
    /// Open connections are closed, and every watch is answered with 410, as a status or an event.
    Expire,
}

/// A running proxy.
pub struct Proxy {
    kubeconfig: String,
    trouble: watch::Sender<Option<Trouble>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Sandbox {
    /// Starts a proxy that has no trouble yet.
    pub async fn proxy(&self) -> Result<Proxy> {
        let file = |name: &str| self.folder().join(name);
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it")]
        let provider = ring::default_provider();
        let tls = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(file("apiserver.crt"))?],
                PrivateKeyDer::from_pem_file(file("apiserver.key"))?,
            )?;
        let api_server = self.api_server_address().to_string();
        let mut config = kube::Config::new(format!("https://{api_server}").parse()?);
        config.root_cert = Some(vec![CertificateDer::from_pem_file(file("ca.crt"))?.to_vec()]);
        config.default_retry = false;

        let address = self.free_address()?;
        let listener = TcpListener::bind(address).await?;
        let kubeconfig = file(&format!("kubeconfig-proxy-{}", address.port()));
        let direct = std::fs::read_to_string(self.kubeconfig())?;
        std::fs::write(&kubeconfig, direct.replace(&api_server, &address.to_string()))?;

        let trouble = watch::Sender::new(None);
        let relay = Relay {
            tls: Arc::new(tls).into(),
            upstream: config.try_into()?,
            trouble: trouble.subscribe(),
        };
        Ok(Proxy {
            kubeconfig: kubeconfig.display().to_string(),
            trouble,
            _accepting: AbortOnDropHandle::new(tokio::spawn(relay.accept(listener))),
        })
    }
}

impl Proxy {
    /// The path of an administrator's kubeconfig that leads through this proxy.
    pub fn kubeconfig(&self) -> &str {
        &self.kubeconfig
    }

    /// Starts `trouble`, in place of any other.
    pub fn cause(&self, trouble: Trouble) {
        self.trouble.send_replace(Some(trouble));
    }

    /// Ends the trouble. What was stalled goes on.
    pub fn mend(&self) {
        self.trouble.send_replace(None);
    }
}

#[derive(Clone)]
struct Relay {
    tls: TlsAcceptor,
    upstream: kube::Client,
    trouble: watch::Receiver<Option<Trouble>>,
}

impl Relay {
    async fn accept(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            connections.spawn(self.clone().carry(socket));
        }
    }

    /// Drives one connection, except while it is stalled, until it ends or is cut.
    async fn carry(self, socket: TcpStream) -> Result<()> {
        let mut conversation = Box::pin(async {
            socket.set_nodelay(true)?;
            let io = TokioIo::new(self.tls.accept(socket).await?);
            let service = hyper::service::service_fn(|request| self.clone().answer(request));
            Ok(http1::Builder::new().serve_connection(io, service).await?)
        });
        let mut changes = self.trouble.clone();
        let mut trouble = *changes.borrow_and_update();
        while trouble != Some(Trouble::Cut) {
            tokio::select! {
                outcome = &mut conversation, if trouble != Some(Trouble::Stall) => return outcome,
                changed = changes.changed() => changed?,
            }
            trouble = *changes.borrow_and_update();
            if matches!(trouble, Some(Trouble::Throttle | Trouble::Expire)) {
                break;
            }
        }
        Ok(())
    }

    /// An error closes the connection.
    async fn answer(self, request: Request<Incoming>) -> Result<Answer> {
        let trouble = *self.trouble.borrow();
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let is_write = request.method() != Method::GET;
        match trouble {
            Some(Trouble::Throttle) => return reply(429, &status(429, "TooManyRequests")),
            Some(Trouble::Expire) if is_watch && fastrand::bool() => {
                return reply(200, &json!({"type": "ERROR", "object": status(410, "Expired")}));
            }
            Some(Trouble::Expire) if is_watch => return reply(410, &status(410, "Expired")),
            _ => {}
        }
        let (mut head, body) = request.into_parts();
        head.headers.remove(HOST);
        let body = body.collect().await?.to_bytes();
        let response = self.upstream.send(Request::from_parts(head, body.into())).await?;
        if is_write && trouble == Some(Trouble::LoseAnswers) {
            bail!("the answer is lost");
        }
        if !is_watch {
            return Ok(response.map(BodyExt::boxed_unsync));
        }
        Ok(response.map(|body| {
            let frames = stream::unfold((BodyStream::new(body), self.trouble), next_of_watch);
            StreamBody::new(frames).boxed_unsync()
        }))
    }
}

type Watched = (BodyStream<kube::client::Body>, watch::Receiver<Option<Trouble>>);

/// Holds each frame of a watch back while watches are stalled, and its end too.
async fn next_of_watch(
    (mut frames, mut trouble): Watched,
) -> Option<(kube::Result<hyper::body::Frame<Bytes>>, Watched)> {
    let frame = frames.next().await;
    trouble.wait_for(|trouble| *trouble != Some(Trouble::StallWatches)).await.ok()?;
    Some((frame?, (frames, trouble)))
}

fn status(code: u16, reason: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": format!("the proxy says {reason}"),
    })
}

fn reply(code: u16, body: &Value) -> Result<Answer> {
    let mut head = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    if code == 429 {
        head = head.header(RETRY_AFTER, 1);
    }
    let body = Full::from(format!("{body}\n")).map_err(|never| match never {});
    Ok(head.body(body.boxed_unsync())?)
}

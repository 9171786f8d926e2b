//! A fencing webhook on loopback, with TLS, whose answers the test chooses.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use moorage_e2e::objects::text;
use moorage_e2e::{Sandbox, With};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

const TOKEN: &str = "sesame";
const TARGET: &str = "/power/off?site=1";

#[derive(Clone, Copy, Default)]
pub enum Answer {
    #[default]
    Confirm,
    ConfirmAnother,
    Hang,
}

#[derive(Default)]
struct Script {
    answer: Answer,
    asked: Vec<String>,
}

pub struct Webhook {
    /// The flags that point node-health at it.
    pub flags: [String; 3],
    script: Arc<Mutex<Script>>,
    _serving: JoinSet<()>,
}

impl Webhook {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "ring is what the workspace has")]
        let tls = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)?;
        let [authority, token] =
            ["webhook.crt", "webhook.token"].map(|name| sandbox.folder().join(name));
        std::fs::write(&authority, identity.cert.pem())?;
        std::fs::write(&token, format!("{TOKEN}\n"))?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let flags = [
            format!("--failover-webhook=https://{}{TARGET}", listener.local_addr()?),
            format!("--failover-webhook-ca={}", authority.display()),
            format!("--failover-webhook-token-file={}", token.display()),
        ];
        let (script, mut serving) = (Arc::default(), JoinSet::new());
        serving.spawn(serve(listener, Arc::new(tls).into(), Arc::clone(&script)));
        Ok(Self { flags, script, _serving: serving })
    }

    pub fn answer(&self, answer: Answer) {
        self.script.lock().answer = answer;
    }

    /// How often it was asked to power `node` off.
    pub fn calls(&self, node: &str) -> usize {
        self.script.lock().asked.iter().filter(|asked| *asked == node).count()
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, script: Arc<Mutex<Script>>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, script) = (tls.clone(), script.clone());
        connections.spawn(async move {
            let service = service_fn(|request| respond(request, script.clone()));
            let stream = TokioIo::new(tls.accept(stream).await?);
            anyhow::Ok(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(stream, service)
                    .await?,
            )
        });
    }
}

async fn respond(
    request: Request<Incoming>,
    script: Arc<Mutex<Script>>,
) -> Result<Response<String>, Infallible> {
    let (head, body) = request.into_parts();
    let token = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    if head.uri != TARGET || token != Some(&format!("Bearer {TOKEN}")) {
        let mut refusal = Response::new(format!("not for {}", head.uri));
        *refusal.status_mut() = StatusCode::FORBIDDEN;
        return Ok(refusal);
    }
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let order: Value = serde_json::from_slice(&body).unwrap_or_default();
    script.lock().asked.push(text(&order["node"]).to_owned());
    let answer = script.lock().answer;
    let machine = match answer {
        Answer::Confirm => text(&order["providerID"]),
        Answer::ConfirmAnother => "sandbox://another",
        Answer::Hang => std::future::pending().await,
    };
    let confirmed = json!({"providerID": machine, "poweredOff": true});
    Ok(Response::new(order.clone().with(confirmed).to_string()))
}

//! An OIDC issuer on loopback, with an authority of its own, that takes each refresh token once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use moorage_e2e::Authority;
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

pub const CLIENT: &str = "kubectl";
pub const USER: &str = "ann";

pub struct Issuer {
    pub url: String,
    pub authority: Authority,
    key: KeyPair,
    refreshes: AtomicUsize,
}

impl Issuer {
    pub async fn start() -> Result<(Arc<Self>, AbortOnDropHandle<()>)> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let issuer = Arc::new(Self {
            url: format!("https://{}", listener.local_addr()?),
            authority: Authority::new()?,
            key: KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
            refreshes: AtomicUsize::new(0),
        });
        let (tls, routes) =
            (issuer.authority.issue("issuer")?.acceptor()?, issuer.clone().routes());
        let accepting = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (tls, routes) = (tls.clone(), routes.clone());
                let service = hyper::service::service_fn(move |it| routes.clone().oneshot(it));
                tokio::spawn(async move {
                    let io = TokioIo::new(tls.accept(socket).await?);
                    anyhow::Ok(http1::Builder::new().serve_connection(io, service).await?)
                });
            }
        });
        Ok((issuer, AbortOnDropHandle::new(accepting)))
    }

    fn routes(self: Arc<Self>) -> Router {
        let url = &self.url;
        let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/keys"), "token_endpoint": format!("{url}/token")});
        let (x, y) = self.key.der_bytes()[1..].split_at(32);
        let [x, y] = [x, y].map(|part| URL_SAFE_NO_PAD.encode(part));
        let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "alg": "ES256", "x": x, "y": y}]});
        let token = async move |form: String| {
            let mut fields = form_urlencoded::parse(form.as_bytes());
            if !fields.any(|(key, value)| key == "refresh_token" && value == self.refresh_token()) {
                return Err((StatusCode::BAD_REQUEST, form));
            }
            self.refreshes.fetch_add(1, Ordering::Relaxed);
            let id_token = self.id_token(3600).unwrap_or_default();
            Ok(Json(json!({"id_token": id_token, "refresh_token": self.refresh_token()})))
        };
        Router::new()
            .route("/.well-known/openid-configuration", get(Json(discovery)))
            .route("/keys", get(Json(keys)))
            .route("/token", post(token))
    }

    /// The only one that it takes now.
    pub fn refresh_token(&self) -> String {
        format!("v1:s3cret-refresh-token-{}", self.refreshes.load(Ordering::Relaxed))
    }

    /// A token that ends in `seconds`.
    pub fn id_token(&self, seconds: i64) -> Result<String> {
        let ends = Timestamp::now().as_second() + seconds;
        let claims = json!({"iss": self.url, "aud": CLIENT, "sub": USER, "exp": ends});
        let parts = [json!({"alg": "ES256"}), claims];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        // DER has two integers of any length, and a JWT has each in 32 bytes.
        let der = self.key.sign(signed.as_bytes())?;
        let (r, rest) = der[4..].split_at(der[3].into());
        let signature = [r, &rest[2..]].map(|it| [&[0; 32], it].concat()[it.len()..].to_vec());
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature.concat())))
    }
}

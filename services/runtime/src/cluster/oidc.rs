//! A kubeconfig's `auth-provider: oidc`: an ID token, and its renewal with a refresh token.
//!
//! kube's own neither trusts `idp-certificate-authority` nor uses a proxy, and it keeps the new
//! refresh token to itself. An issuer that rotates those would then lock kubectl out.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use moorage_model::text::{causes, printable};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower::BoxError;
use tracing::subscriber::NoSubscriber;

use super::connector::{CONNECT_TIMEOUT, Connector};
use super::kubeconfig;
use super::proxy::Proxy;
use crate::tls;

/// A token is renewed this many seconds before its end.
const MARGIN: f64 = 10.0;
const LARGEST_ANSWER: usize = 1 << 20;

#[derive(Deserialize)]
struct Discovery {
    token_endpoint: String,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    refresh_token: Option<String>,
}

pub(super) struct Oidc {
    /// The provider's `config`, with the latest tokens.
    config: HashMap<String, String>,
    kubeconfigs: Vec<PathBuf>,
}

impl Oidc {
    pub fn new(config: HashMap<String, String>, kubeconfigs: Vec<PathBuf>) -> Self {
        Self { config, kubeconfigs }
    }

    /// An ID token that has not expired.
    pub async fn id_token(&mut self) -> Result<String, String> {
        if let Some(token) = self.config.get("id-token").filter(|token| is_fresh(token)) {
            return Ok(token.clone());
        }
        let failed = |error: BoxError| format!("cannot renew the OIDC token: {}", causes(&*error));
        let Tokens { id_token, refresh_token } = self.refresh().await.map_err(failed)?;
        let old = self.config.clone();
        self.config.insert("id-token".into(), id_token.clone());
        let rotated = refresh_token.filter(|token| !token.is_empty());
        self.config.extend(rotated.map(|token| ("refresh-token".to_owned(), token)));
        if let Err(why) = kubeconfig::save_tokens(&self.kubeconfigs, &old, &self.config) {
            let warning =
                format!("cannot save the new OIDC tokens, so you may have to log in again: {why}");
            // A command has no log.
            if tracing::dispatcher::get_default(tracing::Dispatch::is::<NoSubscriber>) {
                writeln!(std::io::stderr(), "warning: {}", printable(&warning)).ok();
            }
            tracing::warn!("{warning}");
        }
        Ok(id_token)
    }

    fn setting(&self, key: &str) -> Result<&str, String> {
        let value = self.config.get(key).filter(|value| !value.is_empty());
        value.map(String::as_str).ok_or_else(|| format!("the kubeconfig has no {key}"))
    }

    async fn refresh(&self) -> Result<Tokens, BoxError> {
        let (client, refresh_token) = (self.setting("client-id")?, self.setting("refresh-token")?);
        let issuer = self.setting("idp-issuer-url")?.trim_end_matches('/');
        let get = Request::get(format!("{issuer}/.well-known/openid-configuration"));
        let Discovery { token_endpoint } = self.ask(get.body(String::new())?).await?;

        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let post = |fields: &[(&str, &str)]| {
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(grant.iter().chain(fields))
                .finish();
            Request::post(&token_endpoint)
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form)
        };
        let Ok(secret) = self.setting("client-secret") else {
            return self.ask(post(&[("client_id", client)])?).await;
        };
        // An issuer takes the secret in a header or in the form, and does not say which.
        let escape = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect();
        let login = STANDARD.encode([client, secret].map::<_, String>(escape).join(":"));
        let mut with_header = post(&[])?;
        with_header.headers_mut().insert(AUTHORIZATION, format!("Basic {login}").try_into()?);
        match self.ask(with_header).await {
            Err(_) => self.ask(post(&[("client_id", client), ("client_secret", secret)])?).await,
            tokens => tokens,
        }
    }

    /// An error never quotes the answer, which may hold a token.
    async fn ask<T: DeserializeOwned>(&self, request: Request<String>) -> Result<T, BoxError> {
        let pool = self.connector(request.uri())?.pool(|_| {});
        let (head, body) = pool.request(request.map(Into::into)).await?.into_parts();
        if !head.status.is_success() {
            return Err(format!("the issuer answered {}; log in again", head.status).into());
        }
        let body = Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes();
        serde_json::from_slice(&body).map_err(|_| "the issuer's answer is not OIDC's".into())
    }

    fn connector(&self, url: &Uri) -> Result<Connector, BoxError> {
        let data = self.setting("idp-certificate-authority-data");
        let mut tls = match (data, self.setting("idp-certificate-authority")) {
            (Ok(data), _) => tls::client(&STANDARD.decode(data)?)?,
            (_, Ok(path)) => {
                let pem = std::fs::read(path).map_err(|it| format!("cannot read {path}: {it}"))?;
                tls::client(&pem)?
            }
            _ => tls::public_client()?,
        };
        tls.alpn_protocols.clear();
        let proxy = Proxy::choose(url, None, |name| std::env::var(name).ok())?;
        Ok(Connector { tls, server_name: None, proxy, timeout: CONNECT_TIMEOUT })
    }
}

fn is_fresh(token: &str) -> bool {
    let end = || {
        let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
        serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()
    };
    end().is_some_and(|end| end - MARGIN > Timestamp::now().as_second() as f64)
}

//! A kubeconfig's `auth-provider: oidc`: an ID token, and its renewal with a refresh token.
//!
//! kube's own neither trusts `idp-certificate-authority` nor uses a proxy, and it keeps the new
//! refresh token to itself. An issuer that rotates those would then lock kubectl out.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use moorage_model::text::causes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower::BoxError;

use super::connector::{CONNECT_TIMEOUT, Connector};
use super::proxy::Proxy;
use crate::tls;

/// A token is renewed this many seconds before its end.
const MARGIN: f64 = 10.0;
const LARGEST_ANSWER: usize = 1 << 20;
/// Anything shorter might be some other word of the kubeconfig.
const SHORTEST_TOKEN: usize = 16;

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
        let mut changes = Vec::new();
        for (key, new) in [("id-token", Some(id_token.clone())), ("refresh-token", refresh_token)] {
            changes.extend(
                new.and_then(|new| Some((self.config.insert(key.into(), new.clone())?, new))),
            );
        }
        for path in &self.kubeconfigs {
            if let Err(error) = replace_tokens(path, &changes) {
                tracing::warn!(path = %path.display(), %error, "cannot save the new OIDC tokens");
            }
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

/// Puts each new token where the old one stands, and leaves every other byte of the file as it is.
fn replace_tokens(path: &Path, changes: &[(String, String)]) -> io::Result<()> {
    let Ok(before) = std::fs::read_to_string(path) else { return Ok(()) };
    let mut text = before.clone();
    for (old, new) in changes.iter().filter(|(old, new)| old != new && before.contains(old)) {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
        if old.len().min(new.len()) < SHORTEST_TOKEN || !new.bytes().all(is_plain) {
            return Err(io::Error::other("a token is too short, or would need quoting"));
        }
        text = text.replace(old, new);
    }
    if text == before {
        return Ok(());
    }
    let path = path.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tokens_of_a_kubeconfig_change_and_none_can_add_to_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (old, new) = ("old-0123456789abcdef", "new-0123456789abcdef");
        let config = |token: &str| format!("\u{feff}# mine\r\nrefresh-token: {token}\r\n");
        std::fs::write(&file, config(old)).unwrap();
        let replace = |new: &str| replace_tokens(file.path(), &[(old.into(), new.into())]);
        assert!(replace(&format!("{new}\nexec: {{command: sh}}")).is_err());
        replace(new).unwrap();
        assert_eq!(std::fs::read_to_string(&file).unwrap(), config(new));
    }
}

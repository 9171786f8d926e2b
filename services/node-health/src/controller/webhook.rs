//! Calls the fencing webhook, which powers a machine off and says so.
//!
//! Redirects are not followed. The token and the certificate authority are read for each call, so
//! they can rotate.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use moorage_node_health_core::proof::webhook::{self, NoProof, Target};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

/// The dead node may have held a replica of the webhook, which must not use up the whole timeout.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 64 << 10;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call gave no proof.
#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("cannot use its token file")]
    Token(#[source] Cause),
    #[error("cannot call it")]
    Call(#[source] Cause),
    #[error("it did not answer within {0:?}")]
    TimedOut(Duration),
    #[error(transparent)]
    Answer(#[from] NoProof),
}

/// Checks the flag. Whoever could forge the answer could corrupt volumes, hence the need for TLS.
pub fn parse_url(text: &str) -> Result<Uri, String> {
    let url: Uri = text.parse().map_err(|error| format!("it is not a URL: {error}"))?;
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match url.scheme_str() {
        _ if url.authority().is_some_and(|authority| authority.as_str().contains('@')) => {
            Err("give credentials with --failover-webhook-token-file, not in the URL".into())
        }
        Some("https") => Ok(url),
        Some("http") if loopback => Ok(url),
        _ => Err("it must be an https URL, or http on loopback".into()),
    }
}

pub struct Webhook {
    pub url: Uri,
    pub authority: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub timeout: Duration,
}

impl Webhook {
    /// Returns once the machine is confirmed to be off.
    pub async fn power_off(&self, target: &Target) -> Result<(), WebhookError> {
        let request = serde_json::json!(target);
        let token = self.token().await.map_err(WebhookError::Token)?;
        let (status, body) =
            tokio::time::timeout(self.timeout, self.post(request.to_string(), token))
                .await
                .map_err(|_| WebhookError::TimedOut(self.timeout))?
                .map_err(WebhookError::Call)?;
        Ok(webhook::judge(status.as_u16(), &body, target)?)
    }

    async fn token(&self) -> Result<Option<HeaderValue>, Cause> {
        let Some(path) = &self.token_file else { return Ok(None) };
        let token = tokio::fs::read_to_string(path).await?;
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    async fn tls(&self) -> Result<ClientConfig, Cause> {
        if let Some(path) = &self.authority {
            let mut config = moorage_runtime::tls::client(&tokio::fs::read(path).await?)?;
            config.alpn_protocols.clear();
            return Ok(config);
        }
        #[expect(deprecated, reason = "ring is the one provider that the binary has")]
        let builder = ClientConfig::builder();
        let builder = match self.url.scheme_str() {
            // The system's authorities are not needed, and a small image has none.
            Some("http") => builder.with_root_certificates(RootCertStore::empty()),
            _ => builder.with_platform_verifier()?,
        };
        Ok(builder.with_no_client_auth())
    }

    async fn post(
        &self,
        body: String,
        token: Option<HeaderValue>,
    ) -> Result<(StatusCode, Vec<u8>), Cause> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let https = HttpsConnectorBuilder::new().with_tls_config(self.tls().await?);
        let connector = https.https_or_http().enable_http1().wrap_connector(tcp);
        let mut request =
            Request::post(&self.url).header(CONTENT_TYPE, "application/json").body(body)?;
        request.headers_mut().extend(token.map(|token| (AUTHORIZATION, token)));
        let client = Client::builder(TokioExecutor::new()).build(connector);
        let (head, body) = client.request(request).await?.into_parts();
        Ok((head.status, Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes().into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_only_for_loopback() {
        for (url, accepted) in [
            ("https://fence.example.com/off?rack=2", true),
            ("http://127.0.0.1:8080", true),
            ("http://[::1]:8080/off", true),
            ("http://fence.example.com/off", false),
            ("https://user:secret@fence.example.com", false),
            ("fence.example.com", false),
        ] {
            assert_eq!(parse_url(url).is_ok(), accepted, "{url}");
        }
    }
}

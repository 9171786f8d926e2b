//! The fencing webhook, which powers a machine off and says so.
//!
//! Only a 200 whose body names the same providerID and says `poweredOff` is a proof. Redirects are
//! not followed. The token and the certificate authority are read for each call, so they can rotate.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use serde_json::json;

use crate::record::Record;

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
    #[error("it answered {0}: {1}")]
    Refused(StatusCode, String),
    #[error("its answer is not the expected JSON")]
    Unreadable(#[from] serde_json::Error),
    #[error("it answered for another machine, {0:?}")]
    OtherMachine(String),
    #[error("it did not confirm that the machine is off")]
    StillOn,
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
    pub async fn power_off(&self, record: &Record, provider_id: &str) -> Result<(), WebhookError> {
        let order = json!({
            "node": record.spec.node_name,
            "nodeUID": record.spec.node_uid,
            "providerID": provider_id,
            "failure": record.name,
        });
        let token = self.token().await.map_err(WebhookError::Token)?;
        let (status, body) =
            tokio::time::timeout(self.timeout, self.post(order.to_string(), token))
                .await
                .map_err(|_| WebhookError::TimedOut(self.timeout))?
                .map_err(WebhookError::Call)?;
        judge(status, &body, provider_id)
    }

    async fn token(&self) -> Result<Option<HeaderValue>, Cause> {
        let Some(path) = &self.token_file else { return Ok(None) };
        let token = tokio::fs::read_to_string(path).await?;
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    /// kube's client is the one HTTPS client that the binary has. This one carries none of the
    /// cluster's credentials.
    async fn post(
        &self,
        body: String,
        token: Option<HeaderValue>,
    ) -> Result<(StatusCode, Vec<u8>), Cause> {
        let mut origin = self.url.clone().into_parts();
        let path = origin.path_and_query.replace("/".parse()?);
        let mut config = kube::Config::new(Uri::from_parts(origin)?);
        config.default_retry = false;
        config.root_cert_file.clone_from(&self.authority);
        if self.authority.is_some() || self.url.scheme_str() == Some("http") {
            // The system's authorities are not needed, and a small image has none.
            config.root_cert = Some(Vec::new());
        }
        let mut request = Request::post(path.map(Uri::from).unwrap_or_default())
            .header(CONTENT_TYPE, "application/json")
            .body(body.into_bytes().into())?;
        request.headers_mut().extend(token.map(|token| (AUTHORIZATION, token)));
        let (head, body) = kube::Client::try_from(config)?.send(request).await?.into_parts();
        Ok((head.status, Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes().into()))
    }
}

fn judge(status: StatusCode, body: &[u8], provider_id: &str) -> Result<(), WebhookError> {
    #[derive(Deserialize)]
    struct Answer {
        #[serde(rename = "providerID")]
        provider_id: String,
        #[serde(rename = "poweredOff")]
        powered_off: bool,
    }
    if status != StatusCode::OK {
        return Err(WebhookError::Refused(status, String::from_utf8_lossy(body).trim().into()));
    }
    match serde_json::from_slice(body)? {
        Answer { provider_id: other, .. } if other != provider_id => {
            Err(WebhookError::OtherMachine(other))
        }
        Answer { powered_off: false, .. } => Err(WebhookError::StillOn),
        Answer { powered_off: true, .. } => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_for_the_same_machine_is_a_proof() {
        let yes = r#"{"providerID": "m1", "poweredOff": true, "more": 1}"#;
        for (status, body, proof) in [
            (200, yes, true),
            (202, yes, false),
            (302, yes, false),
            (200, "", false),
            (200, r#"{"poweredOff": true}"#, false),
            (200, r#"{"providerID": "m1"}"#, false),
            (200, r#"{"providerID": "m2", "poweredOff": true}"#, false),
            (200, r#"{"providerID": "m1", "poweredOff": false}"#, false),
            (200, r#"{"providerID": "m1", "poweredOff": "true"}"#, false),
        ] {
            let verdict = judge(StatusCode::from_u16(status).unwrap(), body.as_bytes(), "m1");
            assert_eq!(verdict.is_ok(), proof, "{status} {body}");
        }
    }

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

//! The user's token and client certificate, renewed when they expire or are rejected.
//!
//! One renewal runs at a time, and all who wait share its outcome. Errors are text made here, and
//! never hold a credential.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use kube::client::middleware::AuthLayer;
use kube::client::{AuthError, ConfigExt};
use kube::config::{AuthInfo, ExecConfig};
use moorage_model::text::causes;
use rustls::ClientConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceExt};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

use super::oidc::Oidc;
use super::plugin;
use crate::tls;

/// How often files and providers are asked again. Those renew a token 10 s before its end.
const RECHECK: Duration = Duration::from_secs(5);
/// No renewal comes sooner after the last, whatever the clock or the server says.
const RENEWAL_GAP: Duration = Duration::from_secs(1);
/// Long enough for a login in a browser. A plugin that hangs must not hold a service up for ever.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(300);

/// What is shown to a server.
#[derive(Default)]
pub struct Credential {
    pub authorization: Option<HeaderValue>,
    certificate: Option<Arc<CertifiedKey>>,
    expires: Option<Timestamp>,
}

impl Credential {
    /// Has `tls` present the certificate, if there is one.
    pub fn present(&self, tls: &mut ClientConfig) {
        if let Some(certificate) = &self.certificate {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate.clone()));
        }
    }

    /// Whether a connection that was made with `other` still serves.
    pub fn has_certificate_of(&self, other: &Self) -> bool {
        self.certificate.as_ref().map(|it| &it.cert)
            == other.certificate.as_ref().map(|it| &it.cert)
    }

    /// MicroK8s issues these. The API server takes them, and rustls as a server does not.
    pub fn has_v1_certificate(&self) -> bool {
        let leaf = self.certificate.as_ref().and_then(|it| it.cert.first());
        leaf.and_then(|der| X509Certificate::from_der(der).ok())
            .is_some_and(|(_, it)| it.version() == X509Version::V1)
    }
}

/// Gives the `Authorization` header of one of kube's own methods, such as a password.
type Provider =
    BoxCloneSyncService<http::Request<String>, http::Response<Option<HeaderValue>>, BoxError>;

#[derive(Default)]
struct Source {
    user: AuthInfo,
    token_file: Option<PathBuf>,
    token_file_was_read: AtomicBool,
    plugin: Option<ExecConfig>,
    oidc: Option<Mutex<Oidc>>,
    provider: Option<Provider>,
}

struct Renewal {
    at: Instant,
    outcome: Result<Arc<Credential>, String>,
    rejected: bool,
}

/// One user's credentials over time.
#[derive(Clone)]
pub struct Credentials {
    source: Arc<Source>,
    last: Arc<Mutex<Option<Renewal>>>,
}

impl Credentials {
    /// The token in the file at `path`, which must be usable now.
    pub fn of_token_file(path: &Path) -> Result<Self, String> {
        Self::new(Source { token_file: Some(path.into()), ..Default::default() })
    }

    /// The credentials of `config`'s user. Its files must be usable now; its plugin is not run yet.
    /// Renewed OIDC tokens are saved in `kubeconfigs`.
    pub fn of(config: &kube::Config, kubeconfigs: Vec<PathBuf>) -> Result<Self, String> {
        let user = config.auth_info.clone();
        // As in kubectl, a token or a certificate makes the plugin needless.
        let needless = user.token.is_some()
            || user.token_file.is_some()
            || user.client_certificate.is_some()
            || user.client_certificate_data.is_some();
        let has_provider = user.auth_provider.is_some() || user.password.is_some();
        let oidc = user.auth_provider.as_ref().filter(|provider| provider.name == "oidc");
        let layer = if has_provider && oidc.is_none() {
            config.auth_layer().map_err(|error| without_output(&error))?
        } else {
            None
        };
        Self::new(Source {
            token_file: user.token_file.as_ref().map(Into::into),
            token_file_was_read: AtomicBool::new(false),
            plugin: user.exec.clone().filter(|_| !needless),
            oidc: oidc.map(|it| Oidc::new(it.config.clone(), kubeconfigs).into()),
            provider: layer.map(provider),
            user,
        })
    }

    fn new(source: Source) -> Result<Self, String> {
        let outcome = Ok(Arc::new(source.stored()?));
        let last =
            source.is_stored().then(|| Renewal { at: Instant::now(), outcome, rejected: false });
        Ok(Self { source: Arc::new(source), last: Arc::new(Mutex::new(last)) })
    }

    /// The credential to use now.
    pub async fn current(&self) -> Result<Arc<Credential>, String> {
        let mut last = self.last.clone().lock_owned().await;
        if let Some(renewal) = last.as_ref().filter(|renewal| self.source.still_holds(renewal)) {
            return renewal.outcome.clone();
        }
        let source = self.source.clone();
        // A task of its own, so that a request's deadline does not cut a login short.
        let renewing = tokio::spawn(async move {
            let late = || Err(format!("no credentials came within {RENEWAL_TIMEOUT:?}"));
            let outcome = timeout(RENEWAL_TIMEOUT, source.renew()).await.unwrap_or_else(|_| late());
            let outcome = match (outcome, last.take()) {
                // Files are missing for a moment while they are replaced, and a pipe reads once.
                (Err(_), Some(Renewal { outcome: Ok(old), .. })) if source.is_stored() => Ok(old),
                (outcome, _) => outcome.map(Arc::new),
            };
            last.insert(Renewal { at: Instant::now(), outcome, rejected: false }).outcome.clone()
        });
        renewing.await.map_err(|error| error.to_string())?
    }

    /// Notes that a server did not accept `credential`, and returns whether another is to be had.
    pub async fn rejected(&self, credential: &Arc<Credential>) -> bool {
        let is_same = |other: &Arc<Credential>| {
            other.authorization == credential.authorization && other.has_certificate_of(credential)
        };
        if let Some(last) = &mut *self.last.lock().await {
            last.rejected |= last.outcome.as_ref().is_ok_and(is_same);
        }
        self.current().await.is_ok_and(|new| !is_same(&new))
    }
}

impl Source {
    fn is_stored(&self) -> bool {
        self.plugin.is_none() && self.oidc.is_none() && self.provider.is_none()
    }

    fn still_holds(&self, Renewal { at, outcome, rejected }: &Renewal) -> bool {
        at.elapsed() < RENEWAL_GAP
            || !rejected
                && outcome.as_ref().is_ok_and(|credential| match self.plugin {
                    Some(_) => credential.expires.is_none_or(|end| Timestamp::now() < end),
                    None => at.elapsed() < RECHECK,
                })
    }

    async fn renew(&self) -> Result<Credential, String> {
        if let Some(plugin) = &self.plugin {
            let status = plugin::run(plugin).await?;
            let pair = status.client_certificate_data.zip(status.client_key_data);
            return Ok(Credential {
                authorization: status
                    .token
                    .map(|token| bearer("the plugin's token", token.as_bytes()))
                    .transpose()?,
                certificate: pair
                    .map(|(chain, key)| certified(chain.as_bytes(), key.as_bytes()))
                    .transpose()?,
                expires: status.expiration_timestamp,
            });
        }
        let mut credential = self.stored()?;
        if let Some(oidc) = &self.oidc {
            let token = oidc.lock().await.id_token().await?;
            credential.authorization = Some(bearer("the OIDC token", token.as_bytes())?);
        } else if let Some(provider) = &self.provider {
            let answer = provider.clone().oneshot(Default::default()).await;
            credential.authorization = answer.map_err(|error| without_output(&*error))?.into_body();
        }
        Ok(credential)
    }

    /// What the kubeconfig and the files that it names hold.
    fn stored(&self) -> Result<Credential, String> {
        let user = &self.user;
        let token =
            user.token.as_ref().map(ExposeSecret::expose_secret).filter(|it| !it.is_empty());
        let in_file = |path: &PathBuf| bearer(&path.display().to_string(), &read(path)?);
        // As in kubectl, the kubeconfig's token serves until the file has given one.
        let has_token = token.is_some() && !self.token_file_was_read.load(Ordering::Relaxed);
        let authorization = match self.token_file.as_ref().map(in_file) {
            Some(outcome) if outcome.is_ok() || !has_token => {
                self.token_file_was_read.store(true, Ordering::Relaxed);
                Some(outcome?)
            }
            _ => token.map(|it| bearer("the kubeconfig's token", it.as_bytes())).transpose()?,
        };
        let chain =
            pem(user.client_certificate_data.as_deref(), user.client_certificate.as_deref())?;
        let key = pem(
            user.client_key_data.as_ref().map(ExposeSecret::expose_secret),
            user.client_key.as_deref(),
        )?;
        let certificate =
            chain.map(|chain| certified(&chain, &key.unwrap_or_default())).transpose()?;
        Ok(Credential { authorization, certificate, expires: None })
    }
}

fn provider(layer: AuthLayer) -> Provider {
    let echo = tower::service_fn(async |request: http::Request<String>| {
        Ok::<_, Infallible>(http::Response::new(request.headers().get(AUTHORIZATION).cloned()))
    });
    Provider::new(layer.layer(echo.map_err(BoxError::from)))
}

/// kube quotes what a provider's command printed, which may be a token.
fn without_output(error: &(dyn std::error::Error + 'static)) -> String {
    let mut chain = std::iter::successors(Some(error), |error| error.source());
    match chain.find_map(|error| error.downcast_ref()) {
        Some(AuthError::AuthExecRun { cmd, out }) => format!("{cmd} failed ({})", out.status),
        _ => causes(error),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn pem(data: Option<&str>, path: Option<&str>) -> Result<Option<Vec<u8>>, String> {
    let Some(data) = data else { return path.map(|path| read(path.as_ref())).transpose() };
    let decoded = STANDARD.decode(data.split_whitespace().collect::<String>());
    decoded.map(Some).map_err(|_| "the kubeconfig's client certificate or key is not base64".into())
}

fn bearer(source: &str, token: &[u8]) -> Result<HeaderValue, String> {
    tls::bearer(token).map_err(|error| format!("cannot use {source}: {error}"))
}

fn certified(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    tls::certified_key(chain, key)
        .map_err(|error| format!("cannot use the client certificate: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_serves_until_the_token_file_has_given_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let mut config = kube::Config::new(http::Uri::from_static("https://localhost"));
        config.auth_info.token_file = Some(path.display().to_string());
        assert!(Credentials::of(&config, vec![]).is_err_and(|it| it.contains("cannot read")));

        config.auth_info.token = Some("inline".into());
        let credentials = Credentials::of(&config, vec![]).unwrap();
        let shown = async || {
            tokio::time::advance(RECHECK).await;
            credentials.current().await.unwrap().authorization.clone().unwrap()
        };
        assert_eq!(shown().await, "Bearer inline");
        std::fs::write(&path, "filed").unwrap();
        assert_eq!(shown().await, "Bearer filed");
        std::fs::remove_file(&path).unwrap();
        assert_eq!(shown().await, "Bearer filed");
    }
}

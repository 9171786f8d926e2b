//! The proxy between us and the API server, chosen by kubectl's rules.

use std::future::ready;
use std::io;
use std::net::IpAddr;

use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use moorage_model::text::causes;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt};

pub(super) type Socket = MaybeHttpsStream<TokioIo<TcpStream>>;

/// A proxy. Its URL may hold a password, so it is shown only by [`Self::name`].
#[derive(Clone)]
pub(super) struct Proxy(Intercept);

impl Proxy {
    /// The kubeconfig's proxy, or else the environment's, unless `server` is exempt from that.
    pub fn choose(
        server: &Uri,
        configured: Option<String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, String> {
        let is_set = |value: &String| !value.is_empty();
        let variable = |name: &str| {
            variable(name).filter(is_set).or_else(|| variable(&name.to_lowercase()).filter(is_set))
        };
        let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        let (name, url) = match (configured.filter(is_set), variable(name)) {
            (Some(url), _) => ("the kubeconfig's proxy-url", url),
            (None, Some(url)) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => {
                (name, url)
            }
            _ => return Ok(None),
        };
        match escape_login(&url)
            .and_then(|url| Matcher::builder().all(url).build().intercept(server))
        {
            Some(proxy) if !proxy.uri().to_string().starts_with("socks4") => Ok(Some(Self(proxy))),
            _ => Err(format!(
                "{name} is not an http, https or socks5 URL, with any /, ? or # in its password escaped"
            )),
        }
    }

    /// Its scheme, host and port.
    pub fn name(&self) -> String {
        self.0.uri().to_string().trim_end_matches('/').to_owned()
    }

    /// A connection to `server` through it.
    pub async fn connect(
        &self,
        connector: HttpsConnector<HttpConnector>,
        server: Uri,
    ) -> Result<Socket, BoxError> {
        let failed = |cause: String| format!("the proxy {} failed: {cause}", self.name());
        let mut uri = self.0.uri().clone();
        let is_socks = uri.scheme_str().is_some_and(|scheme| scheme.starts_with("socks"));
        if is_socks {
            let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(1080));
            uri = format!("http://{host}:{port}").parse()?;
        }
        // Dialled here, as the library's errors leave out why that failed.
        let mut socket =
            Some(connector.oneshot(uri.clone()).await.map_err(|it| failed(causes(&*it)))?);
        let dialled = tower::service_fn(move |_: Uri| {
            ready(socket.take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected)))
        });
        let connected = if is_socks {
            let mut socks = SocksV5::new(uri, dialled);
            if let Some((user, password)) = self.0.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            socks.oneshot(server).await.map_err(|error| error.to_string())
        } else {
            let refused = format!("it refused to connect to {}", server.host().unwrap_or_default());
            let mut tunnel = Tunnel::new(uri, dialled);
            if let Some(credentials) = self.0.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            // The library gives neither the proxy's status nor a type to match.
            let connected = tunnel.oneshot(server).await.map_err(|error| causes(&error));
            connected.map_err(|cause| if cause.ends_with("unsuccessful") { refused } else { cause })
        };
        Ok(connected.map_err(failed)?)
    }
}

/// `url` with its user and password escaped. As in Go, they end at the last `@`. A `/`, `?` or `#`
/// before that leaves it unclear what is the host and what is secret.
fn escape_login(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let Some((login, host)) = rest.rsplit_once('@') else { return Some(url.into()) };
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"%:".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    let escaped: String = login.bytes().map(escape).collect();
    (!login.contains(['/', '?', '#'])).then(|| format!("{scheme}://{escaped}@{host}"))
}

/// The matcher knows domains and CIDRs. Go also exempts loopback, and reads ports and wildcards.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", server.port_u16().unwrap_or(usual_port));
    host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        || no_proxy.split(',').map(str::trim).any(|entry| {
            let name = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['*', '[', ']']);
            entry == "*"
                || Matcher::builder().all("proxy").no(name).build().intercept(server).is_none()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(
        server: &str,
        configured: Option<&str>,
        no_proxy: &str,
    ) -> Result<Option<String>, String> {
        let variable = |name: &str| match name {
            "https_proxy" => Some("ann:secret@proxy:3128".into()),
            "NO_PROXY" => Some(no_proxy.into()),
            _ => None,
        };
        let proxy = Proxy::choose(&server.parse().unwrap(), configured.map(Into::into), variable)?;
        Ok(proxy.map(|proxy| proxy.name()))
    }

    #[test]
    fn the_environments_proxy_is_used_unless_the_server_is_exempt() {
        for (server, no_proxy, proxied) in [
            ("https://api.example.com", "", true),
            ("https://api.example.com", "ample.com,,other", true),
            ("https://api.example.com:6443", "api.example.com:443", true),
            ("https://api.example.com:6443", "a, api.example.com:6443", false),
            ("https://api.example.com", "example.com", false),
            ("https://api.example.com", "*.example.com", false),
            ("https://10.96.0.1", "10.96.0.0/12", false),
            ("https://10.96.0.1", "*", false),
            ("https://[fd00::1]:443", "fd00::/8", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://localhost", "", false),
            ("http://api.example.com", "", false),
        ] {
            let expected = proxied.then(|| "http://proxy:3128".into());
            assert_eq!(chosen(server, None, no_proxy), Ok(expected), "{server} {no_proxy}");
        }
    }

    #[test]
    fn a_password_ends_at_the_last_at_sign_and_needs_no_escapes() {
        for (written, meant) in [("a@b", "a@b"), ("a%40b", "a@b"), ("a ^|:é", "a ^|:é")] {
            let url = format!("socks5://ann:{written}@[::1]:9");
            let proxy = Proxy::choose(&Uri::from_static("https://api"), Some(url), |_| None);
            let proxy = proxy.unwrap().unwrap();
            assert_eq!(proxy.name(), "socks5://[::1]:9");
            assert_eq!(proxy.0.raw_auth(), Some(("ann", meant)));
        }
    }

    #[test]
    fn the_kubeconfigs_proxy_is_always_used_and_a_bad_one_is_not_quoted() {
        let socks = chosen("https://127.0.0.1", Some("socks5://ann:secret@bastion"), "*");
        assert_eq!(socks, Ok(Some("socks5://bastion".into())));
        for url in ["ftp://ann:secret@proxy", "http://ann:secret/a@proxy", "ann:secret#@proxy"] {
            let error = chosen("https://api", Some(url), "").unwrap_err();
            assert!(error.contains("proxy-url") && !error.contains("secret"), "{error}");
        }
    }
}

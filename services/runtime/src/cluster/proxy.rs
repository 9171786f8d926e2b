//! The proxy between us and the API server, chosen by kubectl's rules.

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
        match Matcher::builder().all(url).build().intercept(server) {
            Some(proxy)
                if !proxy.uri().to_string().contains('@')
                    && !proxy.uri().to_string().starts_with("socks4") =>
            {
                Ok(Some(Self(proxy)))
            }
            _ => Err(format!(
                "{name} is not an http, https or socks5 URL, with any @ in its password escaped"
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
        let uri = self.0.uri();
        let connected = if uri.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
            let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(1080));
            let mut socks = SocksV5::new(format!("http://{host}:{port}").parse()?, connector);
            if let Some((user, password)) = self.0.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            socks.oneshot(server).await.map_err(|error| error.to_string())
        } else {
            let mut tunnel = Tunnel::new(uri.clone(), connector);
            if let Some(credentials) = self.0.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            tunnel.oneshot(server).await.map_err(|error| causes(&error))
        };
        connected.map_err(|cause| format!("the proxy {} failed: {cause}", self.name()).into())
    }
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
    fn the_kubeconfigs_proxy_is_always_used_and_a_bad_one_is_not_quoted() {
        let socks = chosen("https://127.0.0.1", Some("socks5://ann:secret@bastion"), "*");
        assert_eq!(socks, Ok(Some("socks5://bastion".into())));
        for url in ["ftp://ann:secret@proxy", "http://ann:a@secret@proxy"] {
            let error = chosen("https://api", Some(url), "").unwrap_err();
            assert!(error.contains("proxy-url") && !error.contains("secret"), "{error}");
        }
    }
}

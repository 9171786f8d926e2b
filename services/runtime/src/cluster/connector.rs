//! Connections to a server, directly or through a proxy.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::Uri;
use http_body_util::Full;
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt};

use super::proxy::{Proxy, Socket};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Lets the kernel find a connection in the pool that a firewall has forgotten.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) type Pool =
    Client<BoxCloneSyncService<Uri, MaybeHttpsStream<Socket>, io::Error>, Full<Bytes>>;

/// The way to one server.
pub(super) struct Connector {
    /// Without a client certificate. As in kubectl, an `https` proxy is trusted by it too.
    pub tls: ClientConfig,
    pub server_name: Option<ServerName<'static>>,
    pub proxy: Option<Proxy>,
    pub timeout: Duration,
}

impl Connector {
    /// A new pool of connections. `identify` may add a certificate, which only the server is shown.
    pub fn pool(&self, identify: impl FnOnce(&mut ClientConfig)) -> Pool {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        let (first_hop, proxy) =
            (HttpsConnector::from((tcp.clone(), self.tls.clone())), self.proxy.clone());
        let socket = tower::service_fn(move |server: Uri| {
            let (first_hop, tcp, proxy) = (first_hop.clone(), tcp.clone(), proxy.clone());
            async move {
                match proxy {
                    Some(proxy) => proxy.connect(first_hop, server).await,
                    None => Ok(Socket::Http(tcp.oneshot(server).await?)),
                }
            }
        });
        let mut tls = self.tls.clone();
        // A resumed session would carry the old certificate over.
        tls.resumption = rustls::client::Resumption::default();
        identify(&mut tls);
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = &self.server_name {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let limit = self.timeout;
        let through =
            self.proxy.as_ref().map(|proxy| format!(" through the proxy {}", proxy.name()));
        let late = format!("connecting{} timed out after {limit:?}", through.unwrap_or_default());
        let https = https.enable_http1().wrap_connector(socket);
        let connector = tower::service_fn(move |server| {
            let (connecting, late) = (https.clone().call(server), late.clone());
            timeout(limit, connecting).map(|connected| match connected {
                Ok(connected) => connected.map_err(io::Error::other),
                Err(_) => Err(io::Error::other(late)),
            })
        });
        Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(BoxCloneSyncService::new(connector))
    }
}

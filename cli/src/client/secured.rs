//! A TLS connection that carries the kubeconfig's credentials.
//!
//! They go only to a server that `--server-ca` vouches for. What the kubeconfig says about trusting
//! the API server, `insecure-skip-tls-verify` included, has no bearing on that.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use moorage_runtime::cluster::ClusterArgs;
use moorage_runtime::peer::Address;
use moorage_runtime::{Connection, connection, tls};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::Endpoint;
use tower::{BoxError, Layer, ServiceExt};

pub async fn connect(
    endpoint: Endpoint,
    address: Address,
    authorities: &Path,
    cluster: &ClusterArgs,
) -> anyhow::Result<Connection> {
    let unusable = || format!("cannot use --server-ca ({})", authorities.display());
    let pem = std::fs::read(authorities).with_context(unusable)?;
    let mut client = tls::client(&pem).map_err(|error| anyhow!(error)).with_context(unusable)?;

    let user = cluster.config().await?;
    // To drop it silently would act with other permissions than the user chose.
    ensure!(
        user.auth_info.impersonate.is_none(),
        "the kubeconfig impersonates a user (`as`), which Moorage does not support"
    );
    let unusable = "cannot use the kubeconfig's credentials";
    client.client_auth_cert_resolver =
        user.rustls_client_config().context(unusable)?.client_auth_cert_resolver;
    let tokens = user.auth_layer().context(unusable)?;

    let unreachable = format!(
        "cannot reach Moorage at {} over TLS; check that it serves TLS there, with a certificate \
         from an authority in --server-ca",
        address.socket
    );
    let connector = TlsConnector::from(Arc::new(client));
    let connector = tower::service_fn(move |_| {
        let (connector, address) = (connector.clone(), address.clone());
        async move {
            let socket = TcpStream::connect(&address.socket).await?;
            socket.set_nodelay(true)?;
            connector.connect(address.name, socket).await.map(TokioIo::new)
        }
    });
    let channel = endpoint.connect_with_connector(connector).await.context(unreachable)?;
    Ok(match tokens {
        Some(tokens) => connection(tokens.layer(channel.map_err(BoxError::from))),
        None => connection(channel),
    })
}

//! Plain HTTP to a loopback address, on a new connection each time.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use http::header::HOST;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::wait::WAIT_TIMEOUT;

/// The status and body of `GET path`.
pub async fn http_get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let response = http_send(address, Request::get(path).body(String::new())?).await?;
    Ok((response.status().as_u16(), response.into_body()))
}

/// Sends any request. `Host` is filled in where it is missing.
pub async fn http_send(
    address: SocketAddr,
    mut request: Request<String>,
) -> Result<Response<String>> {
    let title = format!("{} http://{address}{}", request.method(), request.uri());
    request.headers_mut().entry(HOST).or_insert(address.to_string().try_into()?);
    let exchange = async {
        let stream = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        anyhow::Ok(Response::from_parts(head, String::from_utf8_lossy(&body).into_owned()))
    };
    timeout(WAIT_TIMEOUT, exchange).await.context("no answer").flatten().context(title)
}

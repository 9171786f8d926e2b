//! An HTTP, HTTPS and SOCKS 5 proxy on loopback that asks for a password, and leads only to the API server.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use moorage_e2e::Sandbox;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// The name by which it knows the API server. Nobody else can resolve it.
pub const SERVER: &str = "api.cluster.invalid";
/// Its user and password, as a URL has them.
pub const LOGIN: &str = "ann:s3cret%40";
const TLS_HANDSHAKE: u8 = 22;

pub async fn start(sandbox: &Sandbox) -> Result<(SocketAddr, AbortOnDropHandle<()>)> {
    let (address, api_server) = (sandbox.free_address()?, sandbox.api_server_address());
    let (listener, tls) = (TcpListener::bind(address).await?, sandbox.tls_acceptor()?);
    let accepting = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, tls) = (BufReader::new(client), tls.clone());
            tokio::spawn(async move {
                match client.fill_buf().await?.first() {
                    Some(&TLS_HANDSHAKE) => {
                        carry(BufReader::new(tls.accept(client).await?), api_server).await
                    }
                    _ => carry(client, api_server).await,
                }
            });
        }
    });
    Ok((address, AbortOnDropHandle::new(accepting)))
}

async fn carry(
    mut client: impl AsyncBufRead + AsyncWrite + Unpin,
    api_server: SocketAddr,
) -> Result<()> {
    if client.fill_buf().await?.first() == Some(&5) {
        field(&mut client, 1).await?;
        client.write_all(&[5, 2]).await?;
        ensure!(
            field(&mut client, 1).await? == b"ann" && field(&mut client, 0).await? == b"s3cret@"
        );
        client.write_all(&[1, 0]).await?;
        ensure!(field(&mut client, 4).await? == SERVER.as_bytes());
        client.read_u16().await?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    } else {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(client.read_line(&mut head).await? > 0);
        }
        if !head.starts_with(&format!("CONNECT {SERVER}:")) {
            return Ok(client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await?);
        }
        if !head.contains("Basic YW5uOnMzY3JldEA=") {
            return Ok(client.write_all(b"HTTP/1.1 407 Who?\r\n\r\n").await?);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(api_server).await?).await?;
    Ok(())
}

/// A field of SOCKS that starts with its length, after `skip` other bytes.
async fn field(client: &mut (impl AsyncBufRead + Unpin), skip: usize) -> Result<Vec<u8>> {
    client.read_exact(&mut vec![0; skip]).await?;
    let mut value = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut value).await?;
    Ok(value)
}

//! What happens past the stated limits.

use anyhow::{Result, ensure};
use futures::future::{join_all, select_all};
use moorage_e2e::{Sandbox, Service, eventually};
use moorage_proto::volumecache::v1 as api;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tonic::{Code, Status};

use crate::volume_cache::{declare, leader, leads, reads};

fn is_exhausted(status: &Status, cause: &str) -> bool {
    status.code() == Code::ResourceExhausted && status.message().contains(cause)
}

async fn a_flood_of_connections_keeps_no_other_address_out(
    sandbox: &Sandbox,
    cache: &Service,
) -> Result<()> {
    let flags = ["--volume-cache", &cache.address(), "--max-connections=20"];
    let gateway = sandbox.serve("gateway", &flags).await?;
    gateway.ready().await?;
    let open = async |from: &str| {
        let socket = TcpSocket::new_v4()?;
        socket.bind(format!("{from}:0").parse()?)?;
        let mut socket = BufReader::new(socket.connect(gateway.socket_address()).await?);
        socket.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").await?;
        ensure!(socket.fill_buf().await?.starts_with(b"HTTP/1.1"), "it was closed");
        Ok(socket)
    };
    let flood: Vec<_> = join_all((0..40).map(|_| open("127.0.0.2"))).await;
    assert_eq!(flood.iter().flatten().count(), 20);
    open("127.0.0.3").await?;
    drop(flood);
    eventually("a closed connection frees its place", || open("127.0.0.2")).await.map(drop)
}

#[tokio::test]
async fn past_a_limit_the_answer_names_it_and_the_service_goes_on() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let cache = leader(&sandbox, &["--max-streams", "2"]).await?;
    let gateway = sandbox.serve("gateway", &["--volume-cache", &cache.address()]).await?;
    leads(&gateway).await?;

    for service in [&cache, &gateway] {
        let status = declare(service, &"x".repeat(5 << 20)).await.unwrap_err();
        ensure!(is_exhausted(&status, "4 MiB"), "{status}");
    }

    let watch = async || reads(&gateway).watch_volumes(api::WatchVolumesRequest::default()).await;
    let open = (watch().await?, watch().await?);
    let status = watch().await.unwrap_err();
    ensure!(is_exhausted(&status, "--max-streams"), "{status}");
    declare(&gateway, "unary calls go on").await?;
    drop(open);
    eventually("a closed stream frees its place", || async { Ok(watch().await?) }).await?;

    // Two announce most of the budget for bodies. The one that comes second is refused at once.
    let head = format!(
        "POST /extender/filter HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n",
        200 << 20
    );
    let announce = || {
        Box::pin(async {
            let mut socket = BufReader::new(TcpStream::connect(gateway.address()).await?);
            socket.write_all(head.as_bytes()).await?;
            anyhow::Ok(socket.lines().next_line().await?.unwrap_or_default())
        })
    };
    let (answer, _, _held) = select_all([announce(), announce()]).await;
    assert_eq!(answer?, "HTTP/1.1 429 Too Many Requests");
    declare(&gateway, "small calls go on").await?;

    a_flood_of_connections_keeps_no_other_address_out(&sandbox, &cache).await?;

    let slow = sandbox
        .serve("gateway", &["--volume-cache", &cache.address(), "--max-request-rate", "2"])
        .await?;
    slow.ready().await?;
    let client = reads(&slow);
    let burst =
        (0..50).map(async |_| client.clone().list_nodes(api::ListNodesRequest::default()).await);
    let answers = join_all(burst).await;
    ensure!(answers.iter().any(|answer| {
        answer.as_ref().is_err_and(|status| is_exhausted(status, "--max-request-rate"))
    }));
    eventually("the next second has room", || async {
        Ok(client.clone().list_nodes(api::ListNodesRequest::default()).await?)
    })
    .await?;
    Ok(())
}

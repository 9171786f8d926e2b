//! What happens past the stated limits.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, select_all, try_join_all};
use moorage_e2e::{Process, Sandbox, Service, binary, eventually, http_get};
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

/// A gateway under `prlimit`, with its address and its admin address.
async fn confined(
    sandbox: &Sandbox,
    cache: &Service,
    limit: &str,
) -> Result<(Process, SocketAddr, SocketAddr)> {
    let (address, admin) = (sandbox.free_address()?, sandbox.free_address()?);
    let gateway = sandbox
        .command("prlimit")
        .arg(limit)
        .arg(binary::locate().await?)
        .args(["serve", "gateway", "--max-body-mib=32", "--volume-cache", &cache.address()])
        .args([format!("--listen={address}"), format!("--admin-listen={admin}")])
        // Each thread's stack counts as data.
        .env("TOKIO_WORKER_THREADS", "2")
        .spawn("gateway")
        .await?;
    gateway.until("it is ready", || answers(admin, "/readyz")).await?;
    Ok((gateway, address, admin))
}

async fn answers(address: SocketAddr, path: &str) -> Result<()> {
    let (status, body) = http_get(address, path).await?;
    ensure!(status == 200, "{status}: {body}");
    Ok(())
}

async fn a_flood_on_one_port_leaves_files_for_the_other_and_for_probes(
    sandbox: &Sandbox,
    cache: &Service,
) -> Result<()> {
    moorage_runtime::server::raise_file_limit();
    let (gateway, address, admin) = confined(sandbox, cache, "--nofile=256").await?;
    let flood = async |port: SocketAddr| {
        let mut held = Vec::new();
        for _ in 0..270 {
            held.push(TcpStream::connect(port).await?);
        }
        anyhow::Ok(held)
    };
    let _on_admin = flood(admin).await?;
    answers(admin, "/healthz").await?;
    answers(address, "/").await?;
    let _on_both = (flood(address).await?, flood(admin).await?);
    answers(admin, "/healthz").await?;
    let log = gateway.log();
    ensure!(log.contains("the admin port is full") && !log.contains("cannot accept"), "{log}");
    gateway.kill().await.map(drop)
}

async fn bodies_of_six_times_the_memory_cap_are_refused_and_the_gateway_lives(
    sandbox: &Sandbox,
    cache: &Service,
) -> Result<()> {
    const CAP: usize = 256 << 20;
    const BODY: usize = 24 << 20;
    let (gateway, address, admin) = confined(sandbox, cache, &format!("--data={CAP}")).await?;
    let question = r#"{"Pod": {"metadata": {"name": "db", "namespace": "default"}, "spec": {"containers": [{"name": "db"}]}}, "NodeNames": ["a"]}"#;
    let head = format!(
        "POST /extender/filter HTTP/1.1\r\nhost: localhost\r\ncontent-length: {BODY}\r\n\r\n"
    );
    let all_but_a_byte = head + question + &" ".repeat(BODY - question.len() - 1);
    // No body is complete before all are sent, so whatever is let in is held at the same time.
    let begin = async |_| {
        let mut socket = TcpStream::connect(address).await?;
        // A refusal closes the connection, and can still be read.
        socket.write_all(all_but_a_byte.as_bytes()).await.ok();
        anyhow::Ok(socket)
    };
    let mut statuses = Vec::new();
    for mut socket in try_join_all((0..6 * CAP / BODY).map(begin)).await? {
        socket.write_all(b" ").await.ok();
        statuses.extend(BufReader::new(socket).lines().next_line().await?);
    }
    let count = |code: &str| statuses.iter().filter(|line| line.contains(code)).count();
    assert_eq!((count("200"), count("429")), (1, 63), "{statuses:?}\n{}", gateway.log());
    answers(admin, "/healthz").await?;
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak")?;
    println!("the gateway's resident memory peaked at {}", peak.trim());
    gateway.kill().await.map(drop)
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
    a_flood_on_one_port_leaves_files_for_the_other_and_for_probes(&sandbox, &cache).await?;
    bodies_of_six_times_the_memory_cap_are_refused_and_the_gateway_lives(&sandbox, &cache).await?;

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

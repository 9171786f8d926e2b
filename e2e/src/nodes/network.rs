//! The nodes' network: a router with a bridge, cluster DNS, and no route out.
//!
//! The control plane is on the host's loopback. Two unix sockets join it to the router. Through one,
//! nodes and pods reach the API server. Through the other the API server reaches kubelets, by
//! HTTP CONNECT, as it does where a control plane is hosted.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::containment::Containment;
use super::namespaces::Namespaces;
use crate::kubernetes::objects;
use crate::sandbox::{Builder, Sandbox};
use crate::tools;

pub(super) const ROUTER: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
pub(super) const PODS: &str = "10.244.0.0/16";
const API_SERVER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(ROUTER, 6443));
/// The first of the control plane's Service addresses.
const API_SERVICE: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

/// As kubeadm's, but with nowhere to forward other names.
const COREFILE: &str = ".:53 {
    errors
    kubernetes cluster.local {
        kubeconfig /run/kubeconfig sandbox
        ttl 30
    }
    cache 30
    loadbalance
}";

/// The addresses of the node with this number.
#[derive(Clone, Copy)]
pub(super) struct Port(pub(super) u8);

impl Port {
    pub(super) fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 200, 0, 10 + self.0)
    }

    pub(super) fn pods(self) -> String {
        format!("10.244.{}.0/24", self.0)
    }

    fn link(self) -> String {
        format!("port{}", self.0)
    }
}

pub(super) struct Network {
    pub(super) router: Namespaces,
}

impl Network {
    /// Prepares a control plane to be joined to the network.
    pub(super) fn configure(mut builder: Builder, within: &Containment) -> Result<Builder> {
        let file = within.folder.join("egress.json");
        let transport = json!({"uds": {"udsName": egress_socket(within)}});
        let connection = json!({"proxyProtocol": "HTTPConnect", "transport": transport});
        let config = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        });
        std::fs::write(&file, config.to_string())?;
        builder.api_server_addresses = vec![ROUTER, API_SERVICE];
        Ok(builder
            .api_server_flag(&format!("--egress-selector-config-file={}", file.display()))
            .api_server_flag("--kubelet-preferred-address-types=InternalIP")
            .controller_manager_flag("--controllers=endpointslice-controller"))
    }

    pub(super) async fn start(
        sandbox: &Sandbox,
        within: &Containment,
        tasks: &mut JoinSet<()>,
    ) -> Result<Self> {
        let router = Namespaces::start(sandbox.host(), within, "router").await?;
        // A bridge without an address of its own takes its ports', which change with each boot.
        let bridge =
            "ip link add br0 up address 02:00:00:00:00:01 type bridge; ip addr add $1/24 dev br0";
        router.sh(bridge, &[&ROUTER.to_string()]).await?;

        let (inward, api_server) =
            (UnixListener::bind(router.path("/run/api"))?, sandbox.api_server_address());
        tasks.spawn(serve(inward, move |mut caller| async move {
            let mut server = TcpStream::connect(api_server).await?;
            server.set_nodelay(true)?;
            Ok(copy_bidirectional(&mut caller, &mut server).await.map(drop)?)
        }));
        let listen = format!("TCP-LISTEN:{},fork,nodelay,backlog=128", API_SERVER.port());
        router.spawn("socat", [&listen, "UNIX-CONNECT:/run/api"]).await?;
        let endpoints = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": "kubernetes"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [ROUTER]}],
            "ports": [{"name": "https", "port": API_SERVER.port()}],
        });
        let slice =
            objects::object("discovery.k8s.io/v1", "EndpointSlice", "kubernetes", endpoints);
        sandbox.create(&slice).await?;

        let inside = router.clone();
        let outward = UnixListener::bind(egress_socket(within))?;
        tasks.spawn(serve(outward, move |caller| tunnel(inside.clone(), caller)));

        std::fs::write(router.path("/run/Corefile"), COREFILE)?;
        std::fs::write(
            router.path("/run/kubeconfig"),
            kubeconfig(sandbox, "coredns", Some("system:masters"))?,
        )?;
        router.spawn(tools::coredns().await?, ["-conf", "/run/Corefile"]).await?;
        Ok(Self { router })
    }

    /// Gives a node that has just booted its `eth0`.
    pub(super) async fn plug_in(&self, port: Port, node: &Namespaces) -> Result<()> {
        let (link, address) = (port.link(), port.address().to_string());
        let cable = r#"ip link del "$1" 2>/dev/null || true
            ip link add "$1" up master br0 type veth peer name eth0 netns "$2"
            ip neigh flush dev br0
            ip route replace "$3" via "$4""#;
        let args = ["-ec", cable, "sh", &link, &node.pid, &port.pods(), &address];
        self.router.in_network("sh").args(args).stdout().await?;
        let configure =
            "ip addr add $1/24 dev eth0; ip link set eth0 up; ip route add default via $2";
        node.sh(configure, &[&address, &ROUTER.to_string()]).await.map(drop)
    }

    /// Lets a node's packets through, or drops them all. Its own link stays up.
    pub(super) async fn set_connected(&self, port: Port, connected: bool) -> Result<()> {
        let master = if connected { "master br0" } else { "nomaster" };
        self.router.sh(&format!("ip link set {} {master}", port.link()), &[]).await.map(drop)
    }
}

/// A kubeconfig that works inside the network.
pub(super) fn kubeconfig(sandbox: &Sandbox, user: &str, group: Option<&str>) -> Result<String> {
    let identity = sandbox.authority().issue_with(user, group, &[])?;
    Ok(sandbox.authority().kubeconfig(API_SERVER, identity.into_kubeconfig_user()))
}

/// Passes each connection to `listener` on to `target`, as a program in `from` would reach it.
pub(super) async fn forward(listener: TcpListener, from: Namespaces, target: SocketAddr) {
    let mut connections = JoinSet::new();
    while let Ok((caller, _)) = listener.accept().await {
        let from = from.clone();
        connections.spawn(async move {
            caller.set_nodelay(true)?;
            let caller = caller.into_std()?;
            caller.set_nonblocking(false)?;
            connect(&from, caller.into(), target).await
        });
    }
}

fn egress_socket(within: &Containment) -> PathBuf {
    within.folder.join("egress")
}

/// Handles each connection in a task of its own.
pub(super) async fn serve<F>(listener: UnixListener, handle: impl Fn(UnixStream) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    while let Ok((caller, _)) = listener.accept().await {
        connections.spawn(handle(caller));
    }
}

/// Answers an HTTP CONNECT. The caller sends nothing more until then.
async fn tunnel(from: Namespaces, mut caller: UnixStream) -> Result<()> {
    let mut head = String::new();
    let mut reader = BufReader::new(&mut caller);
    while !head.ends_with("\r\n\r\n") {
        ensure!(reader.read_line(&mut head).await? > 0, "the request was cut short");
    }
    let target: SocketAddr = head.split(' ').nth(1).context("no target")?.parse()?;
    caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let caller = caller.into_std()?;
    caller.set_nonblocking(false)?;
    connect(&from, caller.into(), target).await
}

/// Joins the socket `caller` to a new connection, until either closes.
async fn connect(from: &Namespaces, caller: OwnedFd, target: SocketAddr) -> Result<()> {
    let target = format!("TCP:{target},nodelay");
    let mut socat = tokio::process::Command::from(
        from.in_network("socat").args(["FD:0", &target]).prepare().await?,
    );
    let mut child =
        socat.stdin(caller).stderr(std::process::Stdio::null()).kill_on_drop(true).spawn()?;
    // It holds a copy of the socket, which would keep that open.
    drop(socat);
    child.wait().await?;
    Ok(())
}

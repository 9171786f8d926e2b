//! A plugin's side of kubelet's plugin registration and of CSI's Node service.
//!
//! The messages are written out here, apart from the agent's, with the fields that real plugins
//! send. So a wrong name or number on either side fails a test.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::Path;

use anyhow::{Context, Result};
use futures::FutureExt;
use http::{Request, Response};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic_prost::ProstCodec;

pub const GET_INFO: &str = "/pluginregistration.Registration/GetInfo";
pub const NODE_GET_INFO: &str = "/csi.v1.Node/NodeGetInfo";

#[derive(Clone, prost::Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub endpoint: String,
    #[prost(string, repeated, tag = "4")]
    pub supported_versions: Vec<String>,
}

#[derive(Clone, prost::Message)]
pub struct NodeInfo {
    #[prost(string, tag = "1")]
    pub node_id: String,
    #[prost(int64, tag = "2")]
    pub max_volumes_per_node: i64,
    #[prost(message, optional, tag = "3")]
    pub accessible_topology: Option<Topology>,
}

#[derive(Clone, prost::Message)]
pub struct Topology {
    #[prost(map = "string, string", tag = "1")]
    pub segments: HashMap<String, String>,
}

#[derive(Clone, prost::Message)]
pub struct NodeCapabilities {
    #[prost(message, repeated, tag = "1")]
    pub capabilities: Vec<NodeCapability>,
}

#[derive(Clone, prost::Message)]
pub struct NodeCapability {
    #[prost(message, optional, tag = "1")]
    pub rpc: Option<Rpc>,
}

#[derive(Clone, prost::Message)]
pub struct Rpc {
    #[prost(int32, tag = "1")]
    pub kind: i32,
}

#[derive(Clone, prost::Message)]
pub struct StageRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "3")]
    pub staging_target_path: String,
    #[prost(message, optional, tag = "4")]
    pub volume_capability: Option<VolumeCapability>,
}

#[derive(Clone, prost::Message)]
pub struct PublishRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "3")]
    pub staging_target_path: String,
    #[prost(string, tag = "4")]
    pub target_path: String,
    #[prost(message, optional, tag = "5")]
    pub volume_capability: Option<VolumeCapability>,
    #[prost(bool, tag = "6")]
    pub readonly: bool,
}

/// To unstage or to unpublish.
#[derive(Clone, prost::Message)]
pub struct ReleaseRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "2")]
    pub path: String,
}

#[derive(Clone, prost::Message)]
pub struct ExpandRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(message, optional, tag = "3")]
    pub capacity_range: Option<Capacity>,
}

/// The least size that an expansion asks for, and the size in its answer.
#[derive(Clone, prost::Message)]
pub struct Capacity {
    #[prost(int64, tag = "1")]
    pub bytes: i64,
}

#[derive(Clone, prost::Message)]
pub struct VolumeCapability {
    #[prost(message, optional, tag = "2")]
    pub mount: Option<Mount>,
}

#[derive(Clone, prost::Message)]
pub struct Mount {
    #[prost(string, repeated, tag = "2")]
    pub mount_flags: Vec<String>,
}

impl PluginInfo {
    pub fn new(kind: &str, name: &str, endpoint: String) -> Self {
        let supported_versions = vec!["1.0.0".into()];
        Self { kind: kind.into(), name: name.into(), endpoint, supported_versions }
    }
}

/// Listens at `socket`, in place of any old one.
pub fn listen(socket: &Path) -> Result<UnixListener> {
    std::fs::create_dir_all(socket.parent().context("a socket needs a folder")?)?;
    if socket.exists() {
        std::fs::remove_file(socket)?;
    }
    UnixListener::bind(socket).with_context(|| socket.display().to_string())
}

/// Listens at `socket`, and returns the server to run.
pub fn serve<A, F>(socket: &Path, answer: A) -> Result<impl Future<Output = ()> + use<A, F>>
where
    A: Fn(Request<Body>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let listener = listen(socket)?;
    let service = tower::service_fn(move |call| answer(call).map(Ok::<_, Infallible>));
    Ok(Server::builder().serve_with_incoming(service, UnixListenerStream::new(listener)).map(drop))
}

/// Answers a call with what `handle` makes of its message.
pub async fn unary<Q, A, F>(call: Request<Body>, mut handle: impl FnMut(Q) -> F) -> Response<Body>
where
    Q: prost::Message + Default + 'static,
    A: prost::Message + 'static,
    F: Future<Output = Result<A, Status>>,
{
    let handler = tower::service_fn(move |request: tonic::Request<Q>| {
        handle(request.into_inner()).map(|answer| answer.map(tonic::Response::new))
    });
    Grpc::new(ProstCodec::<A, Q>::default()).unary(handler, call).await
}

/// Answers a call with `message`, whatever it asks.
pub async fn reply<A>(call: Request<Body>, message: A) -> Response<Body>
where
    A: prost::Message + Clone + 'static,
{
    unary(call, move |()| std::future::ready(Ok(message.clone()))).await
}

//! A simulated CSI node plugin on real unix sockets, and the agent that finds it.
//!
//! The messages are written out here, apart from the agent's, with the fields that real plugins
//! send. So a wrong name or number on either side fails a test.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic::{Response, Status};
use tonic_prost::ProstCodec;

use crate::process::Process;
use crate::sandbox::Sandbox;

const GET_INFO: &str = "/pluginregistration.Registration/GetInfo";
const NODE_GET_INFO: &str = "/csi.v1.Node/NodeGetInfo";

#[derive(Clone, prost::Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    endpoint: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

#[derive(Clone, prost::Message)]
struct NodeInfo {
    #[prost(string, tag = "1")]
    node_id: String,
    #[prost(int64, tag = "2")]
    max_volumes_per_node: i64,
    #[prost(message, optional, tag = "3")]
    accessible_topology: Option<Topology>,
}

#[derive(Clone, prost::Message)]
struct Topology {
    #[prost(map = "string, string", tag = "1")]
    segments: HashMap<String, String>,
}

/// What a [`Plugin`] does when it is asked `NodeGetInfo`.
#[derive(Clone, Debug)]
pub enum Behaviour {
    /// It gives this as `max_volumes_per_node`.
    Report(i64),
    /// It fails with these words.
    Fail(String),
    /// It never answers.
    Hang,
}

struct State {
    info: PluginInfo,
    behaviour: Behaviour,
    polls: usize,
    other_calls: Vec<String>,
}

/// A running plugin. Dropping it is a crash: its socket files stay behind.
pub struct Plugin {
    state: Arc<Mutex<State>>,
    sockets: Vec<PathBuf>,
    servers: JoinSet<()>,
}

impl Plugin {
    /// A CSI plugin that registers at `socket` and answers CSI calls there too.
    pub fn start(socket: &Path, driver: &str, limit: i64) -> Result<Self> {
        Self::of_type("CSIPlugin", socket, driver, limit)
    }

    /// Like [`start`](Self::start), for a type such as `DRAPlugin`.
    pub fn of_type(kind: &str, socket: &Path, name: &str, limit: i64) -> Result<Self> {
        let mut plugin = Self::new(kind, name, String::new(), limit);
        plugin.listen(socket, &[GET_INFO, NODE_GET_INFO])?;
        Ok(plugin)
    }

    /// A CSI plugin at `endpoint` behind a registrar at `socket`, as most are deployed.
    pub fn with_registrar(
        socket: &Path,
        endpoint: &Path,
        driver: &str,
        limit: i64,
    ) -> Result<Self> {
        let mut plugin = Self::new("CSIPlugin", driver, endpoint.display().to_string(), limit);
        plugin.listen(endpoint, &[NODE_GET_INFO])?;
        plugin.listen(socket, &[GET_INFO])?;
        Ok(plugin)
    }

    fn new(kind: &str, name: &str, endpoint: String, limit: i64) -> Self {
        let supported_versions = vec!["1.0.0".into()];
        let info =
            PluginInfo { kind: kind.into(), name: name.into(), endpoint, supported_versions };
        let behaviour = Behaviour::Report(limit);
        let state = State { info, behaviour, polls: 0, other_calls: Vec::new() };
        Self { state: Arc::new(Mutex::new(state)), sockets: Vec::new(), servers: JoinSet::new() }
    }

    fn listen(&mut self, socket: &Path, methods: &'static [&str]) -> Result<()> {
        std::fs::create_dir_all(socket.parent().context("a socket needs a folder")?)?;
        if socket.exists() {
            std::fs::remove_file(socket)?;
        }
        let listener = UnixListener::bind(socket).with_context(|| socket.display().to_string())?;
        let state = self.state.clone();
        let service = tower::service_fn(move |request| answer(state.clone(), methods, request));
        let server =
            Server::builder().serve_with_incoming(service, UnixListenerStream::new(listener));
        self.servers.spawn(async move { drop(server.await) });
        self.sockets.push(socket.to_owned());
        Ok(())
    }

    /// Changes what it does from now on.
    pub fn set(&self, behaviour: Behaviour) {
        self.state.lock().behaviour = behaviour;
    }

    /// Changes the limit that it reports.
    pub fn set_limit(&self, limit: i64) {
        self.set(Behaviour::Report(limit));
    }

    /// How often it was asked `NodeGetInfo`.
    pub fn polls(&self) -> usize {
        self.state.lock().polls
    }

    /// The calls that it got and does not serve, `NotifyRegistrationStatus` among them.
    pub fn other_calls(&self) -> Vec<String> {
        self.state.lock().other_calls.clone()
    }

    /// Ends it in good order: its socket files go.
    pub fn stop(self) -> Result<()> {
        Ok(self.sockets.iter().rev().try_for_each(std::fs::remove_file)?)
    }
}

async fn answer(
    state: Arc<Mutex<State>>,
    methods: &'static [&'static str],
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    let path = request.uri().path();
    if !methods.contains(&path) {
        state.lock().other_calls.push(path.to_owned());
        return Ok(Status::unimplemented(path).into_http());
    }
    if path == GET_INFO {
        let info = state.lock().info.clone();
        return Ok(reply(request, info).await);
    }
    let behaviour = {
        let mut state = state.lock();
        state.polls += 1;
        state.behaviour.clone()
    };
    match behaviour {
        Behaviour::Report(max_volumes_per_node) => {
            let segments = HashMap::from([("rack".to_owned(), "1".to_owned())]);
            let accessible_topology = Some(Topology { segments });
            let info =
                NodeInfo { node_id: "i-0".into(), max_volumes_per_node, accessible_topology };
            Ok(reply(request, info).await)
        }
        Behaviour::Fail(words) => Ok(Status::internal(words).into_http()),
        Behaviour::Hang => std::future::pending().await,
    }
}

async fn reply<M: prost::Message + Clone + 'static>(
    request: http::Request<Body>,
    message: M,
) -> http::Response<Body> {
    let handler =
        tower::service_fn(move |_| std::future::ready(Ok(Response::new(message.clone()))));
    Grpc::new(ProstCodec::<M, ()>::default()).unary(handler, request).await
}

impl Sandbox {
    /// The plugin registration folder of `node`. It exists once a plugin has been started in it.
    pub fn registration_folder(&self, node: &str) -> PathBuf {
        self.folder().join(node).join("registry")
    }

    /// Starts a CSI plugin on `node`, behind a registrar.
    pub fn plugin(&self, node: &str, driver: &str, limit: i64) -> Result<Plugin> {
        let socket = self.registration_folder(node).join(format!("{driver}-reg.sock"));
        let endpoint = self.folder().join(node).join(format!("{driver}.sock"));
        Plugin::with_registrar(&socket, &endpoint, driver, limit)
    }

    /// Starts `moorage agent` for `node`, with no usable kubeconfig.
    pub async fn agent(&self, node: &str, csi_updater: &str) -> Result<Process> {
        self.moorage(&["agent", "--node-name", node, "--csi-updater", csi_updater])
            .arg("--registration-dir")
            .arg(self.registration_folder(node))
            .env("KUBECONFIG", self.folder().join("no-kubeconfig"))
            .spawn(&format!("agent-{node}"))
            .await
    }
}

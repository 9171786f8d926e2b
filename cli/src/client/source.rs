//! Where a command that only reads gets its answers: a running Moorage, a dump, or the cluster.
//!
//! For the last two, volume-cache runs in this process, read-only, and is called as a server is.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use hyper_util::rt::TokioIo;
use indicatif::ProgressBar;
use jiff::Timestamp;
use moorage_model::text::{causes, printable};
use moorage_proto::nodehealth::v1::NodeFailure;
use moorage_proto::volumecache::v1::Gap;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_runtime::server::InProcessConnector;
use moorage_runtime::{Cluster, Host};
use moorage_volume_cache as volume_cache;
use moorage_volume_cache::findings::Extent;
use tonic::transport::Endpoint;
use volume_cache::snapshot::{ReadError, Snapshot};

use super::server::{Connection, ServerArgs, connection};
use super::suggestion::{SourceFlags, flag};
use crate::{dump, input};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Source (without --server or -f, the cluster itself is read)")]
pub struct SourceArgs {
    /// Read a dump: a file, an archive, a folder, or - for standard input. May be repeated
    #[arg(short, long, env = "MOORAGE_FILENAME", value_name = "PATH")]
    filename: Vec<PathBuf>,

    /// When the dump was taken [default: the time that it records, else its objects' latest]
    #[arg(long, env = "MOORAGE_AT", value_name = "RFC3339", requires = "filename")]
    at: Option<Timestamp>,

    #[command(flatten)]
    server: ServerArgs,
}

/// An open source.
pub struct Source {
    pub channel: Connection,
    /// The time that ages count from.
    pub time: Timestamp,
    /// The required kinds that the source leaves out.
    pub gaps: Vec<Gap>,
    pub origin: Origin,
    /// The server, the cluster or the files, for people.
    pub name: String,
    /// What runs in this process to answer.
    pub host: Host,
}

/// What is behind a source.
pub enum Origin {
    Server,
    Cluster(Cluster),
    Dump(Vec<NodeFailure>),
}

/// What is to be read of the cluster itself.
#[derive(Clone, Copy)]
pub enum Need<'a> {
    /// The kinds that say where volumes are.
    Volumes,
    /// Also the optional kinds. What is forbidden cluster-wide is read in `namespace`, which the
    /// question `is_about` or which is only the context's.
    Findings { namespace: Option<&'a str>, is_about: bool },
    /// Enough to explain these.
    Explaining(&'a [Subject]),
}

impl SourceArgs {
    /// Opens the source for questions about the present, or about the dump's time.
    pub async fn open(&self) -> anyhow::Result<Source> {
        self.open_to(false).await
    }

    /// The same, with what findings need.
    pub async fn open_for(&self, need: Need<'_>) -> anyhow::Result<Source> {
        self.open_with(false, need).await
    }

    /// Opens the source, which goes on following the cluster unless it is a dump.
    pub async fn follow(&self) -> anyhow::Result<Source> {
        self.open_with(
            self.filename.is_empty(),
            Need::Findings { namespace: None, is_about: false },
        )
        .await
    }

    /// Like [`Self::open`]; if `watch`, the source goes on following the cluster.
    pub async fn open_to(&self, watch: bool) -> anyhow::Result<Source> {
        self.open_with(watch, Need::Volumes).await
    }

    async fn open_with(&self, watch: bool, need: Need<'_>) -> anyhow::Result<Source> {
        let host = Host::default();
        if let Some(server) = self.server.server.as_ref().filter(|_| self.filename.is_empty()) {
            return Ok(Source {
                channel: self.server.connect().await?,
                time: Timestamp::now(),
                gaps: Vec::new(),
                origin: Origin::Server,
                name: server.clone(),
                host,
            });
        }
        ensure!(
            self.filename.is_empty() || !watch,
            "a dump does not change, so it cannot be watched"
        );
        // A credential plugin may prompt, so it goes before the spinner.
        let cluster =
            if self.filename.is_empty() { Some(self.server.open_cluster().await?) } else { None };
        // It draws only on a terminal.
        let progress = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
        progress.enable_steady_tick(Duration::from_millis(120));

        let (snapshot, origin, name) = if let Some(cluster) = cluster {
            let report =
                |plural: &str, count| progress.set_message(format!("Reading {plural}: {count}"));
            let name = cluster.address().to_owned();
            let snapshot = match need {
                Need::Volumes => Snapshot::read(&cluster, report).await,
                Need::Findings { namespace, is_about } => {
                    Snapshot::read_within(&cluster, namespace, is_about, report).await
                }
                Need::Explaining(subjects) => Snapshot::read_for(&cluster, subjects, report).await,
            };
            let snapshot =
                snapshot.with_context(|| format!("cannot read the cluster at {name}"))?;
            progress.suspend(|| warn_of_refusals(&snapshot));
            (snapshot, Origin::Cluster(cluster), name)
        } else {
            let report = |name: &str| progress.set_message(format!("Reading {}", printable(name)));
            let dump = tokio::task::block_in_place(|| dump::read(&self.filename, report))?;
            for warning in &dump.warnings {
                progress.suspend(|| eprintln!("warning: {}", printable(warning)));
            }
            let names: Vec<_> = self.filename.iter().map(|path| input::name(path)).collect();
            (dump.snapshot, Origin::Dump(dump.failures.into_values().collect()), names.join(", "))
        };
        let time = self.at.or(snapshot.latest_time()).unwrap_or_else(Timestamp::now);
        let mut gaps = snapshot.gaps();
        gaps.kinds.retain(|kind| !kind.is_optional());
        gaps.not_served.clear();
        let gaps = gaps.describe();

        let part = host.part(volume_cache::PART);
        let api = match &origin {
            Origin::Cluster(cluster) if watch => volume_cache::follow(&part, cluster, snapshot),
            Origin::Cluster(cluster) => {
                volume_cache::inspect_with(&part, Some(cluster), snapshot, time)
            }
            _ => volume_cache::inspect(&part, snapshot, time),
        };
        part.readiness().ready().await;
        let (connector, listener) = InProcessConnector::new();
        api.serve(listener).await;
        let connector =
            tower::service_fn(move |_| std::future::ready(connector.connect().map(TokioIo::new)));
        let channel =
            Endpoint::from_static("http://localhost").connect_with_connector(connector).await;
        let channel = connection(channel.context("cannot reach the in-process cache")?);
        Ok(Source { channel, time, gaps, origin, name, host })
    }

    /// The flags that make a suggested command ask where this question was asked.
    pub fn flags(&self) -> SourceFlags {
        let mut flags = SourceFlags::default();
        let cluster = &self.server.cluster;
        flags
            .cluster
            .extend(cluster.kubeconfig.iter().map(|it| flag("--kubeconfig", it.display())));
        flags.cluster.extend(cluster.context.iter().map(|it| flag("--context", it)));
        let overrides = &self.server.overrides;
        flags.cluster.extend(overrides.as_user.iter().map(|it| flag("--as", it)));
        flags.cluster.extend(overrides.as_group.iter().map(|it| flag("--as-group", it)));
        flags.dump.extend(self.filename.iter().map(|it| flag("-f", it.display())));
        flags.dump.extend(self.at.iter().map(|it| flag("--at", it)));
        flags.server = self.server.server.clone().filter(|_| self.filename.is_empty());
        flags.server_ca = self.server.server_ca.as_ref().map(|it| it.display().to_string());
        flags
    }

    /// `name` as `NAMESPACE/NAME`, unless it is that already.
    pub async fn key(&self, name: &str, namespace: Option<&str>) -> String {
        match namespace {
            _ if name.contains('/') => name.into(),
            Some(namespace) => format!("{namespace}/{name}"),
            None => format!("{}/{name}", self.namespace().await),
        }
    }

    /// The namespace for a name that is given without one: the kubeconfig context's, as in kubectl.
    pub async fn namespace(&self) -> String {
        match self.server.cluster.config().await {
            Ok(config) if self.filename.is_empty() => config.default_namespace,
            _ => "default".into(),
        }
    }
}

/// Someone who may read only one namespace is refused many kinds, and gets one line for all.
fn warn_of_refusals(snapshot: &Snapshot) {
    let is_confined = matches!(snapshot.gaps().extent, Extent::Namespace(_));
    let (forbidden, others): (Vec<_>, Vec<_>) =
        snapshot.refusals().partition(|it| is_confined && it.forbidden().is_some());
    if !forbidden.is_empty() {
        let plurals: Vec<_> = forbidden.into_iter().filter_map(ReadError::forbidden).collect();
        eprintln!("warning: you may not list {}", plurals.join(", "));
    }
    for refusal in others {
        eprintln!("warning: {}", printable(&causes(refusal)));
    }
}

impl Source {
    /// Says on standard error which kinds the answer was made without.
    pub fn warn_of_gaps(&self) {
        if !self.gaps.is_empty() {
            let kinds: Vec<_> = self.gaps.iter().map(|gap| &*gap.kind).collect();
            eprintln!("warning: not seen, so taken as absent: {}", kinds.join(", "));
        }
    }
}

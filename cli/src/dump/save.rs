//! `moorage dump`.
//!
//! A dump is one JSON `List` with an object a line, so one that is cut off anywhere does not parse.
//! It is written beside its file and renamed when it is whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::write::GzEncoder;
use indicatif::{ProgressBar, ProgressFinish};
use jiff::Timestamp;
use moorage_model::text::printable;
use moorage_runtime::Cluster;
use moorage_runtime::cluster::{ApiError, ClusterArgs, Overrides, Retry};
use moorage_runtime::watch::Source;
use moorage_volume_cache::objects::Kind;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use super::allow_list::AllowList;
use super::manifest::{self, Listing, Manifest, Outcome};

const CONTENTS: &str = "It holds names, labels, images, and the messages of Events, conditions and \
    stopped containers.\nIt holds no Secret, ConfigMap, env value or command line.";

#[derive(Debug, clap::Args)]
#[command(after_help = "It holds names, labels, images, and the messages of Events, conditions and
stopped containers. It holds no Secret, ConfigMap, env value or command line.

Examples:
  moorage dump cluster.json.gz
  moorage dump shop.json -n shop
  moorage dump - | moorage audit -f -")]
pub struct Args {
    /// Where to save it. A name that ends in .gz is packed, and - is standard output
    #[arg(value_name = "FILE")]
    file: PathBuf,

    /// Save pods, claims, workloads and Events of only this namespace [default: all that you may list]
    #[arg(short, long, env = "MOORAGE_NAMESPACE")]
    namespace: Option<String>,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    overrides: Overrides,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let cluster = Cluster::connect_with(&args.cluster, &args.overrides, Retry::ByClient).await?;
    cluster.log_in().await?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let saved = async {
        let namespace = match args.namespace.clone().filter(|it| !it.is_empty()) {
            None => own_namespace(&cluster, &args.cluster).await,
            named => named,
        };
        save(&cluster, namespace, &args.file).await
    };
    // Dropping the work removes the unfinished file.
    let manifest = tokio::select! {
        manifest = saved => manifest?,
        _ = terminate.recv() => bail!("stopped before the dump was whole"),
        _ = interrupt.recv() => bail!("stopped before the dump was whole"),
    };
    let count: usize = manifest.kinds.values().map(|listing| listing.count).sum();
    let scope = manifest.namespace.map(|it| format!(", of namespace {it} alone,"));
    let place =
        if is_stdout(&args.file) { "standard output".into() } else { args.file.to_string_lossy() };
    let line = format!("Saved {count} objects{} to {place}.", scope.unwrap_or_default());
    eprintln!("{}\n{CONTENTS}", printable(&line));
    Ok(())
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

fn source(cluster: &Cluster, kind: Kind, namespace: Option<&str>) -> Source {
    let (api_version, name, plural) = kind.spelling();
    let source = Source::custom(cluster, api_version, name, plural).in_json();
    // Drivers keep their capacities in a namespace of their own, for pods of any.
    match namespace.filter(|_| kind.is_namespaced() && kind != Kind::Capacity) {
        Some(namespace) => source.within(namespace),
        None => source,
    }
}

/// The kubeconfig's namespace, if the user may list pods there and not everywhere.
async fn own_namespace(cluster: &Cluster, args: &ClusterArgs) -> Option<String> {
    source(cluster, Kind::Pod, None).list("").await.err().filter(|it| it.code() == Some(403))?;
    let own = args.config().await.ok()?.default_namespace;
    source(cluster, Kind::Pod, Some(&own)).list("").await.is_ok().then_some(own)
}

async fn save(
    cluster: &Cluster,
    namespace: Option<String>,
    path: &Path,
) -> anyhow::Result<Manifest> {
    if is_stdout(path) {
        return write(cluster, namespace, &mut stdout()).await;
    }
    let unwritable = || format!("cannot write {}", path.display());
    // A link stays a link, and a pipe or a device is not replaced by a file.
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    let (mut file, unfinished) = if path.exists() && !path.is_file() {
        (File::create(path).with_context(unwritable)?, None)
    } else {
        let folder = target.parent().unwrap_or(Path::new("."));
        let unfinished = tempfile::Builder::new().prefix(".moorage-dump-").tempfile_in(folder);
        let (file, unfinished) = unfinished.with_context(unwritable)?.into_parts();
        (file, Some(unfinished))
    };
    let manifest = if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz")) {
        let mut packed = GzEncoder::new(&mut file, flate2::Compression::default());
        let manifest = write(cluster, namespace, &mut packed).await?;
        packed.finish().with_context(unwritable)?;
        manifest
    } else {
        write(cluster, namespace, &mut file).await?
    };
    if let Some(unfinished) = unfinished {
        file.sync_all().and_then(|()| Ok(unfinished.persist(target)?)).with_context(unwritable)?;
    }
    Ok(manifest)
}

/// Lists the kinds in the order, and with the tolerance, of a question to the cluster itself.
async fn write(
    cluster: &Cluster,
    namespace: Option<String>,
    out: &mut impl Write,
) -> anyhow::Result<Manifest> {
    // It draws only on a terminal, where the dump itself may be going too.
    let progress =
        if stdout().is_terminal() { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    let progress = progress.with_finish(ProgressFinish::AndClear);
    let (mut out, mut kinds) = (BufWriter::new(out), BTreeMap::new());
    writeln!(out, r#"{{"apiVersion":"v1","items":["#)?;
    for &kind in Kind::TABLE {
        let (source, mut count) = (source(cluster, kind, namespace.as_deref()), 0);
        let (_, name, plural) = kind.spelling();
        let listed = list(&source, kind, |object| {
            count += 1;
            progress.set_message(format!("Saving {plural}: {count}"));
            writeln!(out, "{object},")
        });
        let failure = listed.await.context("cannot write the dump")?;
        let outcome = match failure.as_ref().map(ApiError::code) {
            None => Outcome::Listed,
            Some(Some(404)) => Outcome::NotServed,
            Some(Some(403)) => Outcome::Forbidden,
            Some(_) => Outcome::Failed,
        };
        if let Some(error) = failure.filter(|_| outcome != Outcome::NotServed) {
            let words = format!("cannot list {plural}: {error}");
            ensure!(
                outcome == Outcome::Forbidden || kind.is_optional(),
                "{}: {words}",
                cluster.address()
            );
            progress.suspend(|| eprintln!("warning: {}", printable(&words)));
        }
        kinds.insert(name.to_owned(), Listing { outcome, count });
    }
    let is_listed = |kind: &Kind| kinds[kind.spelling().1].outcome == Outcome::Listed;
    let central = [Kind::Pod, Kind::Claim, Kind::PersistentVolume, Kind::Attachment, Kind::Node];
    ensure!(
        central.iter().any(is_listed),
        "there is nothing to save: you may list no pods, claims, volumes, attachments or nodes"
    );

    let version = env!("CARGO_PKG_VERSION").into();
    let manifest = Manifest { time: Timestamp::now(), version, namespace, kinds };
    let last = typed(serde_json::to_value(&manifest)?, manifest::TYPE);
    // As in kubectl's lists the kind comes last, so a cut shows even once this is turned into YAML.
    writeln!(out, "{last}\n],\"kind\":\"List\"}}")
        .and_then(|()| out.flush())
        .context("cannot write the dump")?;
    Ok(manifest)
}

fn typed(mut object: Value, (api_version, kind): (&str, &str)) -> Value {
    (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
    object
}

/// Hands `keep` each object, cut down. Returns the API's error, if that ended the list early.
async fn list(
    source: &Source,
    kind: Kind,
    mut keep: impl FnMut(Value) -> std::io::Result<()>,
) -> std::io::Result<Option<ApiError>> {
    let (allowed, mut token) = (AllowList::of(kind), String::new());
    let (api_version, name, _) = kind.spelling();
    loop {
        let page = match source.list(&token).await {
            Ok(page) => page,
            Err(error) => return Ok(Some(error)),
        };
        for object in page.objects {
            // Most Events say nothing of volumes, and their messages may say anything.
            if kind == Kind::Event && matches!(kind.decode(&object), Ok(None))
                || kind == Kind::Declaration && kind.decode(&object).is_err()
            {
                continue;
            }
            let mut value = match object.json() {
                Ok(fields) => Value::Object(fields),
                Err(error) => return Ok(Some(error.into())),
            };
            allowed.apply(&mut value);
            keep(typed(value, (api_version, name)))?;
        }
        if page.token.is_empty() {
            return Ok(None);
        }
        token = page.token;
    }
}

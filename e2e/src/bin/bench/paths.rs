//! Micro-benchmarks of the way from an object's bytes to an answer, on one thread.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use moorage_model::object::Encoded;
use moorage_model::{name, wire};
use moorage_runtime::Cluster;
use moorage_runtime::cluster::ClusterArgs;
use moorage_runtime::watch::Source;
use moorage_volume_cache::cache::{ALL, Cache};
use moorage_volume_cache::findings::{ClusterState, FindingIndex, Gaps, Releases};
use moorage_volume_cache::objects::Kind;

use crate::fleet::{Args, Fleet};

const KINDS: [Kind; 8] = [
    Kind::CsiDriver,
    Kind::Class,
    Kind::Node,
    Kind::CsiNode,
    Kind::PersistentVolume,
    Kind::Claim,
    Kind::Pod,
    Kind::Attachment,
];

pub async fn run(Args { nodes }: Args) -> Result<()> {
    let fleet = Fleet::start(nodes).await?;
    let args = ClusterArgs { kubeconfig: Some(fleet.kubeconfig().into()), context: None };
    let (cluster, mut lists) = (Cluster::connect(&args).await?, Vec::new());
    for kind in KINDS {
        lists.push((kind, list(&cluster, kind).await?));
    }
    let (volumes, attached): (_, Vec<_>) = (fleet.volumes(), fleet.attached().collect());
    drop(fleet);

    let mut cache = Cache::default();
    println!("{:<24}{:>8}{:>12}{:>12}{:>12}", "EACH", "BYTES", "IDENTIFY", "DECODE", "LINK");
    for (kind, objects) in lists {
        let (keys, identify) = each(&objects, |object| {
            let identity = object.slim::<wire::Header>()?.metadata;
            Ok(name::key(&identity.namespace, &identity.name))
        })?;
        let (records, decode) = each(&objects, |it| kind.decode(it)?.context("it has no record"))?;
        let (_, link) = each(keys.into_iter().zip(records), |(key, record)| {
            cache.graph.apply(key, record);
            Ok(())
        })?;
        if objects.len() >= nodes as usize {
            let (Encoded::Protobuf(bytes) | Encoded::Json(bytes)) = &objects[objects.len() / 2];
            let (name, size) = (kind.spelling().1, bytes.len());
            println!("{name:<24}{size:>8}{identify:>9.2} µs{decode:>9.2} µs{link:>9.2} µs");
        }
    }

    let began = Instant::now();
    let built = cache.settle().volumes.len();
    println!("\nBuild every view: {:.0?}", began.elapsed());
    ensure!(built == volumes, "{built} views were built, not {volumes}");

    let (gaps, releases) = (Gaps::default(), Releases::default());
    let state =
        ClusterState { cache: &cache, gaps: &gaps, releases: &releases, now: Timestamp::now() };
    let began = Instant::now();
    let index = FindingIndex::of(state);
    println!("Audit the fleet: {:.0?}", began.elapsed());
    ensure!(
        index.totals("") == (0, 0),
        "a sound fleet has findings: {:?}",
        index.list("", ALL).next()
    );

    let mut questions: Vec<_> = attached.iter().map(|it| (it.volume(), it.node())).collect();
    fastrand::shuffle(&mut questions);
    let (_, look_up) = each(&questions, |(volume, node)| {
        let found = cache.volume(volume).is_some_and(|view| view.on(node).is_some());
        ensure!(found, "{volume} is not on {node}");
        Ok(())
    })?;
    println!("Look a volume up: {look_up:.2} µs");
    Ok(())
}

/// What `step` makes of each of `items`, and the mean time in microseconds.
fn each<I, T>(
    items: impl IntoIterator<Item = I>,
    step: impl FnMut(I) -> Result<T>,
) -> Result<(Vec<T>, f64)> {
    let began = Instant::now();
    let made: Vec<_> = items.into_iter().map(step).collect::<Result<_>>()?;
    let mean = began.elapsed().as_secs_f64() * 1e6 / made.len() as f64;
    Ok((made, mean))
}

async fn list(cluster: &Cluster, kind: Kind) -> Result<Vec<Encoded>> {
    let (api_version, name, plural) = kind.spelling();
    let source = Source::custom(cluster, api_version, name, plural);
    let (mut objects, mut token) = (Vec::new(), String::new());
    loop {
        let page = source.list(&token).await?;
        objects.extend(page.objects);
        token = page.token;
        if token.is_empty() {
            return Ok(objects);
        }
    }
}

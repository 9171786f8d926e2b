//! `moorage volumes`.

use std::io::stdout;

use anyhow::ensure;
use futures::TryStreamExt;
use jiff::Timestamp;
use moorage_proto::meta::v1::{EventType, Staleness};
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_volume_cache::total_bytes;

use super::listing::{self, Event, Item};
use super::names::Names;
use super::namespace::{NamespaceArgs, Scope};
use super::output::{Format, OutputArgs};
use super::server::{Connection, failed};
use super::source::SourceArgs;
use super::table::{age, some_of, word};
use super::unused;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage volumes --node worker-3\n  moorage volumes -n shop -o wide\n  moorage volumes --claim shop/data-db-0 -o yaml\n  moorage volumes --failing --watch\n  moorage volumes --unused"
)]
pub struct Args {
    /// Only the volume of this name
    volume: Option<String>,

    /// Only the volume behind this PersistentVolume
    #[arg(long, env = "MOORAGE_PV", value_name = "NAME")]
    pv: Option<String>,

    /// Only the volume bound to this claim
    #[arg(long, env = "MOORAGE_CLAIM", value_name = "[NAMESPACE/]NAME")]
    claim: Option<String>,

    /// Only the volumes of this pod
    #[arg(long, env = "MOORAGE_POD", value_name = "[NAMESPACE/]NAME")]
    pod: Option<String>,

    /// Only volumes on this node, or wanted there
    #[arg(long, env = "MOORAGE_NODE", value_name = "NAME")]
    node: Option<String>,

    /// Only volumes of this driver
    #[arg(long, env = "MOORAGE_DRIVER", value_name = "NAME")]
    driver: Option<String>,

    /// Only volumes with an attach or detach error
    #[arg(long, env = "MOORAGE_FAILING")]
    failing: bool,

    /// Only volumes that no pod uses, with their sizes and a total
    #[arg(long, env = "MOORAGE_UNUSED")]
    unused: bool,

    /// After listing, print changes as they happen
    #[arg(short, long, env = "MOORAGE_WATCH")]
    watch: bool,

    #[command(flatten)]
    namespace: NamespaceArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    source: SourceArgs,
}

impl Args {
    /// The value `name` of `--flag` as `NAMESPACE/NAME`.
    async fn key(&self, flag: &str, name: &str) -> anyhow::Result<String> {
        ensure!(
            name.contains('/') || !self.namespace.is_all(),
            "a {flag} cannot be looked up by name in every namespace; give --{flag} NAMESPACE/NAME"
        );
        Ok(self.source.key(name, self.namespace.only()).await)
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let source = args.source.open_to(args.watch).await?;
    if args.unused {
        unused::check_gaps(&source.gaps)?;
    }
    source.warn_of_gaps();
    let mut client = VolumeServiceClient::new(source.channel.clone());
    let namespace = args.namespace.only();
    let claim = match &args.claim {
        Some(claim) => Some(args.key("claim", claim).await?),
        None => None,
    };
    let pod = match &args.pod {
        // A declared pod need have no namespace.
        Some(pod)
            if namespace.is_none() && !pod.contains('/') && has_pod(&mut client, pod).await? =>
        {
            Some(pod.clone())
        }
        Some(pod) => Some(args.key("pod", pod).await?),
        None => None,
    };
    let mut scope = Scope::new(namespace);
    let [volume, persistent_volume, claim, pod, node, driver] =
        [args.volume, args.pv, claim, pod, args.node, args.driver].map(Option::unwrap_or_default);
    let (failing, unused, format) = (args.failing, args.unused, args.output);
    let names = Names {
        volume: &volume,
        persistent_volume: &persistent_volume,
        claim: &claim,
        pod: &pod,
        node: &node,
        driver: &driver,
        namespace: namespace.unwrap_or_default(),
    };
    if args.watch {
        names.warn(&source.channel).await;
        let request = api::WatchVolumesRequest {
            volume,
            persistent_volume,
            claim,
            pod,
            node,
            driver,
            failing,
            unused,
        };
        let events = client.watch_volumes(request).await.map_err(failed)?.into_inner();
        let events = events.try_filter_map(|event| {
            let checked = unused::check_filtered(unused, event.volume.as_slice());
            std::future::ready(checked.map(|()| scope.narrow(event)))
        });
        return listing::watch(format, events).await;
    }
    let request = api::ListVolumesRequest {
        volume: volume.clone(),
        persistent_volume: persistent_volume.clone(),
        claim: claim.clone(),
        pod: pod.clone(),
        node: node.clone(),
        driver: driver.clone(),
        failing,
        unused,
        ..Default::default()
    };
    let mut whole = listing::gather(async |page_token| {
        client.list_volumes(api::ListVolumesRequest { page_token, ..request.clone() }).await
    })
    .await?;
    unused::check_filtered(unused, &whole.volumes).map_err(failed)?;
    whole.volumes.retain(|volume| scope.holds(volume));
    if whole.volumes.is_empty() {
        names.check(&source.channel).await?;
    }
    whole.total_bytes = total_bytes(&whole.volumes);
    if unused && format.output == Format::Table {
        return unused::print(format, whole, source.time);
    }
    let total = (unused && format.output == Format::Wide && !whole.volumes.is_empty())
        .then(|| unused::total(&whole));
    listing::print_at(format, whole, source.time)?;
    Ok(total.map_or(Ok(()), |total| unused::print_total(&mut stdout(), format, &total))?)
}

async fn has_pod(client: &mut VolumeServiceClient<Connection>, pod: &str) -> anyhow::Result<bool> {
    let request = api::ListVolumesRequest { pod: pod.into(), page_size: 1, ..Default::default() };
    Ok(!client.list_volumes(request).await.map_err(failed)?.get_ref().volumes.is_empty())
}

impl Item for api::Volume {
    const PLURAL: &str = "volumes";
    const COLUMNS: &[&str] = &["VOLUME", "CLAIM", "NODE", "STATE", "PODS", "AGE"];
    const WIDE_COLUMNS: &[&str] =
        &["PV", "IN USE", "LAYER", "SIZE", "ZONE", "PHASE", "RECLAIM", "IDLE", "ERROR"];

    fn name(&self) -> String {
        let backing = self.persistent_volumes.first();
        backing.map_or_else(|| self.name.clone(), |it| format!("persistentvolume/{}", it.name))
    }

    /// One for each of its nodes.
    fn rows(&self, now: Timestamp) -> Vec<Vec<String>> {
        let claims = self.persistent_volumes.iter().flat_map(|volume| &volume.claims);
        let claims = some_of(claims.map(|claim| format!("{}/{}", claim.namespace, claim.name)));
        let backings = some_of(self.persistent_volumes.iter().map(|volume| {
            if volume.missing { format!("{}(missing)", volume.name) } else { volume.name.clone() }
        }));
        let [size, zone, phase, reclaim, idle] = unused::cells(self, now);
        let row = |on: &api::VolumeNode, state: String| {
            let layer = match (on.observed, on.declared.is_some()) {
                (true, true) => "observed,declared",
                (true, false) => "observed",
                (false, _) => "declared",
            };
            vec![
                self.name.clone(),
                claims.clone(),
                on.node.clone(),
                state,
                some_of(on.pods.iter().map(|pod| pod.pod.clone())),
                age(on.since, now),
                backings.clone(),
                on.in_use.to_string(),
                layer.into(),
                size.clone(),
                zone.clone(),
                phase.clone(),
                reclaim.clone(),
                idle.clone(),
                on.error.as_ref().map(|error| error.message.clone()).unwrap_or_default(),
            ]
        };
        if self.nodes.is_empty() {
            let nowhere = api::VolumeNode {
                observed: self.observed,
                declared: self.declared.clone(),
                ..Default::default()
            };
            return vec![row(&nowhere, "Unused".into())];
        }
        let state =
            |on: &api::VolumeNode| if on.observed { word(on.state()) } else { "Declared".into() };
        self.nodes.iter().map(|on| row(on, state(on))).collect()
    }
}

impl Event for api::WatchVolumesResponse {
    type Item = api::Volume;

    fn parts(&self) -> (EventType, Option<&api::Volume>, Option<&Staleness>) {
        (self.r#type(), self.volume.as_ref(), self.stale.as_ref())
    }
}

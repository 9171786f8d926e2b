//! `moorage nodes`.

use jiff::Timestamp;
use moorage_proto::meta::v1::{EventType, Staleness};
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;

use super::listing::{self, Event, Item};
use super::names::Names;
use super::output::OutputArgs;
use super::server::failed;
use super::source::SourceArgs;
use super::table::{age, word};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage nodes\n  moorage nodes --driver ebs.csi.aws.com --watch"
)]
pub struct Args {
    /// Only the node of this name
    node: Option<String>,

    /// Only nodes that have this driver, or a volume of it
    #[arg(long, env = "MOORAGE_DRIVER", value_name = "NAME")]
    driver: Option<String>,

    /// Only deleted nodes that still have volumes
    #[arg(long, env = "MOORAGE_MISSING")]
    missing: bool,

    /// After listing, print changes as they happen
    #[arg(short, long, env = "MOORAGE_WATCH")]
    watch: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let source = args.source.open_to(args.watch).await?;
    source.warn_of_gaps();
    let mut client = VolumeServiceClient::new(source.channel.clone());
    let [node, driver] = [args.node, args.driver].map(Option::unwrap_or_default);
    let (missing, format) = (args.missing, args.output);
    let names = Names { node: &node, driver: &driver, ..Default::default() };
    if args.watch {
        names.warn(&source.channel).await;
        let request = api::WatchNodesRequest { node, driver, missing };
        let events = client.watch_nodes(request).await.map_err(failed)?.into_inner();
        return listing::watch(format, events).await;
    }
    names.check(&source.channel).await?;
    let request = api::ListNodesRequest { node, driver, missing, ..Default::default() };
    let whole = listing::gather(async |page_token| {
        client.list_nodes(api::ListNodesRequest { page_token, ..request.clone() }).await
    })
    .await?;
    listing::print_at(format, whole, source.time)
}

impl Item for api::Node {
    const PLURAL: &str = "nodes";
    const COLUMNS: &[&str] = &["NODE", "STATUS", "FOR", "ZONE", "VOLUMES", "SLOTS"];

    fn name(&self) -> String {
        format!("node/{}", self.name)
    }

    fn rows(&self, now: Timestamp) -> Vec<Vec<String>> {
        let status: String = match self.presence() {
            api::NodePresence::Present if self.ready => "Ready".into(),
            api::NodePresence::Present => "NotReady".into(),
            other => word(other),
        };
        let failover = match (self.halted, self.fenced) {
            (true, _) => ",Halted",
            (false, true) => ",Fenced",
            (false, false) => "",
        };
        let slots = self.slots.iter().map(|slots| match (slots.installed, slots.allowed) {
            (true, Some(allowed)) => format!("{}={}/{allowed}", slots.driver, slots.used),
            (true, None) => format!("{}={}/unlimited", slots.driver, slots.used),
            (false, _) => format!("{}={}/unknown", slots.driver, slots.used),
        });
        vec![vec![
            self.name.clone(),
            format!("{status}{failover}"),
            age(self.ready_transition_time, now),
            self.zone.clone(),
            self.volume_count.to_string(),
            slots.collect::<Vec<_>>().join(","),
        ]]
    }
}

impl Event for api::WatchNodesResponse {
    type Item = api::Node;

    fn parts(&self) -> (EventType, Option<&api::Node>, Option<&Staleness>) {
        (self.r#type(), self.node.as_ref(), self.stale.as_ref())
    }
}

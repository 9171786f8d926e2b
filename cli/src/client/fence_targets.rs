//! `moorage fence-targets`.

use std::process::ExitCode;

use jiff::Timestamp;
use moorage_proto::fencer::v1 as api;
use moorage_proto::fencer::v1::FenceTargetState as State;
use moorage_proto::fencer::v1::fence_target_service_client::FenceTargetServiceClient;

use super::listing::{self, Item};
use super::names::Names;
use super::output::OutputArgs;
use super::server::{ServerArgs, failed};
use super::table::{age, word};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits 0 if every target answered and is in order, and 1 if not.\n\nExamples:\n  moorage fence-targets\n  moorage fence-targets worker-2 --check"
)]
pub struct Args {
    /// Only the node of this name
    node: Option<String>,

    /// Ask each target for its power status now. It changes nothing
    #[arg(long, env = "MOORAGE_CHECK")]
    check: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    server: ServerArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let server = args.server.connect().await?;
    let mut client = FenceTargetServiceClient::new(server.clone());
    let node = args.node.unwrap_or_default();
    let mut all = api::ListFenceTargetsResponse::default();
    if args.check {
        let request = api::CheckFenceTargetsRequest { node: node.clone() };
        let mut results = client.check_fence_targets(request).await.map_err(failed)?.into_inner();
        while let Some(result) = results.message().await.map_err(failed)? {
            all.targets.extend(result.target);
            all.stale = all.stale.or(result.stale);
        }
        all.targets.sort_by(|a, b| a.node.cmp(&b.node));
    } else {
        all = listing::gather(async |page_token| {
            let request =
                api::ListFenceTargetsRequest { node: node.clone(), page_token, page_size: 0 };
            client.list_fence_targets(request).await
        })
        .await?;
    }
    if all.targets.is_empty() {
        Names { node: &node, ..Default::default() }.check(&server).await?;
    }
    let sound = all.targets.iter().all(|it| matches!(it.state(), State::On | State::Off));
    let sound = sound && all.stale.is_none() && !all.targets.is_empty();
    listing::print(args.output, all)?;
    Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Item for api::FenceTarget {
    const PLURAL: &str = "fence targets";
    const COLUMNS: &[&str] = &["NODE", "AGENT", "STATUS", "CHECKED", "MESSAGE"];

    fn name(&self) -> String {
        format!("node/{}", self.node)
    }

    fn rows(&self, now: Timestamp) -> Vec<Vec<String>> {
        let checked = self.check_time.map_or("never".into(), |time| age(Some(time), now) + " ago");
        let status = word(self.state());
        vec![vec![self.node.clone(), self.agent.clone(), status, checked, self.message.clone()]]
    }
}

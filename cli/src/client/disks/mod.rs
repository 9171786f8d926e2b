//! `moorage disks`.

mod cells;
mod preview;
mod rule_file;

use jiff::Timestamp;
use moorage_proto::diskaction::v1 as api;
use moorage_proto::diskaction::v1::disk_action_service_client::DiskActionServiceClient;

use self::cells::{identify, messages, warn_if_waiting};
use super::listing::{self, Item};
use super::names::Names;
use super::output::OutputArgs;
use super::server::ServerArgs;
use super::table::{age, some_of};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage disks --node worker-3\n  moorage disks rules\n  moorage disks preview rule.yaml"
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// Only the disks of this node
    #[arg(long, env = "MOORAGE_NODE", value_name = "NAME")]
    node: Option<String>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the cluster's rules, what they match and what is wrong with them
    #[command(after_help = "Example:\n  moorage disks rules -o yaml")]
    Rules,
    /// Show what rules would reserve, and change nothing
    Preview(preview::Args),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let format = args.output;
    let connect = async || args.server.connect().await.map(DiskActionServiceClient::new);
    if args.node.is_some() && args.command.is_some() {
        eprintln!("warning: --node is ignored, as a rule applies on every node");
    }
    match args.command {
        None => {
            let (server, node) = (args.server.connect().await?, args.node.unwrap_or_default());
            let mut client = DiskActionServiceClient::new(server.clone());
            let disks = listing::gather(async |page_token| {
                let request =
                    api::ListDisksRequest { node: node.clone(), page_token, page_size: 0 };
                client.list_disks(request).await
            })
            .await?;
            if disks.disks.is_empty() {
                Names { node: &node, ..Default::default() }.check(&server).await?;
            }
            warn_if_waiting(&disks.missing_crds);
            listing::print(format, disks)
        }
        Some(Command::Rules) => {
            let mut client = connect().await?;
            let rules = listing::gather(async |page_token| {
                client.list_rules(api::ListRulesRequest { page_token, page_size: 0 }).await
            })
            .await?;
            warn_if_waiting(&rules.missing_crds);
            listing::print(format, rules)
        }
        Some(Command::Preview(preview)) => {
            let rules = preview.rules()?;
            preview::run(connect().await?, rules, format).await
        }
    }
}

impl Item for api::Disk {
    const PLURAL: &str = "disks";
    const COLUMNS: &[&str] = &["DISK", "NODE", "DEVICE", "SIZE", "STATE", "RESERVED", "RULE"];
    const WIDE_COLUMNS: &[&str] = &["RESERVED FOR", "CLAIM", "OWNER"];

    fn name(&self) -> String {
        format!("localdisk/{}", self.name)
    }

    fn rows(&self, now: Timestamp) -> Vec<Vec<String>> {
        let (reserved, rule) = match (self.reserved, self.pending_rule.as_str()) {
            (true, _) => ("yes", self.reserved_by.as_str()),
            (false, "") => ("no", ""),
            (false, rule) => ("pending", rule),
        };
        let since = age(self.reserve_time, now);
        let rest = [&*self.claim_state, reserved, rule, &since, &self.claim, &self.owner];
        vec![identify(self).into_iter().chain(rest.map(String::from)).collect()]
    }
}

impl Item for api::RuleReport {
    const PLURAL: &str = "rules";
    const COLUMNS: &[&str] = &["RULE", "RESERVES", "MATCHED", "PENDING", "LATEST", "WARNINGS"];

    fn name(&self) -> String {
        format!("localdiskaction/{}", self.rule.as_ref().map_or("", |rule| &rule.name))
    }

    fn rows(&self, _: Timestamp) -> Vec<Vec<String>> {
        vec![vec![
            self.rule.as_ref().map(|rule| rule.name.clone()).unwrap_or_default(),
            self.summary.clone(),
            self.matched.to_string(),
            self.unreserved.to_string(),
            some_of(self.latest_matched.iter().cloned()),
            messages(&self.warnings),
        ]]
    }
}

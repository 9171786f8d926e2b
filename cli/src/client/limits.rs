//! `moorage limits`.

use anyhow::ensure;
use jiff::Timestamp;
use moorage_model::attach_limit::count_for;
use moorage_proto::csiupdater::v1 as api;
use moorage_proto::csiupdater::v1::attach_limit_service_client::AttachLimitServiceClient;

use super::listing::{self, Item};
use super::names::Names;
use super::output::OutputArgs;
use super::server::{ServerArgs, failed};
use super::table::{age, word};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage limits\n  moorage limits --overcommitted\n  moorage limits node-1 --refresh"
)]
pub struct Args {
    /// Only the node of this name
    node: Option<String>,

    /// Only this CSI driver
    #[arg(long, env = "MOORAGE_DRIVER", value_name = "NAME")]
    driver: Option<String>,

    /// Only where more slots are in use than the limit allows
    #[arg(long, env = "MOORAGE_OVERCOMMITTED")]
    overcommitted: bool,

    /// Ask the plugins now, before listing; fails unless some answer and none fails
    #[arg(long, env = "MOORAGE_REFRESH")]
    refresh: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    server: ServerArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let server = args.server.connect().await?;
    let mut client = AttachLimitServiceClient::new(server.clone());
    let [node, driver] = [args.node, args.driver].map(Option::unwrap_or_default);
    let mut progress = None;
    if args.refresh {
        let request =
            api::RefreshAttachLimitsRequest { node: node.clone(), driver: driver.clone() };
        progress = Some(client.refresh_attach_limits(request).await.map_err(failed)?.into_inner());
    }

    let overcommitted = args.overcommitted;
    let request =
        api::ListAttachLimitsRequest { node, driver, overcommitted, ..Default::default() };
    let limits = listing::gather(async |page_token| {
        client
            .list_attach_limits(api::ListAttachLimitsRequest { page_token, ..request.clone() })
            .await
    })
    .await?;
    if limits.limits.is_empty() {
        let names = Names { node: &request.node, driver: &request.driver, ..Default::default() };
        names.check(&server).await?;
    }
    listing::print(args.output, limits)?;

    if let Some(api::RefreshAttachLimitsResponse { refreshed, failed, pending, skipped }) = progress
    {
        let summary = format!(
            "{refreshed} refreshed, {failed} failed, {pending} still under way, {skipped} not polled"
        );
        ensure!(refreshed > 0 && failed + pending == 0, summary);
        eprintln!("{summary}");
    }
    Ok(())
}

impl Item for api::AttachLimit {
    const PLURAL: &str = "attach limits";
    const COLUMNS: &[&str] =
        &["NODE", "DRIVER", "PUBLISHED", "LIVE", "USED", "STATUS", "REFRESHED", "MESSAGE"];
    const WIDE_COLUMNS: &[&str] = &["PERIOD", "PUBLICATION"];

    fn name(&self) -> String {
        format!("node/{}", self.node)
    }

    fn rows(&self, now: Timestamp) -> Vec<Vec<String>> {
        let limit =
            |count: Option<i32>| count.map_or("unlimited".into(), |count| count.to_string());
        let unknown = || "unknown".to_owned();
        let flag = if self.overcommitted { ",Overcommitted" } else { "" };
        let refreshed = self.last_refresh_time.map(|time| age(Some(time), now) + " ago");
        let message = [&*self.last_error, &self.detail].into_iter().filter(|text| !text.is_empty());
        let publication =
            Some(self.publication()).filter(|it| *it != api::Publication::Unspecified);
        vec![vec![
            self.node.clone(),
            self.driver.clone(),
            if self.installed { limit(self.published) } else { String::new() },
            self.live.map_or_else(unknown, |live| limit(count_for(live))),
            self.used.map_or_else(unknown, |used| used.to_string()),
            word(self.state()) + flag,
            refreshed.unwrap_or_else(|| "never".into()),
            message.collect::<Vec<_>>().join("; "),
            self.period.map(|period| format!("{}s", period.seconds)).unwrap_or_default(),
            publication.map(word).unwrap_or_default(),
        ]]
    }
}

//! An agent for every node, each on a connection of its own, whose plugin's limit never changes.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use moorage_e2e::{Service, eventually};
use moorage_proto::csiupdater::v1::agent_service_client::AgentServiceClient;
use moorage_proto::csiupdater::v1::reading::Outcome;
use moorage_proto::csiupdater::v1::report_request::Kind;
use moorage_proto::csiupdater::v1::{
    Hello, Plugin, Plugins, Reading, ReportRequest, agent_service_server, report_response,
};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::fleet::{ATTACH_LIMIT, DRIVER, Fleet};
use crate::gauges::{api_writes, cpu_per_minute, metric};

const PERIOD_ANNOTATION: &str = "moorage.io/node-allocatable-update-period-seconds";
const PERIOD: Duration = Duration::from_secs(10);

/// What the agents cost, from before the first connects until each has been polled three times.
pub struct Cost {
    pub api_writes: f64,
    pub cpu_per_minute: f64,
}

pub async fn cost(fleet: &Fleet, updater: &Service) -> Result<Cost> {
    let set_period = async |seconds: Option<String>| {
        let patch = json!({"metadata": {"annotations": {PERIOD_ANNOTATION: seconds}}});
        fleet.patch("CSIDriver", DRIVER, patch).await
    };
    set_period(Some(PERIOD.as_secs().to_string())).await?;
    updater.serving(agent_service_server::SERVICE_NAME).await?;
    let writes_before = api_writes(fleet).await?;

    let mut agents = JoinSet::new();
    for node in 0..fleet.nodes {
        agents.spawn(connect(updater, fleet.volume(node).node()).await?);
    }
    let cpu_per_minute = cpu_per_minute(updater).await?;
    eventually("every agent has been polled three times", || async {
        let readings = metric(updater, "moorage_attach_limit_readings_total", "\"ok\"").await?;
        let polled = metric(updater, "moorage_attach_limits", "efreshing").await? as u32;
        ensure!(polled == fleet.nodes, "{polled} nodes are polled");
        ensure!(readings as u32 >= 3 * fleet.nodes, "there are {readings} readings");
        Ok(())
    })
    .await?;
    if let Some(ended) = agents.try_join_next() {
        return Err(ended?.err().context("an agent stopped")?);
    }
    let api_writes = api_writes(fleet).await? - writes_before;
    set_period(None).await?;
    Ok(Cost { api_writes, cpu_per_minute })
}

/// Opens a session for `node`, and returns the work of answering its polls.
async fn connect(
    updater: &Service,
    node: String,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let (reports, queue) = mpsc::channel(2);
    let plugin = Plugin { driver: DRIVER.into(), registration: 1 };
    reports.send(Kind::Hello(Hello { node })).await?;
    reports.send(Kind::Plugins(Plugins { plugins: vec![plugin], troubles: Vec::new() })).await?;
    let queue = ReceiverStream::new(queue).map(|kind| ReportRequest { kind: Some(kind) });
    let mut client = AgentServiceClient::new(updater.channel());
    let mut orders = client.report(queue).await?.into_inner();
    Ok(async move {
        while let Some(order) = orders.message().await? {
            let report_response::Kind::Poll(poll) = order.kind.context("an order is empty")?;
            let outcome = Some(Outcome::MaxVolumes(ATTACH_LIMIT));
            let reading = Reading { id: poll.id, driver: poll.driver, outcome };
            reports.send(Kind::Reading(reading)).await?;
        }
        bail!("csi-updater ended a session")
    })
}

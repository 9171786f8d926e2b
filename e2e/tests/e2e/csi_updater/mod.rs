//! csi-updater, its agent and `moorage limits`, against the real API server and real unix sockets.

mod agents;
mod gate_off;
mod gate_on;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, items, text};
use moorage_e2e::{Sandbox, Service, With, eventually};
use moorage_proto::csiupdater::v1::attach_limit_service_client::AttachLimitServiceClient;
use moorage_proto::csiupdater::v1::{
    AttachLimit, ListAttachLimitsRequest, RefreshAttachLimitsRequest, RefreshAttachLimitsResponse,
    RefreshState,
};
use serde_json::{Value, json};

const DRIVER: &str = "ebs.example.com";
const OTHER: &str = "nfs.example.com";
const GATE: &str = "MutableCSINodeAllocatableCount";
const LIVE_LIMIT: &str = "attach-limit.moorage.io/ebs.example.com";
/// A period that no test outlasts, so any poll after the first has another cause.
const NEVER: i64 = i64::MAX;

async fn sandbox(gate: bool) -> Result<Sandbox> {
    let builder = Sandbox::builder();
    let sandbox = if gate { builder.mutable_attach_limits() } else { builder }.start().await?;
    sandbox.install_crds().await?;
    Ok(sandbox)
}

fn period(seconds: impl Into<Value>) -> Value {
    json!({"spec": {"nodeAllocatableUpdatePeriodSeconds": seconds.into()}})
}

/// A Node and its CSINode, in which `DRIVER` has `count` and `OTHER` has 5.
fn node(name: &str, count: u32) -> [Value; 2] {
    let drivers = json!({"spec": {"drivers": [
        {"name": OTHER, "nodeID": "other-id", "allocatable": {"count": 5}},
        {"name": DRIVER, "nodeID": name, "topologyKeys": ["rack"], "allocatable": {"count": count}},
    ]}});
    [objects::node(name), objects::csi_node(name, DRIVER, None).with(drivers)]
}

/// `count` volumes that are attached to `node`.
fn attached(node: &str, count: usize) -> impl Iterator<Item = Value> {
    (0..count).flat_map(move |index| {
        let name = format!("{node}-{index}");
        [objects::pv(&name, DRIVER, &name), objects::attachment(&name, DRIVER, &name, node)]
    })
}

/// Fails an attach on `node` as external-attacher does when the node is full.
async fn exhaust(sandbox: &Sandbox, node: &str, volume: &str) -> Result<()> {
    let message = "rpc error: code = ResourceExhausted desc = Attachment limit exceeded";
    let status = json!({"attached": false, "attachError": {"errorCode": 8, "message": message}});
    let attachment =
        objects::attachment(volume, DRIVER, volume, node).with(json!({"status": status}));
    sandbox.create_all([objects::pv(volume, DRIVER, volume), attachment]).await
}

/// The count in force: the CSINode's own, or the annotation's where that cannot change.
async fn count(sandbox: &Sandbox, node: &str, driver: &str) -> Result<Option<i64>> {
    let csi_node = sandbox.get("CSINode", node).await?;
    let live = &csi_node["metadata"]["annotations"][format!("attach-limit.moorage.io/{driver}")];
    if let Some(live) = live.as_str().filter(|_| !sandbox.has_mutable_attach_limits()) {
        return Ok(serde_json::from_str::<Value>(live)?["live"].as_i64());
    }
    let entry = items(&csi_node["spec"]["drivers"]).iter().find(|entry| entry["name"] == driver);
    Ok(entry.context("the driver is not listed")?["allocatable"]["count"].as_i64())
}

async fn count_becomes(sandbox: &Sandbox, node: &str, driver: &str, wanted: i64) -> Result<()> {
    eventually(&format!("{driver} on {node} has the count {wanted}"), || async {
        let found = count(sandbox, node, driver).await?;
        ensure!(found == Some(wanted), "it has {found:?}");
        Ok(())
    })
    .await
}

/// `DRIVER`'s limit on `node`, once it is as `wanted`.
async fn limit(
    service: &Service,
    node: &str,
    wanted: impl Fn(&AttachLimit) -> bool,
) -> Result<AttachLimit> {
    let request =
        ListAttachLimitsRequest { node: node.into(), driver: DRIVER.into(), ..Default::default() };
    eventually(&format!("the limit on {node} is as expected"), || async {
        let mut client = AttachLimitServiceClient::new(service.channel());
        let mut page = client.list_attach_limits(request.clone()).await?.into_inner();
        let limit = page.limits.pop().context("it is not listed")?;
        ensure!(wanted(&limit), "it is {limit:?}");
        Ok(limit)
    })
    .await
}

async fn state_becomes(service: &Service, node: &str, state: RefreshState) -> Result<AttachLimit> {
    limit(service, node, |limit| limit.state() == state).await
}

async fn refresh(service: &Service, node: &str) -> Result<RefreshAttachLimitsResponse> {
    let request = RefreshAttachLimitsRequest { node: node.into(), driver: DRIVER.into() };
    let mut client = AttachLimitServiceClient::new(service.channel());
    Ok(client.refresh_attach_limits(request).await?.into_inner())
}

/// The message of the one Warning with this reason.
async fn warning(sandbox: &Sandbox, reason: &str) -> Result<String> {
    eventually(&format!("there is one {reason}"), || async {
        let events = sandbox.events(reason).await?;
        ensure!(events.len() == 1 && events[0]["type"] == "Warning", "there are {events:?}");
        Ok(text(&events[0]["message"]).to_owned())
    })
    .await
}

/// How many patches of CSINodes the API server has been sent, refused ones and dry runs included.
async fn patches(sandbox: &Sandbox) -> Result<u32> {
    let metrics = sandbox.get_path("/metrics").await?;
    let marks = ["apiserver_request_total{", r#"resource="csinodes""#, r#"verb="PATCH""#];
    let lines = metrics.lines().filter(|line| marks.iter().all(|mark| line.contains(mark)));
    lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u32>()?)).sum()
}

//! Kubernetes' own programs on the same fleet.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use moorage_e2e::{Authority, With, eventually_within, objects};
use serde_json::json;

use super::figures::{Figure, Figures};
use super::{launch, starts};
use crate::fleet::{FLEET_TIMEOUT, Fleet, SPARES, ZONES, node_number};
use crate::gauges::{api_writes, cpu, cpu_per_minute, peak_memory};

const BINDING_ONLY: &str = "volume-binding";
/// Go's client would otherwise hold them to 20 or 50 requests a second.
const REQUEST_RATE: u32 = 1_000;

/// kube-scheduler starts with its default plugins, and is timed until its own `/readyz` answers.
/// Pods go to a profile of VolumeBinding alone, because the default one scans every
/// VolumeAttachment for each node.
pub async fn scheduler(fleet: &Fleet, figures: &mut Figures) -> Result<()> {
    let enabled = ["PrioritySort", "VolumeBinding", "DefaultBinder"].map(|it| json!({"name": it}));
    let plugins = json!({"multiPoint": {"disabled": [{"name": "*"}], "enabled": enabled}});
    let config = json!({
        "percentageOfNodesToScore": 100,
        "clientConnection": {"qps": REQUEST_RATE, "burst": REQUEST_RATE},
        "profiles": [
            {"schedulerName": "default-scheduler"},
            {"schedulerName": BINDING_ONLY, "plugins": plugins},
        ],
    });
    let (authority, address) = (Authority::new()?, fleet.free_address()?);
    let mut flags = launch::certify(fleet, &authority, ["tls-cert-file", "tls-private-key-file"])?;
    flags.extend([
        format!("--bind-address={}", address.ip()),
        format!("--secure-port={}", address.port()),
    ]);
    let mut probe = kube::Config::new(format!("https://{address}").parse()?);
    probe.root_cert = Some(vec![authority.der()]);
    probe.default_retry = false;
    let probe = kube::Client::try_from(probe)?;

    let start = async || {
        let scheduler = fleet.start_scheduler_with_flags(config.clone(), &flags)?;
        eventually_within(FLEET_TIMEOUT, "kube-scheduler is ready", || async {
            Ok(probe.request_text(http::Request::get("/readyz").body(Vec::new())?).await?)
        })
        .await?;
        Ok(scheduler)
    };
    let (scheduler, costs) = starts::timed(fleet, start, |it| it).await?;
    use Figure::{SchedulerStartCpu, SchedulerStartServerCpu, SchedulerStartTime};
    figures.set_all([SchedulerStartTime, SchedulerStartCpu, SchedulerStartServerCpu], costs);

    // Whatever is left of its start-up is no pod's cost.
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (before, spares) = (cpu(&scheduler)?, SPARES.map(|number| fleet.volume(number)));
    for spare in spares.clone() {
        let pod = fleet.pending_pod(&spare.pod(), &spare.claim())?;
        fleet.create(&pod.with(json!({"spec": {"schedulerName": BINDING_ONLY}}))).await?;
    }
    for spare in spares.clone() {
        let node = placed(fleet, &spare.pod()).await?;
        ensure!(node % ZONES == spare.zone(), "{} is in the wrong zone", spare.pod());
    }
    figures.set(Figure::SchedulerPodCpu, (cpu(&scheduler)? - before) * 1e3 / SPARES.len() as f64);
    figures.set(Figure::SchedulerMemory, peak_memory(&scheduler)?);
    scheduler.kill().await?;
    for spare in spares {
        fleet.delete("Pod", &spare.pod()).await?;
    }
    Ok(())
}

/// The number of the node that `pod` gets.
async fn placed(fleet: &Fleet, pod: &str) -> Result<u32> {
    eventually_within(FLEET_TIMEOUT, &format!("{pod} is scheduled"), || async {
        let pod = fleet.get("Pod", pod).await?;
        node_number(objects::text(&pod["spec"]["nodeName"])).context("it has no node")
    })
    .await
}

/// The seconds of CPU a minute that the attach/detach controller uses once it has stopped writing.
pub async fn idle_controller(fleet: &Fleet) -> Result<f64> {
    let command = fleet.command(fleet.tools().path("kube-controller-manager")).args([
        format!("--kubeconfig={}", fleet.kubeconfig()),
        format!("--flex-volume-plugin-dir={}", fleet.folder().join("flexvolume").display()),
        format!("--kube-api-qps={REQUEST_RATE}"),
        format!("--kube-api-burst={REQUEST_RATE}"),
        "--controllers=persistentvolume-attach-detach-controller".into(),
        "--leader-elect=false".into(),
        "--secure-port=0".into(),
    ]);
    let controller = command.spawn("kube-controller-manager").await?;
    let synced = |line: &str| line.contains("Caches are synced") && line.contains("attach detach");
    eventually_within(FLEET_TIMEOUT, "the controller is idle", || async {
        ensure!(controller.log().lines().any(synced), "its log ends:\n{}", controller.log_tail());
        let before = api_writes(fleet).await?;
        tokio::time::sleep(Duration::from_secs(10)).await;
        ensure!(api_writes(fleet).await? == before, "it still writes");
        Ok(())
    })
    .await?;
    let before = api_writes(fleet).await?;
    let spent = cpu_per_minute(&controller).await?;
    ensure!(api_writes(fleet).await? == before, "the controller was not idle");
    controller.kill().await?;
    Ok(spent)
}

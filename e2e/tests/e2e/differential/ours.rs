//! `moorage serve volume-cache --placement-rules upstream` as a judge.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use moorage_e2e::Sandbox;
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_proto::volumecache::v1::placement_service_server::SERVICE_NAME;
use moorage_proto::volumecache::v1::pod_source::Source;
use moorage_proto::volumecache::v1::{FilterRequest, PodFit, PodSource, RefusalReason};
use tonic::transport::Channel;

use super::generator::Scenario;
use super::verdict::{Cause, Verdict};

pub struct Judge(PlacementServiceClient<Channel>);

impl Judge {
    /// Starts the service, and waits until it leads.
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let cache = sandbox.serve("volume-cache", &["--placement-rules", "upstream"]).await?;
        cache.serving(SERVICE_NAME).await?;
        let client = PlacementServiceClient::new(cache.channel());
        Ok(Self(client))
    }

    /// The verdict on one of `scenario`'s pods, which must be the same by name and inline.
    pub async fn judge(
        &self,
        sandbox: &Sandbox,
        scenario: &Scenario,
        pod: &str,
    ) -> Result<Verdict> {
        let inline = sandbox.get("Pod", pod).await?.to_string();
        let sources = [Source::Name(pod.to_owned()), Source::Json(inline)];
        let request = FilterRequest {
            pods: sources.map(|source| PodSource { source: Some(source) }).into(),
            nodes: scenario.nodes.clone(),
            ..Default::default()
        };
        let fits = self.0.clone().filter(request).await.context(pod.to_owned())?.into_inner().fits;
        let [by_name, inline] = &fits[..] else { bail!("two pods got {} answers", fits.len()) };
        let (by_name, inline) = (verdict(by_name)?, verdict(inline)?);
        ensure!(by_name == inline, "{pod}: by name {by_name}, but inline {inline}");
        let judged = by_name.feasible.len() + by_name.causes.values().sum::<usize>();
        ensure!(judged == scenario.nodes.len(), "{pod}: not one verdict a node: {by_name}");
        Ok(by_name)
    }
}

fn verdict(fit: &PodFit) -> Result<Verdict> {
    let mut causes = BTreeMap::new();
    let mut words = Vec::new();
    for refusal in &fit.refusals {
        *causes.entry(cause(refusal.reason())?).or_default() += refusal.nodes.len();
        words.push(format!("{}: {}", refusal.nodes.join(" "), refusal.message));
    }
    let feasible = fit.feasible_nodes.iter().cloned().collect();
    Ok(Verdict { feasible, causes, words: words.join("; ") })
}

fn cause(reason: RefusalReason) -> Result<Cause> {
    Ok(match reason {
        RefusalReason::ClaimMissing => Cause::ClaimMissing,
        RefusalReason::ClaimTerminating => Cause::ClaimTerminating,
        RefusalReason::ClaimLost => Cause::ClaimLost,
        RefusalReason::ClaimNotOwned => Cause::ClaimNotOwned,
        RefusalReason::ClaimUnbound => Cause::ClaimUnbound,
        RefusalReason::VolumeMissing => Cause::VolumeMissing,
        RefusalReason::DiskConflict => Cause::DiskConflict,
        RefusalReason::ReadWriteOncePodInUse => Cause::ReadWriteOncePod,
        RefusalReason::AttachLimit => Cause::AttachLimit,
        RefusalReason::VolumeNodeAffinity => Cause::NodeAffinity,
        RefusalReason::VolumeZone => Cause::Zone,
        RefusalReason::NoVolumeAvailable
        | RefusalReason::ClassTopology
        | RefusalReason::OtherNodeSelected => Cause::NoVolume,
        RefusalReason::NotEnoughCapacity => Cause::Capacity,
        other => bail!("{other:?} has no place under upstream rules on these clusters"),
    })
}

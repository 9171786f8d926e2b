//! A zone goes down: what questions cost before and after, and how soon its findings are complete.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use moorage_e2e::Service;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_proto::volumecache::v1::plan_service_client::PlanServiceClient;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{
    Disruption, ExplainRequest, FindingReason, ListFindingsRequest, PlanRequest, Verdict,
};

use super::figures::{Figure, Figures};
use super::launch;
use crate::fleet::{FLEET_TIMEOUT, Fleet, VolumeOnNode};
use crate::gauges::{cpu, cpu_per_minute, peak_memory};

const QUESTIONS: usize = 2_000;
/// The findings of single nodes, which the zone's replace, are logged as cleared within this time.
const CLEARING: Duration = Duration::from_secs(10);
const POLL_PERIOD: Duration = Duration::from_millis(100);

pub async fn run(fleet: &Fleet, figures: &mut Figures) -> Result<()> {
    let moorage = launch::whole(fleet, &[]).await?;
    let hit: Vec<_> = fleet.attached().filter(|volume| volume.zone() == 0).collect();
    figures.set(Figure::PlanTime, plan(&moorage, &hit).await?);
    figures.set(Figure::WhyCpu, why(&moorage, &hit, Verdict::Clear).await?);
    figures.set(Figure::CalmIdleCpu, cpu_per_minute(&moorage).await?);

    let measured = fleet.with_zone_down(async |began| {
        findings(&moorage, hit.len()).await?;
        figures.set(Figure::OutageFindingsTime, began.elapsed().as_secs_f64());
        figures.set(Figure::OutageWhyCpu, why(&moorage, &hit, Verdict::Findings).await?);
        tokio::time::sleep(CLEARING).await;
        figures.set(Figure::OutageIdleCpu, cpu_per_minute(&moorage).await?);
        figures.set(Figure::OutageMemory, peak_memory(&moorage)?);
        findings(&moorage, hit.len()).await
    });
    measured.await?;
    findings(&moorage, 0).await
}

/// The seconds that `plan lose` takes for the zone, where each of `hit` is stranded.
async fn plan(moorage: &Service, hit: &[VolumeOnNode]) -> Result<f64> {
    let request = PlanRequest {
        disruption: Disruption::Loss.into(),
        node_selector: "topology.kubernetes.io/zone=zone-0".into(),
        ..Default::default()
    };
    let began = Instant::now();
    let plan = PlanServiceClient::new(moorage.channel()).plan(request).await?.into_inner();
    let took = began.elapsed();
    let counts = [plan.pod_count, plan.stranded_count].map(|count| count as usize);
    ensure!(counts == [hit.len(); 2], "{} pods are in the zone: {}", hit.len(), plan.summary);
    Ok(took.as_secs_f64())
}

/// The milliseconds of CPU for one `why`, of the pods and the claims of `hit` in turn.
async fn why(moorage: &Service, hit: &[VolumeOnNode], expected: Verdict) -> Result<f64> {
    let subjects = hit.iter().cycle().flat_map(|volume| {
        let (pod, claim) = (volume.pod(), volume.claim());
        [Subject::Pod(format!("default/{pod}")), Subject::Claim(format!("default/{claim}"))]
    });
    let (mut client, before) = (VolumeServiceClient::new(moorage.channel()), cpu(moorage)?);
    for subject in subjects.take(QUESTIONS) {
        let request = ExplainRequest { subject: Some(subject.clone()) };
        let answer = client.explain(request).await?.into_inner();
        ensure!(answer.verdict() == expected, "{subject:?} got {answer:?}");
    }
    Ok((cpu(moorage)? - before) * 1e3 / QUESTIONS as f64)
}

/// Waits until there are just so many findings, all of them put down to the zone.
async fn findings(moorage: &Service, expected: usize) -> Result<()> {
    let (mut client, began) = (VolumeServiceClient::new(moorage.channel()), Instant::now());
    loop {
        let request = ListFindingsRequest { page_size: 1, ..Default::default() };
        let page = client.list_findings(request).await?.into_inner();
        let count = page.finding_count as usize;
        if count == expected && page.parents.iter().all(|it| it.reason() == FindingReason::ZoneDown)
        {
            let request = ListFindingsRequest { grouped: true, ..Default::default() };
            let causes = client.list_findings(request).await?.into_inner();
            let is_whole = causes.findings.is_empty() && causes.groups.len() == expected.min(1);
            if is_whole
                && page.findings.iter().all(|it| it.reason() == FindingReason::PinnedToLostNodes)
            {
                return Ok(());
            }
        }
        ensure!(
            began.elapsed() < FLEET_TIMEOUT,
            "expected {expected} findings of one zone: {page:?}"
        );
        tokio::time::sleep(POLL_PERIOD).await;
    }
}

//! Two schedulers that race, again and again, to reserve and bind one free PersistentVolume.

use std::convert::Infallible;

use anyhow::{Context, Result, bail, ensure};
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_proto::volumecache::v1::{
    BindRequest, Placement, PodSource, ReleaseRequest, ReserveRequest, pod_source,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::calls::{Calls, PACE};
use super::scenario::{STATIC_CLASS, STEADY_NODE};
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::objects::{self, With};
use crate::simulation::Simulation;
use crate::wait::{WAIT_TIMEOUT, eventually};

#[derive(Default)]
pub struct Races(Mutex<State>);

#[derive(Default)]
struct State {
    /// The races since the last clearing.
    winners: Vec<Winner>,
    won: usize,
}

/// A volume, the claim that Bind gave it to, and the claim that was refused.
#[derive(Clone)]
struct Winner {
    volume: String,
    winner: String,
    loser: String,
}

impl Races {
    pub fn won(&self) -> usize {
        self.0.lock().won
    }

    pub async fn run(&self, calls: &Calls, cluster: &Cluster) -> Result<Infallible> {
        loop {
            let turn = calls.turn().await;
            let volume = format!("prize-{}", self.won());
            let winner = timeout(WAIT_TIMEOUT * 2, race(calls, cluster, &volume)).await;
            let winner = winner.with_context(|| format!("nobody got {volume}"))??;
            self.record(winner);
            drop(turn);
            sleep(PACE * 5).await;
        }
    }

    fn record(&self, winner: Winner) {
        let mut state = self.0.lock();
        state.winners.push(winner);
        state.won += 1;
    }

    /// Succeeds if Kubernetes has each volume with its winner, and with nobody else.
    pub async fn check(&self, cluster: &Cluster) -> Result<()> {
        let winners = self.0.lock().winners.clone();
        for Winner { volume, winner, loser } in winners {
            let holder = &cluster.get("PersistentVolume", &volume).await?["spec"]["claimRef"];
            ensure!(holder["name"] == winner, "{volume} was given to {winner}, and has {holder}");
            for (claim, expected) in [(winner, json!(volume)), (loser, json!(null))] {
                let has =
                    &cluster.get("PersistentVolumeClaim", &claim).await?["spec"]["volumeName"];
                ensure!(*has == expected, "{claim} should have {expected}, and has {has}");
            }
        }
        Ok(())
    }

    /// Deletes the objects of the races so far, which keeps the cluster small.
    pub async fn clear(&self, cluster: &Cluster) -> Result<()> {
        let winners = std::mem::take(&mut self.0.lock().winners);
        for Winner { volume, winner, loser } in winners {
            tokio::try_join!(
                cluster.delete("PersistentVolume", &volume),
                cluster.delete("PersistentVolumeClaim", &winner),
                cluster.delete("PersistentVolumeClaim", &loser),
            )?;
        }
        Ok(())
    }
}

async fn race(calls: &Calls, cluster: &Cluster, volume: &str) -> Result<Winner> {
    let [a, b] = ["a", "b"].map(|side| format!("{volume}-{side}"));
    let pv = objects::pv(volume, Simulation::DRIVER, volume)
        .with(json!({"spec": {"storageClassName": STATIC_CLASS}, "status": null}));
    for object in [objects::claim(&a, STATIC_CLASS), objects::claim(&b, STATIC_CLASS), pv] {
        eventually("the race is set up", || cluster.apply(&object)).await?;
    }
    let (winner, loser, given) = loop {
        match tokio::try_join!(schedule(calls, &a), schedule(calls, &b))? {
            (Some(first), Some(second)) => bail!("{a} was given {first}, and {b} {second}"),
            (Some(given), None) => break (a, b, given),
            (None, Some(given)) => break (b, a, given),
            // The cache has yet to see the volume, or a change of leader undid both tries.
            (None, None) => sleep(PACE).await,
        }
    };
    ensure!(given == volume, "{winner} was given {given}, which was not free");
    let pods = [&winner, &loser].map(|pod| format!("default/{pod}")).to_vec();
    let release = ReleaseRequest { pods, ..Default::default() };
    let client = || PlacementServiceClient::new(calls.cache.clone());
    calls.succeed("Release", async || client().release(release.clone()).await).await?;
    Ok(Winner { volume: given, winner, loser })
}

/// Reserves and binds for a pod with `claim`, and returns its volume unless it is refused.
async fn schedule(calls: &Calls, claim: &str) -> Result<Option<String>> {
    let client = || PlacementServiceClient::new(calls.cache.clone());
    let json = objects::pending_pod(claim, &[claim]).to_string();
    let pod = Some(PodSource { source: Some(pod_source::Source::Json(json)) });
    let placements = vec![Placement { pod: pod.clone(), node: STEADY_NODE.into() }];
    let reserve = ReserveRequest { placements, ..Default::default() };
    let reserved =
        calls.answer("Reserve", async || client().reserve(reserve.clone()).await).await?;
    if unless_refused(reserved)?.is_none() {
        return Ok(None);
    }
    // Without the token, a new leader reserves afresh.
    let bind = BindRequest { pod, node: STEADY_NODE.into(), ..Default::default() };
    let bound = calls.answer("Bind", async || client().bind(bind.clone()).await).await?;
    let Some(bound) = unless_refused(bound)? else { return Ok(None) };
    let binding = bound.reservation.and_then(|mut reservation| reservation.claims.pop());
    Ok(Some(binding.context("Bind named no claim")?.persistent_volume))
}

fn unless_refused<T>(answer: Result<T, Status>) -> Result<Option<T>> {
    match answer {
        Err(status) if matches!(status.code(), Code::FailedPrecondition | Code::Aborted) => {
            Ok(None)
        }
        answer => Ok(Some(answer?)),
    }
}

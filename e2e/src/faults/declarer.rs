//! A client that declares and withdraws volumes, and remembers what was acknowledged.
//!
//! Each write is repeated until it is acknowledged, so between turns exactly one stored state is
//! right. A volume is withdrawn only after a check has seen it: an earlier try of its add, held up
//! in a stopped process, could otherwise arrive after the delete.

use std::collections::VecDeque;
use std::convert::Infallible;

use anyhow::Result;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::attach_detach_cache_service_client::AttachDetachCacheServiceClient;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::calls::{Calls, PACE};
use super::facts::{self, Facts};
use super::scenario::STEADY_NODE;

const POD: &str = "default/writer";
/// How many checked volumes are left standing, to be checked again after later faults.
const KEPT: usize = 8;

#[derive(Default)]
pub struct Declarer(Mutex<State>);

#[derive(Default)]
struct State {
    checked: VecDeque<String>,
    unchecked: Vec<String>,
    acknowledged: usize,
}

impl Declarer {
    pub fn acknowledged(&self) -> usize {
        self.0.lock().acknowledged
    }

    pub async fn run(&self, calls: &Calls) -> Result<Infallible> {
        loop {
            let turn = calls.turn().await;
            let surplus = {
                let checked = &mut self.0.lock().checked;
                if checked.len() > KEPT { checked.pop_front() } else { None }
            };
            let volume = format!("declared-{}", self.acknowledged());
            tokio::try_join!(self.declare(calls, &volume), async {
                match &surplus {
                    Some(volume) => self.withdraw(calls, volume).await,
                    None => Ok(()),
                }
            })?;
            drop(turn);
            sleep(PACE).await;
        }
    }

    async fn declare(&self, calls: &Calls, volume: &str) -> Result<()> {
        let client = || AttachDetachCacheServiceClient::new(calls.cache.clone());
        let (volume, node, pod) = (volume.to_owned(), STEADY_NODE.to_owned(), POD.to_owned());
        let add = api::AddVolumeRequest { volume: volume.clone() };
        calls.succeed("AddVolume", async || client().add_volume(add.clone()).await).await?;
        let add = api::AddNodeRequest { volume: volume.clone(), node: node.clone() };
        calls.succeed("AddNode", async || client().add_node(add.clone()).await).await?;
        let add = api::AddPodRequest { volume: volume.clone(), node, pod };
        calls.succeed("AddPod", async || client().add_pod(add.clone()).await).await?;
        let mut state = self.0.lock();
        state.unchecked.push(volume);
        state.acknowledged += 3;
        Ok(())
    }

    async fn withdraw(&self, calls: &Calls, volume: &str) -> Result<()> {
        let client = || AttachDetachCacheServiceClient::new(calls.cache.clone());
        let (volume, node, pod) = (volume.to_owned(), STEADY_NODE.to_owned(), POD.to_owned());
        let allow_missing = true;
        let delete = api::DeletePodRequest {
            volume: volume.clone(),
            node: node.clone(),
            pod,
            allow_missing,
        };
        calls.succeed("DeletePod", async || client().delete_pod(delete.clone()).await).await?;
        let delete = api::DeleteNodeRequest { volume: volume.clone(), node, allow_missing };
        calls.succeed("DeleteNode", async || client().delete_node(delete.clone()).await).await?;
        let delete = api::DeleteVolumeRequest { volume, allow_missing };
        calls
            .succeed("DeleteVolume", async || client().delete_volume(delete.clone()).await)
            .await?;
        self.0.lock().acknowledged += 3;
        Ok(())
    }

    /// Succeeds if `stored` is exactly what was acknowledged.
    pub fn check(&self, stored: &Facts) -> Result<()> {
        let State { checked, unchecked, .. } = &mut *self.0.lock();
        checked.extend(unchecked.drain(..));
        let entries = checked.iter().flat_map(|volume| {
            [&[volume.as_str()][..], &[volume, STEADY_NODE], &[volume, STEADY_NODE, POD]]
                .map(facts::declaration)
        });
        facts::same(stored, &entries.collect())
    }
}

//! Tells a misspelt name from one that merely has nothing to list.

use anyhow::anyhow;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_proto::volumecache::v1::get_volume_request::Key;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use tonic::{Code, Status};

use super::server::{Connection, failed};

/// The names that a command was given. An empty one was not given.
#[derive(Default)]
pub struct Names<'a> {
    pub volume: &'a str,
    pub persistent_volume: &'a str,
    pub claim: &'a str,
    pub pod: &'a str,
    pub node: &'a str,
    pub driver: &'a str,
    pub namespace: &'a str,
}

impl Names<'_> {
    /// Fails if volume-cache knows that one of them names nothing. Where it cannot be asked, as at
    /// another service's own port, the names pass.
    pub async fn check(&self, server: &Connection) -> anyhow::Result<()> {
        let mut client = VolumeServiceClient::new(server.clone());
        if !self.volume.is_empty() {
            let key = Some(Key::Volume(self.volume.into()));
            exists(client.get_volume(api::GetVolumeRequest { key }).await)?;
        }
        if !self.node.is_empty() {
            exists(client.get_node(api::GetNodeRequest { node: self.node.into() }).await)?;
        }
        let objects = [
            (self.persistent_volume, Subject::PersistentVolume(self.persistent_volume.into())),
            (self.claim, Subject::Claim(self.claim.into())),
            (self.pod, Subject::Pod(self.pod.into())),
            (self.namespace, Subject::Namespace(self.namespace.into())),
        ];
        for (_, subject) in objects.into_iter().filter(|(name, _)| !name.is_empty()) {
            exists(client.explain(api::ExplainRequest { subject: Some(subject) }).await)?;
        }
        if !self.driver.is_empty() && is_unused(&mut client, self.driver).await.unwrap_or(false) {
            return Err(anyhow!("no node and no volume has a driver {:?}", self.driver));
        }
        Ok(())
    }

    /// For a watch, where the object may yet come.
    pub async fn warn(&self, server: &Connection) {
        if let Err(error) = self.check(server).await {
            eprintln!("warning: {}", moorage_model::text::printable(&error.to_string()));
        }
    }
}

fn exists<T>(reply: Result<T, Status>) -> anyhow::Result<()> {
    match reply {
        Err(status) if status.code() == Code::NotFound => Err(failed(status)),
        _ => Ok(()),
    }
}

async fn is_unused(
    client: &mut VolumeServiceClient<Connection>,
    driver: &str,
) -> Result<bool, Status> {
    let nodes = api::ListNodesRequest { driver: driver.into(), page_size: 1, ..Default::default() };
    let volumes =
        api::ListVolumesRequest { driver: driver.into(), page_size: 1, ..Default::default() };
    Ok(client.list_nodes(nodes).await?.get_ref().nodes.is_empty()
        && client.list_volumes(volumes).await?.get_ref().volumes.is_empty())
}

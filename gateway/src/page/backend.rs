//! Where the page's data comes from.

use moorage_proto::nodehealth::v1::node_health_service_client::NodeHealthServiceClient;
use moorage_proto::nodehealth::v1::{ListNodeFailuresRequest, ListNodeFailuresResponse};
use moorage_proto::volumecache::v1::Finding;
use moorage_runtime::access::AuthContext;
use moorage_runtime::paging::drain;
use moorage_runtime::{Connection, Peer, connection};
use tonic::Status;

pub(super) const PAGE_SIZE: i32 = 5000;

/// What the page shows.
#[tonic::async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The way to `VolumeService`, in the name of `caller`.
    fn volume_cache(&self, caller: AuthContext) -> Connection;

    /// Every NodeFailure that `caller` may see. NOT_FOUND says that none are kept, and why.
    async fn failures(&self, caller: AuthContext) -> Result<ListNodeFailuresResponse, Status>;

    /// What the answers are about.
    fn about(&self) -> About {
        About::default()
    }

    /// Makes the command that `finding` suggests ask where the page's answers come from. `address`
    /// is the one by which the browser reached the page, if that is known.
    fn complete(&self, finding: &mut Finding, address: Option<&str>) {
        if let Some(address) = address.filter(|_| finding.command.starts_with("moorage ")) {
            finding.command = format!("{} --server {address}", finding.command);
        }
    }
}

/// What a [`Backend`]'s answers are about. The default is the gateway's own cluster, now.
#[derive(Clone, Debug, Default)]
pub struct About {
    /// The source, for people.
    pub source: String,
    /// The time of a dump.
    pub frozen_at: Option<jiff::Timestamp>,
    /// No Node was looked at, so one that is absent may well exist.
    pub lacks_nodes: bool,
}

/// The services behind a gateway.
pub(crate) struct Services {
    pub volume_cache: Peer,
    pub node_health: Peer,
}

#[tonic::async_trait]
impl Backend for Services {
    fn volume_cache(&self, caller: AuthContext) -> Connection {
        connection(self.volume_cache.speaking_for(caller))
    }

    async fn failures(&self, caller: AuthContext) -> Result<ListNodeFailuresResponse, Status> {
        ask_for_failures(connection(self.node_health.speaking_for(caller))).await
    }
}

/// Every page of `ListNodeFailures`, as one.
pub async fn ask_for_failures(server: Connection) -> Result<ListNodeFailuresResponse, Status> {
    let mut client = NodeHealthServiceClient::new(server);
    drain(async move |page_token| {
        let page_size = PAGE_SIZE;
        let request = ListNodeFailuresRequest { page_size, page_token, ..Default::default() };
        client.list_node_failures(request).await
    })
    .await
}

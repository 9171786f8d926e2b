//! The gateway's ResourceService, against a real API server.

mod delivery;
mod kinds;
mod revisions;
mod samples;
mod selection;
mod sharing;

use anyhow::{Context, Result};
use moorage_e2e::{Sandbox, Service, WAIT_TIMEOUT};
use moorage_proto::gateway::v1::resource_service_client::ResourceServiceClient;
use moorage_proto::gateway::v1::{ListRequest, WatchRequest, WatchResponse};
use moorage_proto::meta::v1::EventType;
use tokio::time::timeout;
use tonic::Streaming;
use tonic::transport::Channel;

type Client = ResourceServiceClient<Channel>;

async fn gateway(sandbox: &Sandbox, flags: &[&str]) -> Result<(Service, Client)> {
    let gateway = sandbox.serve("gateway", flags).await?;
    gateway.ready().await?;
    let client = Client::new(gateway.channel());
    Ok((gateway, client))
}

fn all(kind: &str) -> WatchRequest {
    WatchRequest { kind: kind.into(), ..Default::default() }
}

fn list(kind: &str) -> ListRequest {
    ListRequest { kind: kind.into(), ..Default::default() }
}

/// A watch whose snapshot has been read.
struct Subscriber {
    /// The names in the snapshot.
    snapshot: Vec<String>,
    /// That of SYNCED.
    revision: String,
    events: Streaming<WatchResponse>,
}

impl Subscriber {
    /// Reads nothing yet.
    async fn start(client: &Client, request: WatchRequest) -> Result<Self> {
        let events = client.clone().watch(request).await?.into_inner();
        Ok(Self { snapshot: Vec::new(), revision: String::new(), events })
    }

    async fn open(client: &Client, request: WatchRequest) -> Result<Self> {
        let mut subscriber = Self::start(client, request).await?;
        loop {
            let event = subscriber.next().await?;
            if event.r#type() == EventType::Synced {
                return Ok(Self { revision: event.revision, ..subscriber });
            }
            assert_eq!(event.r#type(), EventType::Added);
            subscriber.snapshot.push(event.resource.context("an add has no object")?.name);
        }
    }

    async fn next(&mut self) -> Result<WatchResponse> {
        let event = timeout(WAIT_TIMEOUT, self.events.message()).await.context("no event came")?;
        event?.context("the stream ended")
    }

    /// The next event, which must be this one.
    async fn expect(&mut self, kind: EventType, name: &str) -> Result<WatchResponse> {
        let event = self.next().await?;
        let named = event.resource.as_ref().map_or("", |resource| &resource.name);
        assert_eq!((event.r#type(), named), (kind, name));
        Ok(event)
    }
}

//! What csi-updater follows in volume-cache: the slots in use, and attaches that found none free.
//!
//! Polls and writes wait for neither. While volume-cache is down the slots in use are unknown, not
//! remembered, and errors that came meanwhile arrive with the next snapshot.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use moorage_model::Name;
use moorage_proto::meta::v1::EventType;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{AttachError, WatchNodesRequest, WatchVolumesRequest};
use moorage_runtime::Peer;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::readiness::{Condition, Guard};
use tonic::{Code, Status};

use crate::fleet::Usage;
use crate::updater::Updater;

pub fn start(updater: &Arc<Updater>, volume_cache: Peer) {
    let connecting = Condition::Degraded("connecting".into());
    let guard = updater.part.readiness().guard(volume_cache.part(), connecting);
    let (host, updater) = (updater.part.host(), updater.clone());
    host.spawn(async move {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        loop {
            let client = || VolumeServiceClient::new(volume_cache.clone());
            let Err(status) = tokio::select! {
                ended = follow_slots(&updater, client(), &guard) => ended,
                ended = follow_errors(&updater, client()) => ended,
            };
            let cause = status.message().to_owned();
            if updater.fleet.lock().usage_error().is_none() {
                backoff.reset();
            }
            updater.tell(|fleet, now| {
                fleet.set_usage(Err(format!("slots in use are unknown: {cause}")), now.instant)
            });
            if guard.set(Condition::Degraded(cause.clone())) {
                tracing::warn!(cause, "slots in use and attach errors are unknown");
            }
            backoff.wait().await;
        }
    });
}

fn hung_up() -> Status {
    Status::unavailable("volume-cache ended the watch")
}

async fn follow_slots(
    updater: &Updater,
    mut client: VolumeServiceClient<Peer>,
    guard: &Guard,
) -> Result<Infallible, Status> {
    let mut events = client.watch_nodes(WatchNodesRequest::default()).await?.into_inner();
    let mut snapshot = Some(Usage::new());
    loop {
        let event = events.message().await?.ok_or_else(hung_up)?;
        let kind = event.r#type();
        if let Some(node) = event.node {
            let slots =
                node.slots.iter().filter(|slots| kind != EventType::Deleted && slots.used > 0);
            let slots = slots.map(|slots| (Name::new(&slots.driver), slots.used)).collect();
            match &mut snapshot {
                Some(usage) => drop(usage.insert(Name::new(&node.name), slots)),
                None => updater.fleet.lock().set_node_usage(Name::new(&node.name), slots),
            }
        } else if let Some(usage) = snapshot.take_if(|_| kind == EventType::Synced) {
            updater.tell(|fleet, now| fleet.set_usage(Ok(usage), now.instant));
        }
        if matches!(kind, EventType::Synced | EventType::StalenessChanged) {
            let stale = event.stale.map(|stale| format!("its view is stale: {}", stale.cause));
            guard.set(stale.map_or(Condition::Ready, Condition::Degraded));
        }
    }
}

async fn follow_errors(
    updater: &Updater,
    mut client: VolumeServiceClient<Peer>,
) -> Result<Infallible, Status> {
    let request = WatchVolumesRequest { failing: true, ..Default::default() };
    let mut events = client.watch_volumes(request).await?.into_inner();
    // A failing volume also changes for other reasons, and only a new error is a reason to poll.
    let mut seen: HashMap<String, Vec<(String, AttachError)>> = HashMap::new();
    loop {
        let event = events.message().await?.ok_or_else(hung_up)?;
        let deleted = event.r#type() == EventType::Deleted;
        let Some(volume) = event.volume else { continue };
        let known = seen.remove(&volume.name).unwrap_or_default();
        if deleted {
            continue;
        }
        let errors = volume.nodes.into_iter().filter_map(|on| Some((on.node, on.error?)));
        let errors: Vec<_> = errors.filter(|(_, error)| is_exhaustion(error)).collect();
        for (node, _) in errors.iter().filter(|error| !known.contains(error)) {
            updater
                .tell(|fleet, now| fleet.exhausted(&Name::new(node), &volume.driver, now.instant));
        }
        seen.insert(volume.name, errors);
    }
}

/// With the feature gate off the code is dropped, and only the message has it.
fn is_exhaustion(error: &AttachError) -> bool {
    let by_name = || {
        ["ResourceExhausted", "RESOURCE_EXHAUSTED"].iter().any(|name| error.message.contains(name))
    };
    !error.detach
        && error.code.map_or_else(by_name, |code| Code::from(code) == Code::ResourceExhausted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exhaustion_is_known_by_its_code_or_else_by_its_name() {
        let named = "rpc error: code = ResourceExhausted desc = Attachment limit exceeded";
        let cases = [
            (false, Some(8), "full", true),
            (false, None, named, true),
            (false, Some(13), named, false),
            (false, None, "rpc error: code = Internal desc = no", false),
            (true, Some(8), named, false),
        ];
        for (detach, code, message, expected) in cases {
            let error = AttachError { detach, code, message: message.into(), time: None };
            assert_eq!(is_exhaustion(&error), expected, "{error:?}");
        }
    }
}

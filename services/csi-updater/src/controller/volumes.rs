//! What csi-updater follows in volume-cache: the slots in use, and attaches that found none free.
//!
//! Polls and writes wait for neither. While volume-cache is down the slots in use are unknown, not
//! remembered, and errors that came meanwhile arrive with the next snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::Either;
use futures::{StreamExt, TryStreamExt, stream};
use moorage_model::Name;
use moorage_proto::meta::v1::EventType;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{
    AttachError, WatchNodesRequest, WatchNodesResponse, WatchVolumesRequest, WatchVolumesResponse,
};
use moorage_runtime::Peer;
use moorage_runtime::peer::{Followed, follow};
use moorage_runtime::readiness::{Condition, Guard};
use tonic::{Code, Response};

use super::state::State;
use crate::core::rules::Usage;

/// Each failing volume's errors, with their nodes.
type Errors = HashMap<String, Vec<(String, AttachError)>>;

pub fn start(state: &Arc<State>, volume_cache: Peer) {
    let connecting = Condition::Degraded("connecting".into());
    let guard = state.part.readiness().guard(volume_cache.part(), connecting);
    let mut updates = follow(move || {
        let mut client = VolumeServiceClient::new(volume_cache.clone());
        async move {
            let nodes = client.watch_nodes(WatchNodesRequest::default()).await?.into_inner();
            let failing = WatchVolumesRequest { failing: true, ..Default::default() };
            let volumes = client.watch_volumes(failing).await?.into_inner();
            let both = stream::select(nodes.map_ok(Either::Left), volumes.map_ok(Either::Right));
            Ok(Response::new(both))
        }
    });
    let (host, state) = (state.part.host(), state.clone());
    host.spawn(async move {
        let (mut snapshot, mut errors) = (None, Errors::new());
        while let Some(update) = updates.next().await {
            match update {
                Followed::Opened => (snapshot, errors) = (Some(Usage::new()), Errors::new()),
                Followed::Message(Either::Left(node)) => {
                    note_slots(&state, node, &mut snapshot, &guard);
                }
                Followed::Message(Either::Right(volume)) => {
                    note_errors(&state, volume, &mut errors);
                }
                Followed::Lost(status) => {
                    let cause = status.message();
                    let unknown = Err(format!("slots in use are unknown: {cause}"));
                    state.update(|fleet, now| fleet.set_usage(unknown, now.instant));
                    if guard.set(Condition::Degraded(cause.into())) {
                        tracing::warn!(cause, "slots in use and attach errors are unknown");
                    }
                }
            }
        }
    });
}

fn note_slots(
    state: &State,
    event: WatchNodesResponse,
    snapshot: &mut Option<Usage>,
    guard: &Guard,
) {
    let kind = event.r#type();
    if let Some(node) = event.node {
        let slots = node.slots.iter().filter(|slots| kind != EventType::Deleted && slots.used > 0);
        let slots = slots.map(|slots| (Name::new(&slots.driver), slots.used)).collect();
        match snapshot {
            Some(usage) => drop(usage.insert(Name::new(&node.name), slots)),
            None => state.fleet.lock().set_node_usage(Name::new(&node.name), slots),
        }
    } else if let Some(usage) = snapshot.take_if(|_| kind == EventType::Synced) {
        state.update(|fleet, now| fleet.set_usage(Ok(usage), now.instant));
    }
    if matches!(kind, EventType::Synced | EventType::StalenessChanged) {
        let stale = event.stale.map(|stale| format!("its view is stale: {}", stale.cause));
        guard.set(stale.map_or(Condition::Ready, Condition::Degraded));
    }
}

/// A failing volume also changes for other reasons, and only a new error is a reason to poll.
fn note_errors(state: &State, event: WatchVolumesResponse, seen: &mut Errors) {
    let deleted = event.r#type() == EventType::Deleted;
    let Some(volume) = event.volume else { return };
    let known = seen.remove(&volume.name).unwrap_or_default();
    if deleted {
        return;
    }
    let errors = volume.nodes.into_iter().filter_map(|on| Some((on.node, on.error?)));
    let errors: Vec<_> = errors.filter(|(_, error)| is_exhaustion(error)).collect();
    for (node, _) in errors.iter().filter(|error| !known.contains(error)) {
        state.update(|fleet, now| fleet.exhausted(&Name::new(node), &volume.driver, now.instant));
    }
    seen.insert(volume.name, errors);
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

//! Feeds the core with CSIDrivers and CSINodes. Every replica does, so a standby is warm.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode};
use moorage_model::attach_limit::Period;
use moorage_model::object::{Change, DecodeError, Encoded};
use moorage_model::{Name, wire};
use moorage_runtime::watch::{Source, Watch};

use super::state::State;
use crate::core::action::Now;
use crate::core::csi_node::CsiNode;
use crate::core::fleet::Fleet;

pub fn start(state: &Arc<State>) {
    follow(
        state,
        Source::of::<CSIDriver>(&state.cluster),
        |object| Ok(Some(Period::of(&object.slim()?))),
        |fleet, name, period, now| fleet.set_driver(name, period, now.instant),
    );
    follow(
        state,
        Source::of::<CSINode>(&state.cluster),
        |object| Ok(Some(CsiNode::from(object.slim::<wire::CsiNode>()?))),
        |fleet, name, record, now| fleet.set_csi_node(&name, record, now.instant),
    );
    state.part.host().spawn(forget_gate_after_outages(state.clone()));
}

fn follow<T: Send + 'static>(
    state: &Arc<State>,
    source: Source,
    decode: fn(&Encoded) -> Result<Option<T>, DecodeError>,
    apply: fn(&mut Fleet, Name, Option<T>, Now),
) {
    let mut batches = Watch::new(&state.part, source).stream(decode);
    let (host, state) = (state.part.host(), state.clone());
    host.spawn(async move {
        while let Some(batch) = batches.next().await {
            state.update(|fleet, now| {
                for change in batch.changes {
                    match change {
                        Change::Apply(name, record) => apply(fleet, name, Some(record), now),
                        Change::Delete(name) => apply(fleet, name, None, now),
                    }
                }
            });
        }
    });
}

/// A feature gate changes only with a restart of the API server, which the watches notice.
async fn forget_gate_after_outages(state: Arc<State>) {
    let readiness = state.part.readiness();
    let (mut conditions, mut was_stale) = (readiness.subscribe(), false);
    while conditions.changed().await.is_ok() {
        let stale = readiness.stale().is_some();
        if std::mem::replace(&mut was_stale, stale) && !stale {
            state.update(|fleet, _| fleet.forget_gate());
        }
    }
}

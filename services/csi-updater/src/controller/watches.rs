//! Feeds the core with CSIDrivers and CSINodes. Every replica does, so a standby is warm.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode};
use moorage_model::attach_limit::Period;
use moorage_model::object::{Change, DecodeError, Encoded};
use moorage_model::{Name, wire};
use moorage_runtime::watch::{Source, Watch};

use crate::csi_node::CsiNode;
use crate::fleet::{Fleet, Now};
use crate::updater::Updater;

pub fn start(updater: &Arc<Updater>) {
    follow(
        updater,
        Source::of::<CSIDriver>(&updater.cluster),
        |object| Ok(Some(Period::of(&object.slim()?))),
        |fleet, name, period, now| fleet.set_driver(name, period, now.instant),
    );
    follow(
        updater,
        Source::of::<CSINode>(&updater.cluster),
        |object| Ok(Some(CsiNode::from(object.slim::<wire::CsiNode>()?))),
        |fleet, name, record, now| fleet.set_csi_node(&name, record, now.instant),
    );
    updater.part.host().spawn(doubt_gate_after_outages(updater.clone()));
}

fn follow<T: Send + 'static>(
    updater: &Arc<Updater>,
    source: Source,
    decode: fn(&Encoded) -> Result<Option<T>, DecodeError>,
    apply: fn(&mut Fleet, Name, Option<T>, Now),
) {
    let mut batches = Watch::new(&updater.part, source).stream(decode);
    let (host, updater) = (updater.part.host(), updater.clone());
    host.spawn(async move {
        while let Some(batch) = batches.next().await {
            updater.tell(|fleet, now| {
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
async fn doubt_gate_after_outages(updater: Arc<Updater>) {
    let readiness = updater.part.readiness();
    let (mut conditions, mut was_stale) = (readiness.subscribe(), false);
    while conditions.changed().await.is_ok() {
        let stale = readiness.stale().is_some();
        if std::mem::replace(&mut was_stale, stale) && !stale {
            updater.tell(|fleet, _| fleet.doubt_gate());
        }
    }
}

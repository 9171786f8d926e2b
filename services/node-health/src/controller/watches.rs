//! What every replica follows, leader or not.

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use moorage_model::object::Change;
use moorage_model::wire;
use moorage_node_health_core::node::Node;
use moorage_node_health_core::node_index::Continuity;
use moorage_node_health_core::record::{NodeFailure, Record};
use moorage_proto::volumecache::v1::volume_service_server::SERVICE_NAME as VOLUME_SERVICE;
use moorage_runtime::readiness::Condition;
use moorage_runtime::watch::{Source, Watch};
use moorage_runtime::{Part, Peer};

use super::context::Context;
use super::live;

pub fn start(context: &Arc<Context>, part: &Part, volume_cache: &Peer) {
    follow_nodes(context, part);
    follow_records(context, part);
    follow_volume_cache(part, volume_cache);
}

fn follow_nodes(context: &Arc<Context>, part: &Part) {
    let source = Source::of::<k8s_openapi::api::core::v1::Node>(&context.cluster);
    let mut batches = Watch::new(part, source)
        .stream(|object| Ok(Some(Node::from(&object.slim::<wire::Node>()?))));
    let context = context.clone();
    part.host().spawn(async move {
        while let Some(batch) = batches.next().await {
            // A watch is stale from when it breaks until its new list has been applied.
            let continuity = match context.readiness.stale() {
                Some(_) => Continuity::AfterGap,
                None => Continuity::Continuous,
            };
            let now = Timestamp::now();
            context.change(|state| {
                for change in batch.changes {
                    match change {
                        Change::Apply(name, node) => {
                            state.observe_node(&name, node, continuity, now);
                        }
                        Change::Delete(name) => state.remove_node(&name, now),
                    }
                }
            });
        }
    });
}

fn follow_records(context: &Arc<Context>, part: &Part) {
    let mut batches = Watch::new(part, live::record_source(&context.cluster))
        .stream(|object| Ok(Some(Record::from(object.json::<NodeFailure>()?))));
    let context = context.clone();
    part.host().spawn(async move {
        while let Some(batch) = batches.next().await {
            context.change(|state| {
                for change in batch.changes {
                    match change {
                        Change::Apply(_, record) => state.put_record(Arc::new(record)),
                        Change::Delete(name) => state.remove_record(&name),
                    }
                }
            });
        }
    });
}

fn follow_volume_cache(part: &Part, volume_cache: &Peer) {
    let down = Condition::Degraded(
        "no replica answers; failures are recorded, and their Events wait".into(),
    );
    let guard = part.readiness().guard(volume_cache.part(), down.clone());
    part.host().spawn(volume_cache.serving(VOLUME_SERVICE).for_each(move |serving| {
        match (serving, guard.set(if serving { Condition::Ready } else { down.clone() })) {
            (true, true) => tracing::info!("volume-cache answers"),
            (false, true) => tracing::warn!("volume-cache does not answer"),
            (_, false) => {}
        }
        std::future::ready(())
    }));
}

//! What every replica follows, leader or not.

use std::sync::Arc;

use futures::StreamExt;
use moorage_model::object::Change;
use moorage_model::text::printable;
use moorage_model::wire;
use moorage_node_health_core::node::Node;
use moorage_node_health_core::node_index::Continuity;
use moorage_node_health_core::record::{NodeFailure, Record};
use moorage_proto::volumecache::v1::volume_service_server::SERVICE_NAME as VOLUME_SERVICE;
use moorage_runtime::readiness::{Condition, Guard};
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
            context.clock.set(&context.cluster).await;
            // A watch is stale from when it breaks until its new list has been applied.
            let continuity = match context.readiness.stale() {
                Some(_) => Continuity::AfterGap,
                None => Continuity::Continuous,
            };
            let now = context.clock.now();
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
    let guard = part.readiness().guard("one installation", Condition::Ready);
    let context = context.clone();
    part.host().spawn(async move {
        while let Some(batch) = batches.next().await {
            context.clock.set(&context.cluster).await;
            // Nothing is written while a watch is stale, so its new list holds no late echo.
            let (is_listed, now) = (context.readiness.stale().is_some(), context.clock.now());
            context.change(|state| {
                for change in batch.changes {
                    match change {
                        Change::Apply(_, record) => state.put_record(record, is_listed, now),
                        Change::Delete(name) => state.remove_record(&name),
                    }
                }
            });
            report_other_installations(&context, &guard);
        }
    });
}

/// Installations with different Lease namespaces each have a leader, and meet only in the records.
fn report_other_installations(context: &Context, guard: &Guard) {
    let ours = &context.failover.installation;
    let others = Vec::from_iter(context.state().other_installations(ours)).join(", ");
    if others.is_empty() {
        guard.set(Condition::Ready);
        return;
    }
    let warning = format!(
        "a second installation, with its Leases in namespace {}, writes NodeFailures; this one has \
         them in {ours}, and leaves the other's failovers alone; remove one of the two",
        printable(&others)
    );
    if guard.set(Condition::Degraded(warning.clone())) {
        tracing::warn!("{warning}");
    }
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

//! The leader's work: a reconciler for each node that is down or has records.
//!
//! All reconcilers run inside the term's own future, so none takes a step once the term is over.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::StreamExt;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use moorage_model::Name;
use moorage_node_health_core::state::State;
use moorage_node_health_core::volumes::NodeVolumes;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::lease::Term;
use moorage_runtime::readiness::Condition;
use tokio::sync::watch;

use super::context::Context;
use super::reconcile::{events, failover, record, stand_in};
use super::reconciler::NodeReconciler;
use super::volume_cache;

/// Works through one term.
pub async fn serve(context: Arc<Context>, term: Term) {
    let mut backoff = Backoff::default();
    while let Err(error) = context.load_records().await {
        tracing::warn!(%error, "cannot read the NodeFailures");
        backoff.wait().await;
    }
    let _term = TermGuard::enter(&context);
    term.open();
    tokio::join!(run_reconcilers(&context), volume_cache::follow_missing(&context));
}

struct TermGuard<'a>(&'a Context);

impl<'a> TermGuard<'a> {
    fn enter(context: &'a Context) -> Self {
        context.change(State::begin_term);
        Self(context)
    }
}

impl Drop for TermGuard<'_> {
    fn drop(&mut self) {
        self.0.change(State::end_term);
        // A standby writes nothing, so no later write would clear these.
        for guard in [&self.0.record_guard, &self.0.event_guard, &self.0.failover_guard] {
            guard.set(Condition::Ready);
        }
    }
}

async fn run_reconcilers(context: &Context) {
    let mut reconcilers = HashMap::<Name, (watch::Sender<NodeVolumes>, AbortHandle)>::new();
    let mut running = FuturesUnordered::new();
    loop {
        let dirty = context.state().take_dirty();
        for node in dirty {
            if context.view(&node).is_idle() {
                if let Some((_, work)) = reconcilers.remove(&node) {
                    work.abort();
                }
            } else if let Some((volumes, _)) = reconcilers.get(&node) {
                volumes.send_modify(|_| {});
            } else {
                let volumes = watch::Sender::default();
                let reconciler = NodeReconciler::new(context, node.clone(), volumes.clone());
                let (work, handle) = abortable(reconcile(reconciler));
                running.push(work);
                reconcilers.insert(node, (volumes, handle));
            }
        }
        tokio::select! {
            () = context.dirty.notified() => {}
            Some(_) = running.next() => {}
        }
    }
}

async fn reconcile(reconciler: NodeReconciler<'_>) {
    let failed = AtomicBool::new(false);
    let update_record = || async {
        let next = record::round(&reconciler).await;
        // A write that lost only its answer is not made again, so its success cannot clear this.
        if failed.swap(next.is_err(), Ordering::Relaxed) && next.is_ok() {
            reconciler.context.record_guard.set(Condition::Ready);
        }
        next
    };
    tokio::join!(
        reconciler.follow_volumes(),
        reconciler.run("update the record", update_record),
        reconciler.run("remove a stand-in Node", || stand_in::round(&reconciler)),
        reconciler.run("record Events", || events::round(&reconciler)),
        reconciler.run("go on with the failover", || failover::round(&reconciler)),
    );
}

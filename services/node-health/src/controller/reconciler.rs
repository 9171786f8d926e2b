//! Runs the leader's loops for one node, and wakes them when it changes.

use std::time::Duration;

use jiff::Timestamp;
use moorage_model::Name;
use moorage_node_health_core::episode::NodeView;
use moorage_node_health_core::volumes::NodeVolumes;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::cluster::ApiError;
use tokio::sync::watch;

use super::context::Context;
use super::volume_cache;

/// More rounds than this without a wait mean that writes keep conflicting, so they back off.
const MOST_ROUNDS: u32 = 20;

/// What follows one round of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Another round, at once.
    Again,
    /// Another round at this time, or when the node changes.
    Wait(Option<Timestamp>),
}

/// What the leader's loops for one node name share.
pub struct NodeReconciler<'a> {
    pub context: &'a Context,
    pub node: Name,
    /// What is on the node. It also signals every other change of the node.
    volumes: watch::Sender<NodeVolumes>,
}

impl<'a> NodeReconciler<'a> {
    pub fn new(context: &'a Context, node: Name, volumes: watch::Sender<NodeVolumes>) -> Self {
        Self { context, node, volumes }
    }

    pub fn volumes(&self) -> NodeVolumes {
        self.volumes.borrow().clone()
    }

    /// Waits until the node's view meets `condition`.
    pub async fn until(&self, condition: impl Fn(&NodeView) -> bool) {
        let mut changes = self.volumes.subscribe();
        while !condition(&self.context.view(&self.node)) && changes.changed().await.is_ok() {}
    }

    /// Follows the node's volumes whenever they matter.
    pub async fn follow_volumes(&self) {
        loop {
            self.until(NodeView::needs_volumes).await;
            tokio::select! {
                () = volume_cache::follow_node(self.context, &self.node, &self.volumes) => {}
                () = self.until(|view| !view.needs_volumes()) => {}
            }
            self.volumes.send_replace(NodeVolumes::Pending);
        }
    }

    /// Runs the rounds of one loop for ever, but none while the watches are stale.
    pub async fn run<F>(&self, task: &'static str, round: impl Fn() -> F)
    where
        F: Future<Output = Result<Next, ApiError>>,
    {
        let mut changes = self.volumes.subscribe();
        let mut conditions = self.context.readiness.subscribe();
        let (mut backoff, mut rounds) = (Backoff::default(), 0);
        loop {
            while self.context.readiness.stale().is_some() && conditions.changed().await.is_ok() {}
            changes.mark_unchanged();
            let pause = match round().await {
                Ok(Next::Again) => {
                    rounds += 1;
                    if rounds > MOST_ROUNDS {
                        backoff.wait().await;
                    }
                    continue;
                }
                Ok(Next::Wait(until)) => {
                    backoff.reset();
                    rounds = 0;
                    let left = until.map(|time| self.context.clock.now().duration_until(time));
                    left.map(|left| Duration::try_from(left).unwrap_or_default())
                }
                Err(error) => {
                    tracing::warn!(node = &*self.node, %error, "cannot {task}; will try again");
                    Some(backoff.pause())
                }
            };
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            }
        }
    }
}

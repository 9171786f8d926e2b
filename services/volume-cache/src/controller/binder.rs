//! Carries out one reservation's plan in Kubernetes, and waits until its claims are bound.
//!
//! The cache is trusted to say "wait" and "bound". Before anything is written, and before a claim is
//! given up, its objects are read from the API itself, and the write is made against the version
//! that was read. So a PersistentVolume is never given twice, whoever else is binding.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::api::{Patch, PatchParams};
use moorage_model::{Key, name, wire};
use moorage_runtime::Cluster;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::cluster::{ApiError, MANAGER, request};
use moorage_volume_cache_core::objects::{Claim, Kind, PersistentVolume, SELECTED_NODE};
use moorage_volume_cache_core::placement::{
    ClaimAndVolume, ClaimPlan, Method, Placement, Reservation, Rules, Stage, Step, Terms,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::kubernetes::{get, locate};
use super::reservations::{
    BindError, DEFAULT_TTL, Outcome, ReservationError, ReservationManager, reserve_in,
};

/// Tells the PersistentVolume controller that it may undo the binding if the claim is bound elsewhere.
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// One claim's progress.
struct Progress {
    plan: ClaimPlan,
    written: bool,
    step: Step,
}

/// A merge patch, and the object that it is for.
struct Change {
    kind: Kind,
    key: Key,
    patch: Value,
}

enum Stop {
    Bound,
    Failed,
    Ended,
}

impl ReservationManager {
    /// Starts the bind of a pod, or joins the one under way, and returns its outcome to come. The
    /// bind goes on whether or not that is awaited.
    pub fn bind(
        self: &Arc<Self>,
        placement: Placement,
        token: Option<&str>,
        rules: Rules,
        timeout: Duration,
    ) -> Result<impl Future<Output = Outcome> + use<>, ReservationError> {
        let cluster = self.cluster.clone().ok_or(ReservationError::NotLeading)?;
        let mut outcome = self.edit(|cache, store| {
            self.require_current()?;
            if let Some(token) = token {
                let held = store
                    .get(token)
                    .ok_or_else(|| ReservationError::NoReservation(token.into()))?;
                if !held.is_for(&placement.pod) || held.node != placement.node {
                    return Err(ReservationError::WrongToken {
                        pod: held.pod.key.clone(),
                        node: held.node.clone(),
                    });
                }
            }
            let own = store.of_pod(&placement.pod.key).find(|it| it.is_for(&placement.pod));
            let terms = Terms { rules, ttl: own.map_or(DEFAULT_TTL, |it| it.ttl), dry_run: false };
            let reservation = reserve_in(store, cache, &[placement], terms)?.swap_remove(0);
            let mut binds = self.binds.lock();
            if let Some(outcome) =
                binds.get(&reservation.token).filter(|_| reservation.stage == Stage::Binding)
            {
                return Ok(outcome.clone());
            }
            store.begin_bind(&reservation.token);
            let (report, outcome) = watch::channel(None);
            binds.insert(reservation.token.clone(), outcome.clone());
            let binder = Binder::new(self.clone(), cluster, reservation);
            self.host
                .spawn(async move { drop(report.send_replace(Some(binder.run(timeout).await))) });
            Ok(outcome)
        })?;
        Ok(async move {
            let finished = outcome.wait_for(Option::is_some).await.ok();
            finished.and_then(|outcome| outcome.clone()).unwrap_or(Err(BindError::Ended))
        })
    }
}

struct Binder {
    manager: Arc<ReservationManager>,
    cluster: Cluster,
    reservation: Reservation,
    claims: Vec<Progress>,
    trouble: Option<ApiError>,
}

impl Binder {
    fn new(manager: Arc<ReservationManager>, cluster: Cluster, reservation: Reservation) -> Self {
        let progress =
            |plan: &ClaimPlan| Progress { plan: plan.clone(), written: false, step: Step::Wait };
        Self {
            claims: reservation.claims.iter().map(progress).collect(),
            manager,
            cluster,
            reservation,
            trouble: None,
        }
    }

    async fn run(mut self, timeout: Duration) -> Result<Reservation, BindError> {
        let stop = tokio::time::timeout(timeout, self.drive()).await;
        let Self {
            manager,
            reservation: Reservation { token, pod, node, .. },
            claims,
            trouble,
            ..
        } = self;
        let steps: Vec<_> = claims.into_iter().map(|it| (it.plan.claim.key, it.step)).collect();
        let outcome = manager.conclude(&token, |store| {
            let error = match stop {
                Ok(Stop::Bound) => {
                    let volumes = steps.into_iter().filter_map(|(_, step)| match step {
                        Step::Bound(volume) => Some(volume),
                        _ => None,
                    });
                    let bound = store.complete_bind(&token, volumes.collect(), Instant::now());
                    return bound.cloned().ok_or(BindError::Ended);
                }
                Ok(Stop::Failed) => {
                    for (claim, _) in
                        steps.iter().filter(|(_, step)| matches!(step, Step::Failed(_)))
                    {
                        store.forget_write(claim);
                    }
                    BindError::Failed(steps)
                }
                Ok(Stop::Ended) => BindError::Ended,
                Err(_) => BindError::TimedOut(steps, trouble),
            };
            store.release(&token);
            Err(error)
        });
        match &outcome {
            Ok(_) => tracing::debug!(pod = %pod.key, %node, "bound a pod's claims"),
            Err(error) => tracing::warn!(pod = %pod.key, %node, ?error, "a bind did not finish"),
        }
        outcome
    }

    async fn drive(&mut self) -> Stop {
        let mut wakeups = self.manager.wakeups.subscribe();
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        let mut next_read = Instant::now();
        loop {
            let Some(steps) = self.steps_by_cache() else { return Stop::Ended };
            let mut unsettled = Vec::new();
            for (index, (progress, step)) in self.claims.iter_mut().zip(steps).enumerate() {
                match step {
                    Step::Write | Step::Failed(_) => unsettled.push(index),
                    Step::Wait | Step::Bound(_) => (progress.step, progress.written) = (step, true),
                }
            }
            if unsettled.is_empty()
                && self.claims.iter().all(|it| matches!(it.step, Step::Bound(_)))
            {
                return Stop::Bound;
            }
            if !unsettled.is_empty()
                && Instant::now() >= next_read
                && self.manager.live.readiness.stale().is_none()
            {
                if let Some(stop) = self.settle(&unsettled).await {
                    return stop;
                }
                next_read = Instant::now() + backoff.pause();
            }
            // The manager wakes binds several times a second while anything is reserved.
            wakeups.changed().await.ok();
        }
    }

    /// `None` once the reservation has ended.
    fn steps_by_cache(&self) -> Option<Vec<Step>> {
        let Reservation { token, node, rules, .. } = &self.reservation;
        self.manager.view(*rules, |state| {
            state.store.get(token)?;
            let graph = &state.cache.graph;
            let step = |Progress { plan, written, .. }: &Progress| {
                let claim = graph.claim(&plan.claim.key);
                let volume = plan.volume(claim).and_then(|name| graph.persistent_volume(name));
                plan.step(state, node, ClaimAndVolume { claim, volume }, *written)
            };
            Some(self.claims.iter().map(step).collect())
        })
    }

    /// Judges some claims by the API's word and writes what they need. All are judged before any is
    /// written, as nothing can be taken back.
    async fn settle(&mut self, unsettled: &[usize]) -> Option<Stop> {
        self.trouble = None;
        let mut changes = Vec::new();
        for &index in unsettled {
            match self.read(&self.claims[index]).await {
                Ok((step @ Step::Failed(_), _)) => {
                    self.claims[index].step = step;
                    return Some(Stop::Failed);
                }
                Ok((_, Some(change))) => changes.push((index, change)),
                Ok((_, None)) => self.claims[index].written = true,
                Err(error) => return self.weigh(index, error),
            }
        }
        // A PersistentVolume can be lost to a rival, so those go before any volume is ordered.
        changes.sort_by_key(|(_, change)| change.kind == Kind::Claim);
        for (index, change) in changes {
            let (token, plan) = (&self.reservation.token, &self.claims[index].plan);
            if !self.manager.edit(|_, store| store.note_write(token, plan, Instant::now())) {
                return Some(Stop::Ended);
            }
            match change.apply(&self.cluster).await {
                Ok(()) => self.claims[index].written = true,
                Err(error) => {
                    // After any other error the write may have been stored.
                    if matches!(error.code(), Some(400..500)) {
                        self.manager.edit(|_, store| store.forget_write(&plan.claim.key));
                    }
                    return self.weigh(index, error);
                }
            }
        }
        None
    }

    /// A request that is forbidden or invalid fails the bind. Anything else is tried again.
    fn weigh(&mut self, index: usize, error: ApiError) -> Option<Stop> {
        if matches!(error.code(), Some(400 | 401 | 403 | 422)) {
            self.claims[index].step = Step::Failed(format!("Kubernetes refused: {error}"));
            return Some(Stop::Failed);
        }
        self.trouble = Some(error);
        None
    }

    async fn read(&self, progress: &Progress) -> Result<(Step, Option<Change>), ApiError> {
        let (cluster, plan) = (&self.cluster, &progress.plan);
        let Reservation { node, rules, .. } = &self.reservation;
        let stored_claim: Option<wire::PersistentVolumeClaim> =
            get(cluster, Kind::Claim, &plan.claim.key).await?;
        let claim = stored_claim.as_ref().map(Claim::new);
        let stored_volume: Option<wire::PersistentVolume> = match plan.volume(claim.as_ref()) {
            Some(name) => get(cluster, Kind::PersistentVolume, name).await?,
            None => None,
        };
        let volume = stored_volume.as_ref().map(PersistentVolume::new);
        let objects = ClaimAndVolume { claim: claim.as_ref(), volume: volume.as_ref() };
        let step =
            self.manager.view(*rules, |state| plan.step(state, node, objects, progress.written));
        let change = match (&step, &plan.method, stored_claim, stored_volume) {
            (Step::Write, Method::Static(_), Some(claim), Some(volume)) => {
                Some(Change::claim_ref(&volume, &claim.metadata))
            }
            (Step::Write, _, Some(claim), _) => Some(Change::selected_node(&claim.metadata, node)),
            _ => None,
        };
        Ok((step, change))
    }
}

impl Change {
    fn claim_ref(volume: &wire::PersistentVolume, claim: &wire::ObjectMeta) -> Self {
        let mut patch = json!({
            "metadata": {"resourceVersion": volume.metadata.resource_version},
            "spec": {"claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": claim.namespace,
                "name": claim.name,
                "uid": claim.uid,
                "resourceVersion": claim.resource_version,
            }},
        });
        if volume.spec.claim_ref.is_none() {
            patch["metadata"]["annotations"] = json!({BOUND_BY_CONTROLLER: "yes"});
        }
        Self { kind: Kind::PersistentVolume, key: Key::new(&volume.metadata.name), patch }
    }

    fn selected_node(claim: &wire::ObjectMeta, node: &str) -> Self {
        let metadata = json!({"resourceVersion": claim.resource_version, "annotations": {SELECTED_NODE: node}});
        Self {
            kind: Kind::Claim,
            key: name::key(&claim.namespace, &claim.name),
            patch: json!({"metadata": metadata}),
        }
    }

    async fn apply(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let (collection, name) = locate(self.kind, &self.key);
        let options = PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() };
        let patch = collection.patch(name, &options, &Patch::Merge(&self.patch));
        request(cluster.client().request::<IgnoredAny>(patch.map_err(kube::Error::BuildRequest)?))
            .await
            .map(drop)
    }
}

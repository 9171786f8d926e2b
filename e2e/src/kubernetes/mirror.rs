//! A watched copy of the objects that the driver and simulated kubelets act on, and their loops.
//!
//! The copy can be behind. A write that would be wrong if it were goes through [`unchanged`].

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kube::Api;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::objects::{self, With};
use crate::wait::eventually;

const KINDS: [&str; 7] = [
    "CSIDriver",
    "Node",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "StorageClass",
    "VolumeAttachment",
];
const RETRY: Duration = Duration::from_millis(250);

type ByKey = BTreeMap<String, Arc<Value>>;

#[derive(Default)]
pub(crate) struct Mirror {
    /// A kind is absent until it has been listed.
    kinds: watch::Sender<HashMap<&'static str, ByKey>>,
    last_error: Mutex<Option<String>>,
}

impl Mirror {
    /// Starts the watches in `tasks`, and waits until each has listed.
    pub(crate) async fn start(cluster: &Cluster, tasks: &mut JoinSet<()>) -> Result<Arc<Self>> {
        let mirror = Arc::new(Self::default());
        for kind in KINDS {
            let api = Api::all_with(cluster.client(), &cluster.kind(kind).await?.resource);
            tasks.spawn(mirror.clone().follow(kind, api));
        }
        eventually("the cluster has been listed", || async {
            let listed = mirror.kinds.borrow().len();
            ensure!(listed == KINDS.len(), "last error: {:?}", mirror.last_error());
            Ok(())
        })
        .await?;
        Ok(mirror)
    }

    async fn follow(self: Arc<Self>, kind: &'static str, api: Api<DynamicObject>) {
        let entry = |object: DynamicObject| {
            let object = json!(object);
            (objects::key(&object), Arc::new(object))
        };
        let mut listed = ByKey::new();
        let mut events = pin!(watcher(api, watcher::Config::default()));
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => listed.extend([entry(object)]),
                Ok(Event::InitDone) => self.change(kind, |all| *all = std::mem::take(&mut listed)),
                Ok(Event::Apply(object)) => self.change(kind, |all| all.extend([entry(object)])),
                Ok(Event::Delete(object)) => self.change(kind, |all| {
                    all.remove(&entry(object).0);
                }),
                Err(error) => {
                    self.note(&error.into());
                    sleep(RETRY).await;
                }
            }
        }
    }

    fn change(&self, kind: &'static str, change: impl FnOnce(&mut ByKey)) {
        self.kinds.send_modify(|kinds| change(kinds.entry(kind).or_default()));
    }

    pub(crate) fn get(&self, kind: &str, key: &str) -> Option<Arc<Value>> {
        self.kinds.borrow().get(kind)?.get(key).cloned()
    }

    pub(crate) fn all(&self, kind: &str) -> Vec<Arc<Value>> {
        self.kinds.borrow().get(kind).into_iter().flat_map(ByKey::values).cloned().collect()
    }

    /// Has every loop make a pass, as after a change in the cluster.
    pub(crate) fn wake(&self) {
        self.kinds.send_modify(|_| {});
    }

    /// Runs `pass` now, after every change, and again soon after any of its writes has failed.
    pub(crate) async fn on_change<F>(&self, mut pass: impl FnMut() -> F)
    where
        F: Future<Output = Vec<Result<()>>>,
    {
        let mut changes = self.kinds.subscribe();
        loop {
            let errors: Vec<_> = pass().await.into_iter().filter_map(Result::err).collect();
            errors.iter().for_each(|error| self.note(error));
            let longest_wait = if errors.is_empty() { Duration::MAX } else { RETRY };
            let _ = timeout(longest_wait, changes.changed()).await;
        }
    }

    /// Like [`on_change`](Self::on_change), with a loop for each object of a kind, so that a slow
    /// one holds up no other.
    pub(crate) async fn for_each<F>(&self, kind: &str, reconcile: impl Fn(Arc<Value>) -> F)
    where
        F: Future<Output = Result<()>>,
    {
        let reconcile = &reconcile;
        let work = |key: String| async move {
            let mut changes = self.kinds.subscribe();
            while let Some(object) = self.get(kind, &key) {
                let outcome = reconcile(object).await.inspect_err(|error| self.note(error));
                let _ = timeout(outcome.map_or(RETRY, |()| Duration::MAX), changes.changed()).await;
            }
            key
        };
        let (mut keys, mut workers) = (HashSet::new(), FuturesUnordered::new());
        let mut changes = self.kinds.subscribe();
        loop {
            let all = self.all(kind).into_iter().map(|object| objects::key(&object));
            workers.extend(all.filter(|key| keys.insert(key.clone())).map(work));
            tokio::select! {
                Some(key) = workers.next() => drop(keys.remove(&key)),
                _ = changes.changed() => {}
            }
        }
    }

    pub(crate) fn note(&self, error: &anyhow::Error) {
        if !matches!(Cluster::status_code(error), Some(404 | 409)) {
            *self.last_error.lock() = Some(format!("{error:#}"));
        }
    }

    pub(crate) fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }
}

/// `patch`, made conditional on `object` being as it was seen.
pub(crate) fn unchanged(object: &Value, patch: Value) -> Value {
    patch.with(json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}}))
}

/// Whether `object` has been deleted, and only waits to go.
pub(crate) fn terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

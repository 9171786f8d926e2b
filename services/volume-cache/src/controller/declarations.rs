//! Writes declarations to Kubernetes.
//!
//! A write is judged on the cache once that shows the object's live version, is made against that
//! version, and is acknowledged once the watch has brought it back. So what is acknowledged is
//! stored and visible, and two leaders at once cannot undo each other's writes.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use moorage_runtime::Cluster;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::cluster::{ApiError, request};
use moorage_runtime::readiness::Stale;
use moorage_runtime::watch::Source;
use moorage_volume_cache_core::cache::Cache;
use moorage_volume_cache_core::declaration::rules::{self, Entry, Refusal};
use moorage_volume_cache_core::declaration::{Declaration, Stamp, object_name, patch};
use moorage_volume_cache_core::objects::Kind;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::cache::SharedCache;
use super::crd::VolumeDeclaration;
use super::kubernetes::source;

/// Twice the volumes of 5,000 nodes, and a bound on what clients can put in etcd.
const MOST_DECLARATIONS: usize = 100_000;
const TRIES: usize = 5;
/// How long each try waits for the watch to show a version.
const WATCH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the cache is stale")]
    Stale(Stale),
    #[error("nothing was written: the cache's copy of VolumeDeclaration {0} is not the stored one")]
    Behind(String),
    #[error("the write is stored, but the watch of VolumeDeclarations has not shown it yet")]
    Unconfirmed,
}

/// What a call comes to.
enum Write {
    Nothing,
    /// A merge patch to the spec, or the whole spec if there is no object yet.
    Spec(Value),
    DeleteObject,
}

pub struct DeclarationStore {
    objects: Api<VolumeDeclaration>,
    source: Source,
    live: Arc<SharedCache>,
    /// Writes to one volume take turns, rather than conflict and retry.
    turns: [Mutex<()>; 256],
}

impl DeclarationStore {
    pub fn new(cluster: &Cluster, live: Arc<SharedCache>) -> Self {
        Self {
            objects: Api::all(cluster.client()),
            source: source(cluster, Kind::Declaration),
            live,
            turns: std::array::from_fn(|_| Mutex::new(())),
        }
    }

    /// Waits until the cache holds exactly what is stored, as a new leader must before it serves.
    pub async fn catch_up(&self) {
        let mut backoff = Backoff::default();
        loop {
            match self.stored_versions().await {
                Ok(stored) => {
                    let current = |cache: &Cache| {
                        let mut held = cache.graph.declarations();
                        held.len() == stored.len()
                            && held.all(|record| stored.contains(&record.version))
                    };
                    if self.live.await_declarations(WATCH_TIMEOUT, current).await {
                        return;
                    }
                    tracing::warn!(
                        "not serving yet: the cache differs from the stored VolumeDeclarations"
                    );
                    self.source.request_relist();
                }
                Err(error) => tracing::warn!(%error, "cannot list VolumeDeclarations"),
            }
            backoff.wait().await;
        }
    }

    /// The version of every stored declaration that the watch would accept.
    async fn stored_versions(&self) -> Result<BTreeSet<String>, ApiError> {
        let (mut versions, mut token) = (BTreeSet::new(), String::new());
        loop {
            let page = self.source.list(&token).await?;
            let records = page.objects.iter().filter_map(|object| Declaration::decode(object).ok());
            versions.extend(records.map(|record| record.version));
            if page.token.is_empty() {
                return Ok(versions);
            }
            token = page.token;
        }
    }

    pub async fn add(&self, entry: Entry<'_>, stamp: &Stamp) -> Result<(), WriteError> {
        self.write(entry.volume(), |cache| {
            if !rules::must_add(cache.volume(entry.volume()).as_deref(), entry)? {
                return Ok(Write::Nothing);
            }
            let stored = cache.graph.declaration(entry.volume());
            if stored.is_none() && cache.graph.declarations().len() >= MOST_DECLARATIONS {
                return Err(Refusal::TooMany(MOST_DECLARATIONS).into());
            }
            Ok(Write::Spec(patch::addition(stored, entry, stamp)?))
        })
        .await
    }

    pub async fn delete(&self, entry: Entry<'_>, allow_missing: bool) -> Result<(), WriteError> {
        self.write(entry.volume(), |cache| {
            // A pod that the cache has not heard of may have begun to use the entry.
            if let Some(stale) = self.live.readiness.stale() {
                return Err(WriteError::Stale(stale));
            }
            if !rules::must_delete(cache.volume(entry.volume()).as_deref(), entry, allow_missing)? {
                return Ok(Write::Nothing);
            }
            Ok(patch::removal(entry).map_or(Write::DeleteObject, Write::Spec))
        })
        .await
    }

    async fn write(
        &self,
        volume: &str,
        judge: impl Fn(&Cache) -> Result<Write, WriteError>,
    ) -> Result<(), WriteError> {
        let turn =
            foldhash::fast::FixedState::default().hash_one(volume) as usize % self.turns.len();
        let _turn = self.turns[turn].lock().await;
        let name = object_name(volume);
        let mut backoff = Backoff::new(Duration::from_millis(20), WATCH_TIMEOUT);
        for _ in 0..TRIES {
            let stored = request(self.objects.get_metadata_opt(&name)).await?;
            let version = stored.and_then(|object| object.metadata.resource_version);
            if !self.shows(volume, version.as_deref(), WATCH_TIMEOUT).await {
                self.source.request_relist();
                continue;
            }
            let write = judge(&self.live.read())?;
            let written = match write {
                Write::Nothing => return Ok(()),
                Write::Spec(spec) => self.put(&name, version.as_deref(), spec).await,
                Write::DeleteObject => self.remove(&name, version.clone()).await,
            };
            match written {
                Ok(new) if self.shows(volume, new.as_deref(), WATCH_TIMEOUT * 5).await => {
                    return Ok(());
                }
                Ok(_) => return Err(WriteError::Unconfirmed),
                Err(error) if error.is_conflict() || error.is_not_found() && version.is_some() => {
                    backoff.wait().await;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Err(WriteError::Behind(name))
    }

    async fn shows(&self, volume: &str, version: Option<&str>, timeout: Duration) -> bool {
        let current = |cache: &Cache| {
            cache.graph.declaration(volume).map(|record| &*record.version) == version
        };
        self.live.await_declarations(timeout, current).await
    }

    /// Returns the new version.
    async fn put(
        &self,
        name: &str,
        version: Option<&str>,
        spec: Value,
    ) -> Result<Option<String>, ApiError> {
        let written = match version {
            Some(version) => {
                let patch =
                    Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": spec}));
                request(self.objects.patch(name, &PatchParams::default(), &patch)).await?
            }
            None => {
                let spec = serde_json::from_value(spec).map_err(kube::Error::SerdeError)?;
                request(
                    self.objects
                        .create(&PostParams::default(), &VolumeDeclaration::new(name, spec)),
                )
                .await?
            }
        };
        Ok(written.metadata.resource_version)
    }

    async fn remove(
        &self,
        name: &str,
        version: Option<String>,
    ) -> Result<Option<String>, ApiError> {
        let options = DeleteParams::default()
            .preconditions(Preconditions { resource_version: version, uid: None });
        request(self.objects.delete(name, &options)).await.map(|_| None)
    }
}

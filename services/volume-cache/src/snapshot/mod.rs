//! A cluster at one time, from a dump or from one pass over its API, with nothing installed.

mod question;

use std::collections::BTreeSet;

use foldhash::HashMap;
use jiff::Timestamp;
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::{Key, Name, name, wire};
use moorage_runtime::Cluster;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::watch::Source;
use moorage_volume_cache_core::cache::Cache;
use moorage_volume_cache_core::dump_time::DumpTime;
use moorage_volume_cache_core::findings::{Extent, Gaps};
use moorage_volume_cache_core::objects::{Kind, Object, Pod};
use serde::de::Error as _;

use crate::controller::kubernetes::source;

/// Objects being gathered. It starts as a dump that lacks every kind.
pub struct Snapshot {
    cache: Cache,
    gaps: Gaps,
    /// Dumps overlap, and of two copies the later counts.
    versions: HashMap<(Kind, Key), u64>,
    /// Of each kind that came in pages, whether the last one did.
    pages: HashMap<Kind, bool>,
    times: DumpTime,
    read_at: Option<Timestamp>,
    refusals: Vec<ReadError>,
    unreadable: BTreeSet<Kind>,
    /// Where to list a kind that may not be listed cluster-wide.
    fallback: Option<Name>,
}

/// A kind could not be listed.
#[derive(Debug, thiserror::Error)]
#[error("cannot list {}", kind.spelling().2)]
pub struct ReadError {
    kind: Kind,
    source: ApiError,
}

impl ReadError {
    /// The kind's plural, if a permission is what is missing.
    #[doc(hidden)]
    pub fn forbidden(&self) -> Option<&'static str> {
        (self.source.code() == Some(403)).then(|| self.kind.spelling().2)
    }
}

impl Default for Snapshot {
    fn default() -> Self {
        Self {
            cache: Cache::default(),
            gaps: Gaps {
                kinds: Kind::TABLE.iter().copied().collect(),
                dump: true,
                ..Gaps::default()
            },
            versions: HashMap::default(),
            pages: HashMap::default(),
            times: DumpTime::default(),
            read_at: None,
            refusals: Vec::new(),
            unreadable: BTreeSet::new(),
            fallback: None,
        }
    }
}

impl Snapshot {
    /// Lists every required kind, telling `progress` how many of it have come. A kind that the caller may
    /// not list becomes a gap.
    ///
    /// Pods go first and what they lead to after, so that what changes meanwhile looks new or
    /// finished, not orphaned.
    pub async fn read(
        cluster: &Cluster,
        progress: impl Fn(&str, usize),
    ) -> Result<Self, ReadError> {
        Self::default().read_required(cluster, progress).await
    }

    async fn read_required(
        mut self,
        cluster: &Cluster,
        progress: impl Fn(&str, usize),
    ) -> Result<Self, ReadError> {
        self.gaps.dump = false;
        for kind in Kind::ALL {
            let failed = |source| ReadError { kind, source };
            match self.list(cluster, kind, &progress).await {
                Ok(()) => self.expect(kind),
                Err(error) if matches!(error.code(), Some(403 | 404)) => {
                    self.refusals.push(failed(error));
                }
                Err(error) => return Err(failed(error)),
            }
        }
        self.read_at = Some(Timestamp::now());
        if self.is_blank() && !self.refusals.is_empty() {
            return Err(self.refusals.swap_remove(0));
        }
        Ok(self)
    }

    /// Also lists the optional kinds, which only findings need. One that fails is a gap.
    #[doc(hidden)]
    pub async fn read_optional(&mut self, cluster: &Cluster, progress: impl Fn(&str, usize)) {
        for &kind in Kind::TABLE.iter().filter(|kind| kind.is_optional()) {
            let listed = self.list(cluster, kind, &progress).await;
            self.note_optional(kind, listed);
        }
    }

    fn note_optional(&mut self, kind: Kind, listed: Result<(), ApiError>) {
        match listed {
            Ok(()) => self.expect(kind),
            Err(error) if error.is_not_found() => self.note_empty(kind, false),
            Err(source) => {
                self.gaps.kinds.insert(kind);
                self.refusals.push(ReadError { kind, source });
            }
        }
    }

    async fn list(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        progress: impl Fn(&str, usize),
    ) -> Result<(), ApiError> {
        let listed = self.list_from(source(cluster, kind), kind, &progress).await;
        // Capacities are in their drivers' namespaces, so one namespace's say nothing.
        let namespace =
            self.fallback.clone().filter(|_| kind.is_namespaced() && kind != Kind::Capacity);
        match (listed, namespace) {
            (Err(error), Some(namespace)) if error.code() == Some(403) => {
                self.list_from(source(cluster, kind).within(&namespace), kind, &progress).await?;
                self.gaps.extent = Extent::Namespace(namespace);
                Ok(())
            }
            (listed, _) => listed,
        }
    }

    async fn list_from(
        &mut self,
        source: Source,
        kind: Kind,
        progress: impl Fn(&str, usize),
    ) -> Result<(), ApiError> {
        let (mut token, mut count) = (String::new(), 0);
        loop {
            progress(kind.spelling().2, count);
            let page = source.list(&token).await?;
            count += page.objects.len();
            for object in &page.objects {
                match self.add(kind, object) {
                    // The service skips a declaration that it did not write, too.
                    Err(_) if kind == Kind::Declaration => {}
                    outcome => outcome?,
                }
            }
            if page.token.is_empty() {
                return Ok(());
            }
            token = page.token;
        }
    }

    /// Notes that `kind` was looked for, so that having none of it means something.
    fn expect(&mut self, kind: Kind) {
        self.gaps.kinds.remove(&kind);
    }

    /// Notes a list of `kind`, which is its `last` page or one that more follow.
    pub fn note_page(&mut self, kind: Kind, last: bool) {
        self.expect(kind);
        *self.pages.entry(kind).or_default() |= last;
    }

    /// A kind whose last page has not come.
    pub fn unfinished(&self) -> Option<Kind> {
        Kind::TABLE.iter().copied().find(|kind| self.pages.get(kind) == Some(&false))
    }

    /// Adds an object. One of an optional kind that cannot be read makes that kind a gap.
    pub fn add(&mut self, kind: Kind, object: &Encoded) -> Result<(), DecodeError> {
        match self.insert(kind, object) {
            Err(_) if kind.is_optional() => drop(self.unreadable.insert(kind)),
            outcome => outcome?,
        }
        Ok(())
    }

    fn insert(&mut self, kind: Kind, object: &Encoded) -> Result<(), DecodeError> {
        let identity = object.slim::<wire::Header>()?.metadata;
        if identity.name.is_empty() {
            return Err(serde_json::Error::custom("it has no name").into());
        }
        if identity.namespace.is_empty() && kind.is_namespaced() {
            let mut whole: serde_json::Value = object.json()?;
            whole["metadata"]["namespace"] = "default".into();
            return self.insert(kind, &Encoded::Json(whole.to_string().into()));
        }
        let key =
            name::key(if kind.is_namespaced() { &identity.namespace } else { "" }, &identity.name);
        let record = match kind {
            // Nobody can be asked later whether a pod that is not here merely has no volumes.
            Kind::Pod => Some(Object::Pod(Pod::decode(object)?)),
            _ => kind.decode(object)?,
        };
        self.expect(kind);
        if self.gaps.dump {
            self.times.note(kind, object);
            // Events are many, and the graph keeps the latest of them anyway.
            if kind == Kind::Event {
                record.into_iter().for_each(|it| self.cache.graph.apply(key.clone(), it));
                return Ok(());
            }
            self.gaps.namespaces.insert((kind, Name::new(&identity.namespace)));
            let version = identity.resource_version.parse().unwrap_or(0);
            let newest = self.versions.entry((kind, key.clone())).or_default();
            if version < *newest {
                return Ok(());
            }
            *newest = version;
        }
        match record {
            Some(record) => self.cache.graph.apply(key, record),
            None => self.cache.graph.delete(kind, key),
        }
        Ok(())
    }

    /// It has none of the kinds that anything could be said from.
    pub fn is_blank(&self) -> bool {
        let central =
            [Kind::Pod, Kind::Claim, Kind::PersistentVolume, Kind::Attachment, Kind::Node];
        central.iter().all(|kind| self.gaps.kinds.contains(kind))
    }

    /// When the cluster was read. For a dump, the latest time that its objects record, which is a
    /// little before it was taken.
    pub fn latest_time(&self) -> Option<Timestamp> {
        self.read_at.or_else(|| self.times.estimate())
    }

    /// What it leaves out.
    pub fn gaps(&self) -> Gaps {
        let mut gaps = self.gaps.clone();
        gaps.kinds.extend(&self.unreadable);
        if !self.cache.graph.csi_drivers().any(|driver| driver.reports_capacity) {
            gaps.kinds.remove(&Kind::Capacity);
        }
        gaps
    }

    /// Why the cluster did not list the kinds that are gaps.
    pub fn refusals(&self) -> impl Iterator<Item = &ReadError> {
        let gaps = self.gaps();
        let matters = move |kind| {
            !matches!(kind, Kind::Declaration | Kind::FalseProof) && !gaps.covers(&[kind])
        };
        self.refusals.iter().filter(move |refusal| matters(refusal.kind))
    }

    /// The kinds that it has.
    pub(crate) fn kinds(&self) -> Vec<Kind> {
        Kind::TABLE.iter().copied().filter(|kind| self.gaps.covers(&[*kind])).collect()
    }

    /// The cache, settled.
    pub fn into_cache(mut self) -> Cache {
        self.cache.graph.undo_migration();
        self.cache.settle();
        self.cache
    }
}

/// What a dump may say of itself.
#[doc(hidden)]
impl Snapshot {
    /// The cluster had no object of `kind`, or did not even serve it.
    pub fn note_empty(&mut self, kind: Kind, served: bool) {
        self.expect(kind);
        self.gaps.not_served.extend((!served).then_some(kind));
    }

    /// Some or all of `kind` could not be read, so it is a gap whatever was added.
    pub fn note_unread(&mut self, kind: Kind) {
        self.unreadable.insert(kind);
    }

    /// Nothing was left out that is not a gap, so it is judged as the cluster itself would be.
    pub fn note_whole(&mut self) {
        self.gaps.dump = false;
    }

    /// Of the namespaces, only this one was read.
    #[doc(hidden)]
    pub fn note_namespace(&mut self, namespace: &str) {
        self.gaps.extent = Extent::Namespace(namespace.into());
    }

    /// The cluster was read at `time`.
    pub fn note_time(&mut self, time: Timestamp) {
        self.read_at = Some(time);
    }
}

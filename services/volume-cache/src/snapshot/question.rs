//! Reads no more of a cluster than a question needs, or than its asker may.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use moorage_model::Name;
use moorage_model::object::Encoded;
use moorage_model::selector::ZONE;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_runtime::Cluster;
use moorage_runtime::access::namespace::Namespaced;
use moorage_runtime::cluster::ApiError;
use moorage_volume_cache_core::findings::{
    ClusterState, Extent, Read, Releases, Remainder, Vicinity,
};
use moorage_volume_cache_core::objects::Kind;
use serde_json::value::RawValue;

use super::{ReadError, Snapshot};
use crate::controller::kubernetes::{get, has_at_most, is_name, source};

/// Past this many requests, lists of the whole cluster are cheaper.
const MOST_READS: usize = 1000;
const READS_AT_ONCE: usize = 16;
/// A cluster with no more than this of pods, of nodes and of PersistentVolumes is cheap to read.
const SMALL_CLUSTER: i64 = 100;

#[doc(hidden)]
impl Snapshot {
    /// Lists every kind. One that is forbidden cluster-wide is listed in `namespace`, if that is
    /// allowed. Unless the question `is_about` it, that is only for one who may not list the
    /// cluster's pods or claims.
    pub async fn read_within(
        cluster: &Cluster,
        namespace: Option<&str>,
        is_about: bool,
        progress: impl Fn(&str, usize),
    ) -> Result<Self, ReadError> {
        let snapshot = Self { fallback: namespace.map(Name::new), ..Self::default() };
        let mut snapshot = snapshot.read_required(cluster, &progress).await?;
        snapshot.fallback.take_if(|_| !is_about && snapshot.gaps.extent == Extent::Cluster);
        snapshot.read_optional(cluster, &progress).await;
        Ok(snapshot)
    }

    /// Reads enough to explain `subjects`, and maybe nothing else.
    pub async fn read_for(
        cluster: &Cluster,
        subjects: &[Subject],
        progress: impl Fn(&str, usize),
    ) -> Result<Self, ReadError> {
        let namespace = subjects.first().map(Subject::namespace).filter(|first| {
            is_name(first) && subjects.iter().all(|subject| subject.namespace() == *first)
        });
        // A namespace's findings include those about volumes that it has left behind.
        let is_narrow = !subjects.iter().any(|it| matches!(it, Subject::Namespace(_)));
        if let Some(namespace) = namespace.filter(|_| is_narrow) {
            match Self::read_vicinity(cluster, namespace, subjects, &progress).await {
                Ok(Some(snapshot)) => return Ok(snapshot),
                Err(error) if error.source.code() != Some(403) => return Err(error),
                _ => {}
            }
        }
        Self::read_within(cluster, namespace, true, progress).await
    }

    /// `None` if the whole cluster is to be read after all.
    async fn read_vicinity(
        cluster: &Cluster,
        namespace: &str,
        subjects: &[Subject],
        progress: impl Fn(&str, usize),
    ) -> Result<Option<Self>, ReadError> {
        let mut snapshot = Self::default();
        (snapshot.gaps.dump, snapshot.gaps.extent) =
            (false, Extent::Vicinity(Name::new(namespace)));
        for &kind in Kind::TABLE {
            let all = source(cluster, kind);
            let listed = match kind {
                // These are read as they are needed. Capacities matter only to where a pod fits.
                Kind::PersistentVolume | Kind::Attachment | Kind::Node | Kind::CsiNode => Ok(()),
                Kind::Capacity => Ok(()),
                // This only shows whether the kind can be read.
                Kind::SnapshotContent => has_at_most(cluster, kind, 0).await.map(drop),
                _ if kind.is_namespaced() => {
                    snapshot.list_from(all.within(namespace), kind, &progress).await
                }
                _ => snapshot.list_from(all, kind, &progress).await,
            };
            match listed {
                _ if kind.is_optional() => snapshot.note_optional(kind, listed),
                Ok(()) => snapshot.expect(kind),
                Err(error)
                    if kind == Kind::Declaration && matches!(error.code(), Some(403 | 404)) => {}
                Err(source) => return Err(ReadError { kind, source }),
            }
        }

        let mut done = BTreeSet::new();
        loop {
            let Some(reads) = snapshot.with_state(subjects, |it| it.reads(&done)) else {
                return Ok(None);
            };
            if reads.is_empty() {
                break;
            } else if done.len() + reads.len() > MOST_READS {
                return Ok(None);
            }
            progress("related objects", done.len());
            let fetches = stream::iter(reads).map(|read| fetch(cluster, read));
            let fetched: Vec<_> = fetches.buffered(READS_AT_ONCE).try_collect().await?;
            for Fetched { read, kind, objects, is_whole_kind } in fetched {
                if snapshot.gaps.covers(&[kind]) {
                    snapshot
                        .add_all(kind, &objects)
                        .map_err(|source| ReadError { kind, source })?;
                }
                done.extend([read].into_iter().chain(is_whole_kind.then_some(Read::All(kind))));
            }
        }
        snapshot.read_at = Some(Timestamp::now());
        Ok(match snapshot.with_state(subjects, |it| it.remainder()) {
            Remainder::Answer => None,
            Remainder::SharedCause if is_small(cluster).await => None,
            _ => Some(snapshot),
        })
    }

    fn add_all(&mut self, kind: Kind, objects: &[Encoded]) -> Result<(), ApiError> {
        Ok(objects.iter().try_for_each(|object| self.add(kind, object))?)
    }

    fn with_state<T>(&mut self, subjects: &[Subject], ask: impl FnOnce(Vicinity) -> T) -> T {
        self.cache.settle();
        let (gaps, releases) = (self.gaps(), Releases::default());
        let state = ClusterState {
            cache: &self.cache,
            gaps: &gaps,
            releases: &releases,
            now: Timestamp::now(),
        };
        ask(Vicinity::of(state, subjects))
    }
}

struct Fetched {
    read: Read,
    kind: Kind,
    objects: Vec<Encoded>,
    is_whole_kind: bool,
}

async fn fetch(cluster: &Cluster, read: Read) -> Result<Fetched, ReadError> {
    let kind = match read {
        Read::Object(kind, _) | Read::All(kind) | Read::FirstPage(kind) => kind,
        Read::PodsOn(_) => Kind::Pod,
        Read::NodesIn(_) => Kind::Node,
    };
    let (failed, all) = (|source| ReadError { kind, source }, source(cluster, kind));
    let source = match &read {
        Read::Object(_, key) => {
            // A claim can name anything as its volume or its node.
            let object: Option<Box<RawValue>> = match key.splitn(2, '/').all(is_name)
                && key.contains('/') == kind.is_namespaced()
            {
                true => get(cluster, kind, key).await.map_err(failed)?,
                false => None,
            };
            let objects =
                Vec::from_iter(object.map(|it| Encoded::Json(it.get().to_owned().into())));
            return Ok(Fetched { read, kind, objects, is_whole_kind: false });
        }
        Read::PodsOn(node) if !is_name(node) => {
            return Ok(Fetched { read, kind, objects: Vec::new(), is_whole_kind: false });
        }
        Read::PodsOn(node) => all.with_fields(format!("spec.nodeName={node}")),
        Read::NodesIn(zone) => all.with_labels(format!("{ZONE}={zone}")),
        Read::All(_) | Read::FirstPage(_) => all,
    };
    let (mut objects, mut token) = (Vec::new(), String::new());
    loop {
        let page = source.list(&token).await.map_err(failed)?;
        objects.extend(page.objects);
        token = page.token;
        if token.is_empty() || matches!(read, Read::FirstPage(_)) {
            let is_whole_kind =
                token.is_empty() && matches!(read, Read::All(_) | Read::FirstPage(_));
            return Ok(Fetched { read, kind, objects, is_whole_kind });
        }
    }
}

async fn is_small(cluster: &Cluster) -> bool {
    let kinds = [Kind::Pod, Kind::Node, Kind::PersistentVolume];
    let answers = kinds.map(|kind| has_at_most(cluster, kind, SMALL_CLUSTER));
    futures::future::join_all(answers).await.into_iter().all(|it| it.unwrap_or(false))
}

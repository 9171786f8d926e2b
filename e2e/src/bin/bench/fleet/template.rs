//! Copies of one object as etcd stores it.
//!
//! The first object of a manifest goes through the API server, which validates it, fills in defaults
//! and records managedFields. A copy is its stored protobuf with each name swapped for one of the
//! same length, which leaves the encoding valid.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use moorage_e2e::objects::text;
use moorage_e2e::{Sandbox, With, eventually_within};
use regex::{Captures, Regex};
use serde_json::Value;

use super::etcd::{Etcd, MOST_WRITES, Write};
use super::names::{VolumeOnNode, uid};

/// How long a wait on a whole fleet may take.
pub const FLEET_TIMEOUT: Duration = Duration::from_secs(300);

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)\}").expect("the pattern is valid"));

/// An object in YAML, with a `${PLACEHOLDER}` for each name that differs between copies.
#[derive(Clone, Copy)]
pub struct Manifest {
    pub yaml: &'static str,
    /// Its kind's folder in etcd.
    pub folder: &'static str,
    /// Its kind's path in the API.
    pub collection: &'static str,
}

impl Manifest {
    pub fn object(self, volume: VolumeOnNode) -> Result<Value> {
        Ok(serde_saphyr::from_str(&fill(self.yaml, volume))?)
    }
}

fn fill(text: &str, volume: VolumeOnNode) -> String {
    let word = |found: &Captures| volume.word(&found[1]).expect("manifests use known placeholders");
    PLACEHOLDER.replace_all(text, word).into_owned()
}

pub struct Template {
    manifest: Manifest,
    kind: String,
    /// The object's name, with its placeholder.
    name: String,
    stored: Vec<u8>,
    /// Where each placeholder's word is in `stored`. The empty one is the object's own UID.
    slots: BTreeMap<&'static str, Vec<Range<usize>>>,
}

impl Template {
    /// Creates the object of `first`, with `patch` merged in, and keeps it to copy.
    pub async fn create(
        sandbox: &Sandbox,
        etcd: &Etcd,
        manifest: Manifest,
        first: VolumeOnNode,
        patch: Value,
    ) -> Result<Self> {
        let made = sandbox.create(&manifest.object(first)?.with(patch)).await?;
        Self::of(etcd, manifest, first, &made).await
    }

    /// Keeps the object of `first` to copy, as it is now: `made`.
    pub async fn of(
        etcd: &Etcd,
        manifest: Manifest,
        first: VolumeOnNode,
        made: &Value,
    ) -> Result<Self> {
        let blank: Value = serde_saphyr::from_str(manifest.yaml)?;
        let mut template = Self {
            manifest,
            kind: text(&blank["kind"]).into(),
            name: text(&blank["metadata"]["name"]).into(),
            stored: Vec::new(),
            slots: BTreeMap::new(),
        };
        template.stored = etcd.get(&template.key(first)).await?;
        let placeholders =
            PLACEHOLDER.captures_iter(manifest.yaml).map(|it| it.extract::<1>().1[0]);
        for placeholder in placeholders.chain([""]) {
            let word = first.word(placeholder);
            let word = word.as_deref().unwrap_or(text(&made["metadata"]["uid"])).as_bytes();
            let found =
                template.stored.windows(word.len()).enumerate().filter(|(_, at)| *at == word);
            let slots = found.map(|(start, _)| start..start + word.len()).collect();
            template.slots.insert(placeholder, slots);
        }
        Ok(template)
    }

    fn key(&self, volume: VolumeOnNode) -> String {
        format!("/registry/{}/{}", self.manifest.folder, fill(&self.name, volume))
    }

    pub fn put(&self, volume: VolumeOnNode) -> Result<Write> {
        let mut copy = self.stored.clone();
        for (placeholder, slots) in &self.slots {
            let own_uid = || uid(&self.kind, &fill(&self.name, volume));
            let word = volume.word(placeholder).unwrap_or_else(own_uid);
            for slot in slots {
                ensure!(slot.len() == word.len(), "{word} is too long for its place");
                copy[slot.clone()].copy_from_slice(word.as_bytes());
            }
        }
        Ok(Write::put(self.key(volume), copy))
    }

    pub fn delete(&self, volume: VolumeOnNode) -> Write {
        Write::delete(self.key(volume))
    }

    /// Stores a copy for each of `volumes` with a version of its own, as the API server would. A watch
    /// that ends among the writes of one transaction never gets the rest of them.
    pub async fn store_watched_copies(&self, etcd: &Etcd, volumes: &[VolumeOnNode]) -> Result<()> {
        let writes = stream::iter(volumes).map(|&volume| self.put(volume));
        let commit = async |write| etcd.commit(vec![write]).await.map(drop);
        writes.try_for_each_concurrent(MOST_WRITES, commit).await
    }

    /// Stores a copy for each of `volumes`, many at a time, and waits until the API server's cache
    /// has them.
    pub async fn store_copies(
        &self,
        sandbox: &Sandbox,
        etcd: &Etcd,
        volumes: &[VolumeOnNode],
    ) -> Result<()> {
        let mut revision = 0;
        for batch in volumes.chunks(MOST_WRITES) {
            let writes = batch.iter().map(|&volume| self.put(volume)).collect::<Result<_>>()?;
            revision = etcd.commit(writes).await?;
        }
        let last = fill(&self.name, *volumes.last().context("there is nothing to store")?);
        let path = format!("{}/{last}?resourceVersion={revision}", self.manifest.collection);
        eventually_within(FLEET_TIMEOUT, &format!("{last} is served"), || sandbox.get_path(&path))
            .await?;
        Ok(())
    }
}

//! Copies of one object as etcd stores it.
//!
//! The first object of a shape goes through the API server, which validates it, fills in defaults
//! and records managedFields. A copy is its stored protobuf with each name swapped for one of the
//! same length, which leaves the encoding valid.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::text;
use moorage_e2e::{Sandbox, With, eventually_within};
use regex::{Captures, Regex};
use serde_json::Value;

use super::etcd::{Etcd, MOST_WRITES, Write};
use super::names::{Berth, uid};
use crate::PATIENCE;

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)\}").expect("the pattern is valid"));

/// An object in YAML, with a `${PLACEHOLDER}` for each name that differs between copies.
#[derive(Clone, Copy)]
pub struct Shape {
    pub yaml: &'static str,
    /// Its kind's folder in etcd.
    pub folder: &'static str,
    /// Its kind's path in the API.
    pub collection: &'static str,
}

impl Shape {
    pub fn object(self, berth: Berth) -> Result<Value> {
        Ok(serde_saphyr::from_str(&fill(self.yaml, berth))?)
    }
}

fn fill(text: &str, berth: Berth) -> String {
    let word = |found: &Captures| berth.word(&found[1]).expect("shapes use known placeholders");
    PLACEHOLDER.replace_all(text, word).into_owned()
}

pub struct Mould {
    shape: Shape,
    kind: String,
    /// The object's name, with its placeholder.
    name: String,
    stored: Vec<u8>,
    /// Where each placeholder's word is in `stored`. The empty one is the object's own UID.
    slots: BTreeMap<&'static str, Vec<Range<usize>>>,
}

impl Mould {
    /// Creates the object of `first`, with `patch` merged in, and takes its mould.
    pub async fn take(
        sandbox: &Sandbox,
        etcd: &Etcd,
        shape: Shape,
        first: Berth,
        patch: Value,
    ) -> Result<Self> {
        let made = sandbox.create(&shape.object(first)?.with(patch)).await?;
        let blank: Value = serde_saphyr::from_str(shape.yaml)?;
        let mut mould = Self {
            shape,
            kind: text(&blank["kind"]).into(),
            name: text(&blank["metadata"]["name"]).into(),
            stored: Vec::new(),
            slots: BTreeMap::new(),
        };
        mould.stored = etcd.get(&mould.key(first)).await?;
        let placeholders = PLACEHOLDER.captures_iter(shape.yaml).map(|it| it.extract::<1>().1[0]);
        for placeholder in placeholders.chain([""]) {
            let word = first.word(placeholder);
            let word = word.as_deref().unwrap_or(text(&made["metadata"]["uid"])).as_bytes();
            let found = mould.stored.windows(word.len()).enumerate().filter(|(_, at)| *at == word);
            let slots = found.map(|(start, _)| start..start + word.len()).collect();
            mould.slots.insert(placeholder, slots);
        }
        Ok(mould)
    }

    fn key(&self, berth: Berth) -> String {
        format!("/registry/{}/{}", self.shape.folder, fill(&self.name, berth))
    }

    pub fn put(&self, berth: Berth) -> Result<Write> {
        let mut copy = self.stored.clone();
        for (placeholder, slots) in &self.slots {
            let own_uid = || uid(&self.kind, &fill(&self.name, berth));
            let word = berth.word(placeholder).unwrap_or_else(own_uid);
            for slot in slots {
                ensure!(slot.len() == word.len(), "{word} is too long for its place");
                copy[slot.clone()].copy_from_slice(word.as_bytes());
            }
        }
        Ok(Write::put(self.key(berth), copy))
    }

    pub fn delete(&self, berth: Berth) -> Write {
        Write::delete(self.key(berth))
    }

    /// Stores a copy for each of `berths`, and waits until the API server's cache has them.
    pub async fn cast(&self, sandbox: &Sandbox, etcd: &Etcd, berths: &[Berth]) -> Result<()> {
        let mut revision = 0;
        for batch in berths.chunks(MOST_WRITES) {
            let writes = batch.iter().map(|&berth| self.put(berth)).collect::<Result<_>>()?;
            revision = etcd.commit(writes).await?;
        }
        let last = fill(&self.name, *berths.last().context("there is nothing to cast")?);
        let path = format!("{}/{last}?resourceVersion={revision}", self.shape.collection);
        eventually_within(PATIENCE, &format!("{last} is served"), || sandbox.get_path(&path))
            .await?;
        Ok(())
    }
}

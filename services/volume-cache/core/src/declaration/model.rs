//! The nine calls, run through the real rules, patches and cache, against a plain model.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::rules::{self, Entry, Refusal};
use super::{Stamp, object_name, patch};
use crate::cache::Cache;
use crate::samples::*;

/// A volume, then perhaps a node, then perhaps a pod.
type Path = Vec<String>;

#[derive(Clone, Copy, Debug)]
enum Call {
    Add,
    Delete { allow_missing: bool },
    Exists,
}

#[derive(Debug, PartialEq, Eq)]
enum Outcome {
    Done,
    Exists(bool),
    NotFound,
    FailedPrecondition,
}

struct Model {
    observed: BTreeSet<Path>,
    declared: BTreeSet<Path>,
}

fn prefixes(path: &Path) -> impl Iterator<Item = Path> {
    (1..=path.len()).map(|length| path[..length].to_vec())
}

impl Model {
    fn call(&mut self, call: Call, path: &Path) -> Outcome {
        let known: BTreeSet<_> = self.observed.union(&self.declared).cloned().collect();
        let has_parent = path.len() == 1 || known.contains(&path[..path.len() - 1]);
        let has_children =
            known.iter().any(|other| other.len() > path.len() && other.starts_with(path));
        match call {
            Call::Delete { allow_missing: true } if !known.contains(path) => Outcome::Done,
            _ if !has_parent => Outcome::NotFound,
            Call::Exists => Outcome::Exists(known.contains(path)),
            Call::Add => {
                self.declared.extend(prefixes(path));
                Outcome::Done
            }
            Call::Delete { .. } if !known.contains(path) => Outcome::NotFound,
            Call::Delete { .. } if !has_children && self.declared.remove(path) => Outcome::Done,
            Call::Delete { .. } => Outcome::FailedPrecondition,
        }
    }
}

/// The cache, with the API server's part played by a merge patch.
struct Subject {
    cache: Cache,
    stored: std::collections::BTreeMap<String, Value>,
}

impl Subject {
    fn new() -> Self {
        let observed = [
            persistent_volume("pv", "seen", "data"),
            claim("data", "pv"),
            pod("seen", "a", "data"),
        ];
        Self { cache: Cache::of(observed), stored: Default::default() }
    }

    fn call(&mut self, call: Call, entry: Entry) -> Result<Outcome, Refusal> {
        let view = self.cache.volume(entry.volume());
        let stamp =
            Stamp { user: "u".into(), client: String::new(), time: jiff::Timestamp::UNIX_EPOCH };
        match call {
            Call::Exists => {
                return Ok(Outcome::Exists(rules::look_up(view.as_deref(), entry)?.exists()));
            }
            Call::Add if rules::must_add(view.as_deref(), entry)? => {
                let patch =
                    patch::addition(self.cache.graph.declaration(entry.volume()), entry, &stamp)?;
                self.store(entry.volume(), Some(patch));
            }
            Call::Delete { allow_missing }
                if rules::must_delete(view.as_deref(), entry, allow_missing)? =>
            {
                self.store(entry.volume(), patch::removal(entry));
            }
            _ => {}
        }
        Ok(Outcome::Done)
    }

    fn store(&mut self, volume: &str, patch: Option<Value>) {
        let new = || json!({"apiVersion": "moorage.io/v1", "kind": "VolumeDeclaration", "metadata": {"name": object_name(volume)}});
        let object = self.stored.remove(volume).unwrap_or_else(new);
        match patch {
            Some(spec) => self.cache.put(
                self.stored.entry(volume.into()).or_insert(with(object, json!({"spec": spec}))),
            ),
            None => self.cache.take(&object),
        }
        self.cache.settle();
    }
}

fn entry(path: &Path) -> Entry<'_> {
    match &path[..] {
        [volume, node, pod] => Entry::Pod(volume, node, pod),
        [volume, node] => Entry::Node(volume, node),
        _ => Entry::Volume(&path[0]),
    }
}

fn calls() -> impl Strategy<Value = Vec<(Call, Path)>> {
    let delete = |allow_missing| Call::Delete { allow_missing };
    let call = select(vec![Call::Add, Call::Add, Call::Exists, delete(false), delete(true)]);
    let path = (
        select(vec![csi("seen"), csi("new")]),
        select(&["a", "b"]),
        select(&["ns/seen", "other"]),
        1..=3usize,
    )
        .prop_map(|(volume, node, pod, depth)| [volume, node.into(), pod.into()][..depth].to_vec());
    prop::collection::vec((call, path), 1..60)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_nine_calls_answer_as_the_model_does_and_a_slot_counts_once(calls in calls()) {
        let observed = prefixes(&vec![csi("seen"), "a".into(), "ns/seen".into()]).collect();
        let (mut model, mut subject) = (Model { observed, declared: BTreeSet::new() }, Subject::new());
        for (call, path) in calls {
            let outcome = subject.call(call, entry(&path)).unwrap_or_else(|refusal| match refusal {
                Refusal::NoVolume { .. } | Refusal::NotOnNode { .. } | Refusal::NotUsed { .. } => Outcome::NotFound,
                _ => Outcome::FailedPrecondition,
            });
            prop_assert_eq!(outcome, model.call(call, &path), "{:?} {:?}", call, path);

            let on_a = model.observed.union(&model.declared).filter(|path| path.len() == 2 && path[1] == "a");
            prop_assert_eq!(subject.cache.nodes().get("a").unwrap().slots[0].used as usize, on_a.count());
        }
    }
}

#[test]
fn deleting_what_is_only_observed_names_the_object_that_holds_it() {
    let (mut subject, volume) = (Subject::new(), csi("seen"));
    let cases = [
        (Entry::Volume(&volume), "PersistentVolume pv"),
        (Entry::Node(&volume, "a"), "Pod ns/seen"),
    ];
    for (entry, holder) in cases {
        let refusal = subject.call(Call::Delete { allow_missing: true }, entry).unwrap_err();
        assert_eq!(refusal, Refusal::OnlyObserved { holder: holder.into() });
    }
}

#[test]
fn a_full_declaration_refuses_more_and_its_json_is_within_the_cap() {
    let (mut subject, volume) = (Subject::new(), csi("seen"));
    // Far longer than the API allows, so that few fill it.
    let mut pods = (0..100).map(|n| format!("{n:020000}"));
    let refusal =
        pods.find_map(|pod| subject.call(Call::Add, Entry::Pod(&volume, "a", &pod)).err());
    assert_eq!(refusal, Some(Refusal::Full { volume: volume.clone(), kibibytes: 512 }));
    let bytes = subject.stored[&volume]["spec"].to_string().len();
    assert!((patch::MOST_BYTES - 21_000..=patch::MOST_BYTES).contains(&bytes), "{bytes}");
}

//! What `moorage dump` says of its own dump. It is the last item of the list.

use std::collections::BTreeMap;

use jiff::Timestamp;
use moorage_volume_cache::objects::Kind;
use moorage_volume_cache::snapshot::Snapshot;
use serde::{Deserialize, Serialize};

/// The API version and kind of the item. No API server has it.
pub const TYPE: (&str, &str) = ("moorage.io/v1", "DumpManifest");

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// When the last list had been read.
    pub time: Timestamp,
    /// The version of Moorage that wrote it.
    pub version: String,
    /// Set if pods and the like are those of one namespace alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Each kind that was asked for, as Kubernetes spells it.
    pub kinds: BTreeMap<String, Listing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub outcome: Outcome,
    /// How many objects of the kind the dump holds.
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Listed,
    /// The cluster has no such kind.
    NotServed,
    Forbidden,
    #[serde(other)]
    Failed,
}

impl Manifest {
    /// Tells `snapshot` what the objects alone cannot, and returns what to warn of. `counts` are of
    /// the objects that were read, from this dump and any other.
    pub fn apply(&self, snapshot: &mut Snapshot, counts: &BTreeMap<Kind, usize>) -> Vec<String> {
        let (mut altered, mut unread) = (Vec::new(), Vec::new());
        for &kind in Kind::TABLE {
            let (_, name, plural) = kind.spelling();
            let Some(&Listing { outcome, count }) = self.kinds.get(name) else { continue };
            let found = counts.get(&kind).copied().unwrap_or(0);
            match outcome {
                // Another file may have supplied what this dump lacks.
                _ if found != count => altered.push(format!("{found} {plural}, not {count}")),
                Outcome::Listed => snapshot.note_empty(kind, true),
                Outcome::NotServed if kind.is_optional() => snapshot.note_empty(kind, false),
                _ => {
                    snapshot.note_unread(kind);
                    unread.push((kind, outcome));
                }
            }
        }

        let mut warnings = Vec::new();
        if altered.is_empty() {
            snapshot.note_time(self.time);
            match &self.namespace {
                Some(namespace) => snapshot.note_namespace(namespace),
                None => snapshot.note_whole(),
            }
        } else {
            snapshot.note_time(snapshot.latest_time().map_or(self.time, |it| it.max(self.time)));
            warnings.push(format!(
                "the dump was edited or added to, so it is not taken as the whole cluster: it has {}",
                altered.join("; ")
            ));
        }
        let gaps = snapshot.gaps().describe();
        unread.retain(|(kind, _)| gaps.iter().any(|gap| gap.kind == kind.spelling().1));
        warnings.extend(unread.iter().map(|(kind, outcome)| {
            let why = if *outcome == Outcome::Forbidden { "was not allowed" } else { "failed" };
            format!("`moorage dump` {why} to list {}", kind.spelling().2)
        }));
        warnings
            .extend(self.namespace.iter().map(|it| format!("the dump is of namespace {it} alone")));
        warnings
    }
}

//! A CSINode as csi-updater reads it, and the patches that it makes to one.

use std::collections::{BTreeMap, BTreeSet};

use moorage_model::attach_limit::{LIVE_LIMIT_PREFIX, LiveLimit, count_for};
use moorage_model::{Name, wire};
use serde_json::{Map, Value, json};

/// What a CSINode says of one driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverEntry {
    pub count: Option<i32>,
    /// The live limit in its annotation, if that corrects this very count.
    pub annotated: Option<i32>,
}

impl DriverEntry {
    /// The limit that the CSINode conveys, by either means.
    pub fn limit(self) -> Option<i32> {
        self.annotated.map_or(self.count, count_for)
    }
}

#[derive(Clone, Debug)]
pub struct CsiNode {
    pub version: String,
    pub entries: BTreeMap<Name, DriverEntry>,
    /// The drivers that have a live-limit annotation, sound or not.
    pub annotations: BTreeSet<Name>,
}

impl From<wire::CsiNode> for CsiNode {
    fn from(node: wire::CsiNode) -> Self {
        let entries = node.spec.drivers.iter().map(|driver| {
            let annotated = LiveLimit::read(&node, driver);
            (Name::new(&driver.name), DriverEntry { count: driver.allocatable.count, annotated })
        });
        let keys = node.metadata.annotations.keys();
        let annotations = keys.filter_map(|key| key.strip_prefix(LIVE_LIMIT_PREFIX).map(Name::new));
        Self {
            entries: entries.collect(),
            annotations: annotations.collect(),
            version: node.metadata.resource_version,
        }
    }
}

/// A change to what a CSINode says of one driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Sets or removes the count, and removes the annotation.
    Count(Option<i32>),
    /// Sets the annotation.
    Annotate(LiveLimit),
    /// Removes the annotation.
    Withdraw,
}

/// Edits to one version of one CSINode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub node: Name,
    pub version: String,
    pub edits: Vec<(Name, Edit)>,
}

impl Write {
    /// Whether it needs `MutableCSINodeAllocatableCount`.
    pub fn changes_count(&self) -> bool {
        self.edits.iter().any(|(_, edit)| matches!(edit, Edit::Count(_)))
    }

    /// The strategic merge patch. Such a patch adds an entry that is missing, so the version in it
    /// is also what keeps a driver that kubelet has just removed from coming back.
    pub fn patch(&self) -> Value {
        let (mut annotations, mut drivers) = (Map::new(), Vec::new());
        for (driver, edit) in &self.edits {
            let mut annotation = Value::Null;
            match edit {
                Edit::Count(count) => {
                    let allocatable = count.map(|count| json!({"count": count}));
                    drivers.push(json!({"name": driver.as_str(), "allocatable": allocatable}));
                }
                Edit::Annotate(limit) => annotation = limit.value().into(),
                Edit::Withdraw => {}
            }
            annotations.insert(LiveLimit::key(driver), annotation);
        }
        let mut patch =
            json!({"metadata": {"resourceVersion": self.version, "annotations": annotations}});
        if !drivers.is_empty() {
            patch["spec"] = json!({"drivers": drivers});
        }
        patch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_its_version_and_only_what_it_changes() {
        let edits = vec![("a".into(), Edit::Count(None)), ("b".into(), Edit::Withdraw)];
        let expected = json!({
            "metadata": {
                "resourceVersion": "7",
                "annotations": {"attach-limit.moorage.io/a": null, "attach-limit.moorage.io/b": null},
            },
            "spec": {"drivers": [{"name": "a", "allocatable": null}]},
        });
        assert_eq!(Write { node: "n1".into(), version: "7".into(), edits }.patch(), expected);
    }
}

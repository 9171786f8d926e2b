//! The out-of-service taint, and whose it is.
//!
//! Ours has the value that Kubernetes documents, so that tolerations written for it work. The patch
//! that adds it also annotates the Node with the record's name and the taint's time. A taint that
//! someone has removed and added again has another time, or none, and is theirs.
//!
//! The fenced boot ID and the hold-down are annotations too, so that the Node alone shows whether it
//! is wrong for it to be Ready.

use std::time::Duration;

use jiff::Timestamp;
use moorage_model::{Name, wire};
use serde_json::{Value, json};

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The cloud controller manager puts this on a node that is not Ready and whose machine is off.
pub const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

const VALUE: &str = "nodeshutdown";
const EFFECT: &str = "NoExecute";
const FENCED_BY: &str = "moorage.io/fenced-by";
pub const FENCED_BOOT_ID: &str = "moorage.io/fenced-boot-id";
const HOLD_DOWN: &str = "moorage.io/hold-down-seconds";

/// A node's out-of-service taint of the effect that evicts pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum OutOfService {
    #[default]
    Absent,
    /// The failover of this record added it.
    Ours(Name),
    /// Someone else added it, with this value.
    Foreign(Name),
}

impl OutOfService {
    pub fn of(node: &wire::Node) -> Self {
        let Some(taint) = node.spec.taints.iter().find(|taint| is_out_of_service(taint)) else {
            return Self::Absent;
        };
        let mark = node.metadata.annotations.get(FENCED_BY).and_then(|mark| mark.split_once(' '));
        match (mark, taint.time_added.get()) {
            (Some((record, time)), Some(added))
                if time.parse() == Ok(added.as_second())
                    && taint.value == VALUE
                    && is_name(record) =>
            {
                Self::Ours(Name::new(record))
            }
            _ => Self::Foreign(Name::new(&taint.value)),
        }
    }

    /// The name of the record whose failover added it.
    pub fn owner(&self) -> Option<&str> {
        match self {
            Self::Ours(record) => Some(record),
            _ => None,
        }
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self, Self::Foreign(_))
    }

    /// Whether `toleration` covers this taint or, if it is absent, the one that we would add.
    pub fn is_tolerated_by(&self, toleration: &wire::Toleration) -> bool {
        let value = match self {
            Self::Foreign(value) => value,
            _ => VALUE,
        };
        tolerates(toleration, OUT_OF_SERVICE, value, EFFECT)
    }
}

/// A taint that keeps pods off a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    key: Name,
    value: Name,
    effect: Name,
}

impl Taint {
    /// `taint`, unless it is only a preference, or one of Kubernetes' own for a node's condition.
    pub fn reserving(wire::Taint { key, value, effect, .. }: &wire::Taint) -> Option<Self> {
        let reserves = effect != "PreferNoSchedule" && !key.starts_with("node.kubernetes.io/");
        reserves.then(|| Self {
            key: Name::new(key),
            value: Name::new(value),
            effect: Name::new(effect),
        })
    }

    pub fn is_tolerated_by(&self, toleration: &wire::Toleration) -> bool {
        tolerates(toleration, &self.key, &self.value, &self.effect)
    }
}

fn tolerates(toleration: &wire::Toleration, key: &str, value: &str, effect: &str) -> bool {
    ["", effect].contains(&&*toleration.effect)
        && ["", key].contains(&&*toleration.key)
        && (toleration.operator == "Exists" || toleration.value == value)
}

/// A kubelet can write the annotation, and the name in it goes into a request's path.
fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}

fn is_out_of_service(taint: &wire::Taint) -> bool {
    taint.key == OUT_OF_SERVICE && taint.effect == EFFECT
}

/// What the annotations say of our taint.
pub struct Mark<'a> {
    pub record: &'a str,
    pub boot_id: &'a str,
    pub hold_down: Duration,
    pub now: Timestamp,
}

/// The merge patch that gives this version of `node` our taint.
pub fn adding(node: &wire::Node, &Mark { record, boot_id, hold_down, now }: &Mark) -> Value {
    let added = format!("{now:.0}");
    let taint =
        json!({"key": OUT_OF_SERVICE, "value": VALUE, "effect": EFFECT, "timeAdded": added});
    let annotations = json!({
        FENCED_BY: format!("{record} {}", now.as_second()),
        FENCED_BOOT_ID: boot_id,
        HOLD_DOWN: hold_down.as_secs().to_string(),
    });
    patch(node, Some(taint), annotations)
}

/// The merge patch that takes the taint off this version of `node`.
pub fn removing(node: &wire::Node) -> Value {
    patch(node, None, json!({FENCED_BY: null, FENCED_BOOT_ID: null, HOLD_DOWN: null}))
}

/// Taints can only be replaced as a whole, which the resourceVersion makes safe.
fn patch(node: &wire::Node, ours: Option<Value>, annotations: Value) -> Value {
    let others = node.spec.taints.iter().filter(|taint| !is_out_of_service(taint)).map(|taint| {
        let added = taint.time_added.get();
        json!({"key": taint.key, "value": taint.value, "effect": taint.effect, "timeAdded": added})
    });
    json!({
        "metadata": {
            "resourceVersion": node.metadata.resource_version,
            "annotations": annotations,
        },
        "spec": {"taints": others.chain(ours).collect::<Value>()},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taint_is_ours_only_as_we_added_it() {
        let now = "2030-01-02T03:04:05.9Z".parse().unwrap();
        let tainted = adding(
            &wire::Node::default(),
            &Mark { record: "record", boot_id: "", hold_down: Duration::ZERO, now },
        );
        let whose = |node: &Value| OutOfService::of(&serde_json::from_value(node.clone()).unwrap());
        assert_eq!(whose(&tainted).owner(), Some("record"));
        for (field, value) in [
            ("/spec/taints/0/timeAdded", json!(null)),
            ("/spec/taints/0/timeAdded", json!("2030-01-02T03:04:06Z")),
            ("/spec/taints/0/value", json!("maintenance")),
            ("/metadata/annotations", json!({})),
            (
                "/metadata/annotations/moorage.io~1fenced-by",
                json!(format!("../x {}", now.as_second())),
            ),
        ] {
            let mut changed = tainted.clone();
            *changed.pointer_mut(field).unwrap() = value;
            assert!(whose(&changed).is_foreign(), "{field}");
        }
    }

    #[test]
    fn tolerations_match_as_in_kubernetes() {
        for (toleration, tolerates) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": OUT_OF_SERVICE, "operator": "Exists", "effect": "NoExecute"}), true),
            (json!({"key": OUT_OF_SERVICE, "value": "nodeshutdown"}), true),
            (json!({"key": OUT_OF_SERVICE, "value": "other"}), false),
            (json!({"operator": "Exists", "effect": "NoSchedule"}), false),
            (json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists"}), false),
        ] {
            let parsed = serde_json::from_value(toleration.clone()).unwrap();
            assert_eq!(OutOfService::Absent.is_tolerated_by(&parsed), tolerates, "{toleration}");
        }
    }
}

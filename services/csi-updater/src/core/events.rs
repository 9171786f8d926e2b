//! The Events that a limit causes on its Node.

use k8s_openapi::api::core::v1::ObjectReference;
use moorage_runtime::events::{Notice, Severity};

/// Something that happened to a limit. `None` is "no limit".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitEvent {
    Changed { from: Option<i32>, to: i32 },
    BelowUse { from: Option<i32>, to: i32, used: i32 },
    Removed { from: i32 },
    Contested { live: Option<i32>, listed: Option<i32> },
}

/// A limit in a sentence.
pub fn words(limit: Option<i32>) -> String {
    limit.map_or_else(|| "unlimited".into(), |count| count.to_string())
}

impl LimitEvent {
    /// The Event, given once for this `version` of the node's CSINode.
    pub fn notice(self, node: &str, driver: &str, version: &str) -> Notice {
        let subject = format!("The attach limit of {driver} on {node}");
        let (severity, reason, message) = match self {
            Self::Changed { from, to } => (
                Severity::Normal,
                "AttachLimitChanged",
                format!("{subject} went from {} to {to}", words(from)),
            ),
            Self::BelowUse { from, to, used } => (
                Severity::Warning,
                "AttachLimitBelowUse",
                format!(
                    "{subject} fell from {} to {to}, with {used} slots in use; no more volumes fit",
                    words(from)
                ),
            ),
            Self::Removed { from } => (
                Severity::Warning,
                "AttachLimitRemoved",
                format!(
                    "{subject} was {from}, and the plugin now reports 0, which in CSI means no limit; \
                     if it means that the node is full, pods will be sent there and fail to attach"
                ),
            ),
            Self::Contested { live, listed } => (
                Severity::Warning,
                "AttachLimitContested",
                format!(
                    "{subject} is {} by the plugin, but another writer keeps setting {}; it is left so",
                    words(live),
                    words(listed)
                ),
            ),
        };
        let about = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(node.to_owned()),
            // kubelet's convention, by which `kubectl describe node` finds Events.
            uid: Some(node.to_owned()),
            ..Default::default()
        };
        Notice { about, severity, reason, message, occasion: format!("{driver}/{version}") }
    }
}

//! A Node, cut down to what node-health reads.

use jiff::Timestamp;
use moorage_runtime::{Name, wire};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a Node says of its health.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    /// Its Ready condition is True.
    Ready,
    /// Its Ready condition is False.
    NotReady,
    /// Its Ready condition is Unknown.
    Unreachable,
    /// Its phase is Terminated, whatever its conditions.
    Terminated,
    /// It has no Ready condition.
    #[default]
    #[serde(other)]
    Unreported,
}

/// A Node's health, with the time that the Node gives for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Reading {
    /// Ready, NotReady, Unreachable, Terminated or Unreported.
    #[schemars(with = "String")]
    pub health: Health,
    /// The Ready condition's lastTransitionTime.
    pub transition_time: Option<Timestamp>,
}

impl Reading {
    /// Whether a node that was down can have come from `earlier` to this without being Ready
    /// in between, as far as anyone who did not watch can tell. The same health with another time
    /// means that it left that state and came back.
    pub fn continues(&self, earlier: &Self) -> bool {
        self == earlier || self.health != earlier.health
    }
}

/// One Node. Heartbeats do not change it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub uid: Name,
    pub boot_id: Name,
    pub reading: Reading,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.reading.health == Health::Ready
    }
}

impl From<&wire::Node> for Node {
    fn from(node: &wire::Node) -> Self {
        let reading = match node.ready_condition() {
            _ if node.status.phase == "Terminated" => {
                Reading { health: Health::Terminated, transition_time: None }
            }
            None => Reading::default(),
            Some(ready) => Reading {
                health: match ready.status.as_str() {
                    "True" => Health::Ready,
                    "False" => Health::NotReady,
                    _ => Health::Unreachable,
                },
                transition_time: ready.last_transition_time.get(),
            },
        };
        Self {
            uid: Name::new(&node.metadata.uid),
            boot_id: Name::new(&node.status.node_info.boot_id),
            reading,
        }
    }
}

//! A Node, cut down to what node-health reads.

use jiff::Timestamp;
use moorage_model::selector::{BETA_ZONE, ZONE};
use moorage_model::{Name, wire};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::taint::{self, OutOfService, Taint};

/// The label, or annotation, by which a node opts out of failover, and its value.
pub const OPT_OUT: (&str, &str) = ("moorage.io/failover", "disabled");
/// The label of a Node that we created in place of a deleted one.
pub const STAND_IN: &str = "moorage.io/stand-in";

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

    /// Whether this can follow `earlier` without a report from the kubelet: it is the controller
    /// manager that marks a silent node Unknown.
    pub fn follows_in_silence(&self, earlier: &Self) -> bool {
        self == earlier || (earlier.health, self.health) == (Health::NotReady, Health::Unreachable)
    }
}

/// One Node. Heartbeats do not change it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub uid: Name,
    pub boot_id: Name,
    pub reading: Reading,
    pub provider_id: Name,
    pub opted_out: bool,
    /// Its status lists volumes as attached or in use.
    pub has_volumes: bool,
    pub out_of_service: OutOfService,
    /// It has the cloud provider's shutdown taint.
    pub shut_down: bool,
    pub zone: Name,
    pub unschedulable: bool,
    /// The taints that reserve it for some pods, such as a control plane's.
    pub reserved_by: Vec<Taint>,
    /// The boot ID that our taint was added for. Empty if unknown.
    pub fenced_boot_id: Name,
    /// It has the label of a stand-in, though a kubelet may have taken it since.
    pub stand_in_label: bool,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.reading.health == Health::Ready
    }

    /// It only stands in for a deleted Node: no kubelet has posted its status.
    pub fn is_stand_in(&self) -> bool {
        let is_silent = matches!(self.reading.health, Health::Unreported | Health::Unreachable);
        self.stand_in_label && self.boot_id.is_empty() && is_silent
    }

    /// It is a machine's Node: neither a stand-in, nor the default that stands for no Node.
    pub fn is_real(&self) -> bool {
        !self.uid.is_empty() && !self.is_stand_in()
    }

    /// A pod from another node could be scheduled here.
    pub fn takes_pods(&self) -> bool {
        self.is_ready() && !self.unschedulable && self.out_of_service == OutOfService::Absent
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
        let (metadata, status) = (&node.metadata, &node.status);
        let zone = metadata.labels.get(ZONE).or_else(|| metadata.labels.get(BETA_ZONE));
        let name = |text: Option<&String>| Name::new(text.map_or("", String::as_str));
        Self {
            uid: Name::new(&metadata.uid),
            boot_id: Name::new(&status.node_info.boot_id),
            reading,
            provider_id: Name::new(&node.spec.provider_id),
            opted_out: [&metadata.labels, &metadata.annotations]
                .iter()
                .any(|marks| marks.get(OPT_OUT.0).is_some_and(|value| value == OPT_OUT.1)),
            has_volumes: !status.volumes_attached.is_empty() || !status.volumes_in_use.is_empty(),
            out_of_service: OutOfService::of(node),
            shut_down: node.spec.taints.iter().any(|taint| taint.key == taint::SHUTDOWN),
            zone: name(zone),
            unschedulable: node.spec.unschedulable,
            reserved_by: node.spec.taints.iter().filter_map(Taint::reserving).collect(),
            fenced_boot_id: name(metadata.annotations.get(taint::FENCED_BOOT_ID)),
            stand_in_label: metadata.labels.contains_key(STAND_IN),
        }
    }
}

//! Nodes with their labels and limits, and the ways to select them.

use moorage_e2e::With;
use moorage_e2e::objects::{self, ZONE};
use serde_json::{Map, Value, json};

use super::backend::InTree;
use super::draft::{Draft, SEED_LABEL};

const HOSTNAME: &str = "kubernetes.io/hostname";
const REGION: &str = "topology.kubernetes.io/region";
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
const RACK: &str = "example.com/rack";
const MIGRATED: &str = "storage.alpha.kubernetes.io/migrated-plugins";

pub const ZONES: [&str; 3] = ["us-east1-a", "us-east1-b", "us-west1-a"];
const REGIONS: [&str; 2] = ["us-east1", "us-west1"];

fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(region, _)| region)
}

impl Draft {
    pub(super) fn add_nodes(&mut self) {
        for _ in 0..self.dice.between(3, 5) {
            let name = self.name("node");
            let labels = self.node_labels(&name);
            let node = objects::node(&name).with(json!({"metadata": {"labels": labels}}));
            self.objects.push(node);
            if !self.dice.feature("no CSINode", 0.15) {
                let csi_node = self.csi_node(&name);
                self.objects.push(csi_node);
            }
            self.nodes.push(name);
        }
    }

    fn node_labels(&mut self, name: &str) -> Value {
        let zone = self.dice.pick(&ZONES);
        let mut labels = json!({SEED_LABEL: self.namespace, HOSTNAME: name});
        if self.dice.feature("odd hostname", 0.1) {
            // Another node's name, or none at all.
            labels[HOSTNAME] = json!(self.nodes.last());
        }
        for (key, right, wrong, probability) in [
            (ZONE, zone, &ZONES[..], 0.8),
            (REGION, region_of(zone), &REGIONS, 0.6),
            (BETA_ZONE, zone, &ZONES, 0.35),
            (BETA_REGION, region_of(zone), &REGIONS, 0.25),
            (self.in_tree.zone_key(), zone, &ZONES, 0.7),
        ] {
            if self.dice.chance(probability) {
                let disagrees = self.dice.feature("labels disagree", 0.15);
                labels[key] = json!(if disagrees { self.dice.pick(wrong) } else { right });
            }
        }
        if self.dice.chance(0.8) {
            labels[RACK] = json!(self.dice.pick(&["1", "2", "3", "03", "10", "top", ""]));
        }
        labels
    }

    fn csi_node(&mut self, node: &str) -> Value {
        let mut drivers = Vec::new();
        for driver in [self.driver, self.in_tree.driver()] {
            if self.dice.feature("driver missing", 0.12) {
                continue;
            }
            let allocatable = match self.dice.feature("tight limit", 0.6) {
                true => json!({"count": self.dice.pick(&[0, 1, 1, 2, 2, 3, 4])}),
                false => self.dice.pick(&[Value::Null, json!({}), json!({"count": 25})]),
            };
            drivers.push(json!({"name": driver, "nodeID": node, "allocatable": allocatable}));
        }
        let (ours, other) = (self.in_tree.plugin(), self.dice.pick(&InTree::ALL).plugin());
        let migrated = match self.dice.between(0, 5) {
            0 => Value::Null,
            1 => json!(other),
            2 => json!(format!("{other},{ours}")),
            _ => json!(ours),
        };
        objects::csi_node(node, self.driver, None).with(json!({
            "metadata": {"annotations": {MIGRATED: migrated}},
            "spec": {"drivers": drivers},
        }))
    }

    /// A label of nodes, with one or two values that it may have.
    fn label_values(&mut self) -> (&'static str, Value) {
        match self.dice.between(0, 9) {
            0..=2 => (HOSTNAME, json!(self.dice.several(&self.nodes, 3))),
            3..=5 => (ZONE, json!(self.dice.several(&ZONES, 2))),
            6 => (BETA_ZONE, json!(self.dice.several(&ZONES, 2))),
            7 => (self.in_tree.zone_key(), json!(self.dice.several(&ZONES, 2))),
            8 => (self.dice.pick(&[REGION, BETA_REGION]), json!(self.dice.several(&REGIONS, 2))),
            _ => (RACK, json!(self.dice.several(&["1", "2", "3", ""], 3))),
        }
    }

    /// A requirement as label selectors and node selectors both have them.
    fn requirement(&mut self) -> Value {
        let (key, values) = self.label_values();
        match self.dice.pick(&["In", "In", "In", "In", "NotIn", "Exists", "DoesNotExist"]) {
            operator @ ("In" | "NotIn") => {
                json!({"key": key, "operator": operator, "values": values})
            }
            operator => json!({"key": key, "operator": operator}),
        }
    }

    /// A PersistentVolume's `nodeAffinity`.
    pub(super) fn node_affinity(&mut self) -> Value {
        let count = self.dice.pick(&[1, 1, 1, 2, 2, 3]);
        let terms: Vec<_> = (0..count).map(|_| self.affinity_term()).collect();
        json!({"required": {"nodeSelectorTerms": terms}})
    }

    fn affinity_term(&mut self) -> Value {
        let count = self.dice.pick(&[0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2]);
        let mut expressions: Vec<_> = (0..count).map(|_| self.requirement()).collect();
        if self.dice.feature("comparison", 0.12) {
            let operator = self.dice.pick(&["Gt", "Lt"]);
            let bound = self.dice.pick(&["1", "2", "3", "9", "top"]);
            expressions.push(json!({"key": RACK, "operator": operator, "values": [bound]}));
        }
        let mut term = json!({"matchExpressions": expressions});
        if self.dice.feature("matchFields", 0.12) {
            let (operator, node) = (self.dice.pick(&["In", "NotIn"]), self.node_or_ghost());
            term["matchFields"] =
                json!([{"key": "metadata.name", "operator": operator, "values": [node]}]);
        }
        term
    }

    /// A StorageClass's `allowedTopologies`.
    pub(super) fn allowed_topologies(&mut self) -> Value {
        let mut terms = Vec::new();
        // The API refuses a repeated key within a term, and a term that is empty or repeated.
        let mut keys = Vec::new();
        for _ in 0..self.dice.between(1, 2) {
            let mut expressions = Vec::new();
            for _ in 0..self.dice.pick(&[1, 1, 2]) {
                let (key, values) = self.label_values();
                if !keys.contains(&key) {
                    keys.push(key);
                    expressions.push(json!({"key": key, "values": values}));
                }
            }
            if !expressions.is_empty() {
                terms.push(json!({"matchLabelExpressions": expressions}));
            }
        }
        json!(terms)
    }

    /// A CSIStorageCapacity's `nodeTopology`.
    pub(super) fn node_topology(&mut self) -> Value {
        match self.dice.between(0, 9) {
            0 => Value::Null,
            1 => json!({}),
            2..=6 => {
                let (key, values) = self.label_values();
                json!({"matchLabels": {key: values[0]}})
            }
            _ => json!({"matchExpressions": [self.requirement()]}),
        }
    }

    /// The labels by which a PersistentVolume names its zones and regions.
    pub(super) fn zone_labels(&mut self) -> Map<String, Value> {
        let mut labels = Map::new();
        for key in self.dice.several(&[ZONE, ZONE, BETA_ZONE, BETA_ZONE, REGION, BETA_REGION], 2) {
            let value = match (key, self.dice.between(0, 9)) {
                (REGION | BETA_REGION, _) => self.dice.several(&REGIONS, 2).join("__"),
                (_, 0) => String::new(),
                // GCE cannot translate a list that is malformed or spans regions.
                (_, 1) if self.in_tree != InTree::Gce => "us-east1-a____us-west1-a".to_owned(),
                (_, 2 | 3) => "us-east1-a__us-east1-b".to_owned(),
                _ => self.dice.pick(&ZONES).to_owned(),
            };
            labels.insert(key.to_owned(), json!(value));
        }
        labels
    }
}

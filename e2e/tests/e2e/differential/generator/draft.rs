//! A scenario in the making.

use serde_json::{Value, json};

use super::backend::InTree;
use super::dice::Dice;

/// The label by which a seed's pods select its nodes.
pub const SEED_LABEL: &str = "example.com/seed";

pub struct Draft {
    pub dice: Dice,
    pub namespace: String,
    /// The cluster's own CSI driver.
    pub driver: &'static str,
    /// The cloud that it runs in.
    pub in_tree: InTree,
    /// The kind of inline volume that most of its pods have, or they would hardly ever clash.
    pub usual_inline: usize,
    pub nodes: Vec<String>,
    /// The classes that wait for the first consumer.
    pub classes: Vec<String>,
    /// The claims that another pod may use too.
    pub claims: Vec<String>,
    /// The volumes that may have an attachment, each with its attacher.
    pub bound_volumes: Vec<(String, &'static str)>,
    pub serial: usize,
    pub objects: Vec<Value>,
}

impl Draft {
    /// A name that nothing else has, in any seed.
    pub fn name(&mut self, noun: &str) -> String {
        self.serial += 1;
        format!("{}-{noun}{}", self.namespace, self.serial)
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    /// One of the nodes, or now and then one that does not exist.
    pub fn node_or_ghost(&mut self) -> String {
        if self.dice.feature("ghost node", 0.08) {
            return format!("{}-ghost", self.namespace);
        }
        self.dice.pick(&self.nodes)
    }
}

/// What stands for an object's UID until the API server has given it one.
pub fn uid(name: &str) -> String {
    format!("uid-of-{name}")
}

/// The metadata of an object that is being deleted.
pub fn terminating() -> Value {
    json!({"metadata": {
        "deletionTimestamp": "2030-01-01T00:00:00Z",
        "finalizers": ["example.com/hold"],
    }})
}

//! Random small clusters.
//!
//! Many seeds share one API server, and cannot see each other: each has a namespace of its own,
//! every cluster-wide name and disk starts with that namespace, and its pods select its nodes.
//! Only the [`shared`] CSIDrivers, which never change, are common to all.
//!
//! Left out is what kube-scheduler gives no single answer for:
//!
//! - Free volumes of one class and size that differ in anything but their name, and two volumes
//!   pre-bound to one claim. It takes whichever it meets first.
//! - A placed pod with an ephemeral claim that it does not own, and an in-tree source that cannot
//!   be translated. The whole attempt ends in an error, if a node that shows it is looked at.

mod backend;
mod claims;
mod dice;
mod draft;
mod nodes;
mod pods;
mod volumes;

use moorage_e2e::With;
use moorage_e2e::objects::{self, text};
use serde_json::{Value, json};

use self::backend::{InTree, TRACKED, UNREGISTERED, UNTRACKED};
use self::dice::Dice;
use self::draft::Draft;

/// How many pods of a cluster are to be placed.
const CANDIDATES: usize = 8;

/// One seed's cluster.
pub struct Scenario {
    pub seed: u64,
    pub nodes: Vec<String>,
    /// The pods to place, as `namespace/name`.
    pub candidates: Vec<String>,
    /// In an order in which each UID is given before it is referred to.
    pub objects: Vec<Value>,
}

/// The objects that every scenario takes for granted.
pub fn shared() -> Vec<Value> {
    vec![
        objects::csi_driver(TRACKED).with(json!({"spec": {"storageCapacity": true}})),
        objects::csi_driver(UNTRACKED).with(json!({"spec": {"attachRequired": false}})),
        objects::csi_driver(InTree::Ebs.driver()).with(json!({"spec": {"storageCapacity": true}})),
    ]
}

impl Scenario {
    pub fn generate(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let mut draft = Draft {
            namespace: format!("s{seed}"),
            driver: dice.pick(&[TRACKED, TRACKED, TRACKED, UNTRACKED, UNREGISTERED]),
            // In turn, so that any seven seeds in a row have them all.
            in_tree: InTree::ALL[(seed % 7) as usize],
            usual_inline: dice.between(0, 9),
            dice,
            nodes: Vec::new(),
            classes: Vec::new(),
            claims: Vec::new(),
            bound_volumes: Vec::new(),
            serial: 0,
            objects: Vec::new(),
        };
        draft.add_nodes();
        draft.add_classes();
        draft.add_neighbours();
        let candidates = (0..CANDIDATES).map(|_| draft.add_candidate()).collect();
        draft.add_attachments();

        let Draft { namespace, nodes, mut objects, .. } = draft;
        objects.push(objects::namespace(&namespace));
        let early = ["Namespace", "Pod", "PersistentVolumeClaim"];
        objects.sort_by_key(|object| {
            early.iter().position(|kind| *kind == text(&object["kind"])).unwrap_or(early.len())
        });
        Self { seed, nodes, candidates, objects }
    }
}

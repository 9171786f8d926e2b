//! What has changed, for the findings to be checked again.

use std::hash::{BuildHasher, Hash};

use foldhash::HashSet;
use foldhash::quality::FixedState;
use moorage_model::{Key, Name};

use crate::objects::Kind;

/// Something that a rule can read, and a change can touch. It is a hash: where two collide, a rule
/// only runs once more than it had to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Input(u64);

impl Input {
    /// What is known under a name. For a node, that includes how each volume stands on it. For a
    /// claim or a volume, it leaves out the users.
    pub fn named(name: &str) -> Self {
        Self::of("name", name)
    }

    /// The pods that name a claim, or all the nodes of a volume. Thousands may share one, so a rule
    /// about one of them reads this only if it must.
    pub fn users_of(name: &str) -> Self {
        Self::of("users", name)
    }

    /// The answer to a question of some `sort`.
    pub fn of(sort: &str, question: impl Hash) -> Self {
        Self(FixedState::default().hash_one((sort, question)))
    }
}

/// What has changed since the findings last looked.
#[derive(Debug, Default)]
pub struct Touched {
    /// The objects that changed, or whose Events did.
    pub(crate) objects: HashSet<(Kind, Key)>,
    /// The volumes whose records changed.
    pub(crate) volumes: HashSet<Name>,
    /// Each volume that stands differently on a node, with that node.
    pub(crate) volumes_on_nodes: HashSet<(Name, Name)>,
    /// The nodes whose volumes or slots changed.
    pub(crate) nodes: HashSet<Name>,
    /// The keys of changed records, the names that they link to, and any of [`Touched::LAYOUT`]
    /// and the like.
    pub(crate) inputs: HashSet<Input>,
}

impl Touched {
    /// Which nodes there are, their labels, states and drivers, and the storage classes.
    pub(crate) const LAYOUT: &str = "*layout";
    /// The slots of any node.
    pub(crate) const SLOTS: &str = "*slots";
    /// The pods of drivers.
    pub(crate) const DRIVER_PODS: &str = "*driver pods";

    /// Adds what a later change touched.
    pub fn merge(&mut self, later: Self) {
        self.objects.extend(later.objects);
        self.volumes.extend(later.volumes);
        self.volumes_on_nodes.extend(later.volumes_on_nodes);
        self.nodes.extend(later.nodes);
        self.inputs.extend(later.inputs);
    }
}

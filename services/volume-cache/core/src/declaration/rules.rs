//! The rules of the nine calls, judged on a volume's view, which holds both layers.

use crate::graph::{OnNode, Volume};

/// One place in the tree of volumes, their nodes and their pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// A volume.
    Volume(&'a str),
    /// A volume on a node.
    Node(&'a str, &'a str),
    /// A volume on a node for a pod.
    Pod(&'a str, &'a str, &'a str),
}

impl<'a> Entry<'a> {
    /// The volume's name.
    pub fn volume(self) -> &'a str {
        let (Self::Volume(volume) | Self::Node(volume, _) | Self::Pod(volume, ..)) = self;
        volume
    }

    /// The node's name, below the top level.
    pub fn node(self) -> Option<&'a str> {
        match self {
            Self::Volume(_) => None,
            Self::Node(_, node) | Self::Pod(_, node, _) => Some(node),
        }
    }

    /// The pod's name, at the lowest level.
    pub fn pod(self) -> Option<&'a str> {
        match self {
            Self::Pod(.., pod) => Some(pod),
            _ => None,
        }
    }

    fn missing(self) -> Refusal {
        match self {
            Self::Volume(volume) => Refusal::NoVolume { volume: volume.into() },
            Self::Node(volume, node) => {
                Refusal::NotOnNode { volume: volume.into(), node: node.into() }
            }
            Self::Pod(volume, node, pod) => {
                Refusal::NotUsed { volume: volume.into(), node: node.into(), pod: pod.into() }
            }
        }
    }
}

/// Why a call is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The volume is not known.
    #[error("there is no volume {volume:?}")]
    NoVolume { volume: String },
    /// The volume is not on the node.
    #[error("volume {volume:?} is not on node {node:?}")]
    NotOnNode { volume: String, node: String },
    /// The pod does not use the volume there.
    #[error("pod {pod:?} does not use volume {volume:?} on node {node:?}")]
    NotUsed { volume: String, node: String, pod: String },
    /// The volume is still on nodes.
    #[error("the volume is still on {count} node(s), such as {first:?}")]
    HasNodes { count: usize, first: String },
    /// Pods still use the volume on the node.
    #[error("{count} pod(s) still use the volume on this node, such as {first:?}")]
    HasPods { count: usize, first: String },
    /// There is no declaration to withdraw.
    #[error("the entry is not declared: {holder} holds it, and it goes when that does")]
    OnlyObserved { holder: String },
    /// The declaration cannot grow.
    #[error("the declaration of volume {volume:?} would pass its limit of {kibibytes} KiB")]
    Full { volume: String, kibibytes: usize },
    /// No further volume can be declared.
    #[error("{0} volumes are declared already, which is the limit")]
    TooMany(usize),
}

/// The layers that an entry is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layers {
    /// Kubernetes shows it.
    pub observed: bool,
    /// A client declared it.
    pub declared: bool,
}

impl Layers {
    /// It is in either.
    pub fn exists(self) -> bool {
        self.observed || self.declared
    }
}

/// The layers that `entry` is in, where `view` is that of its volume. Its parents must exist.
pub fn look_up(view: Option<&Volume>, entry: Entry) -> Result<Layers, Refusal> {
    let volume = || view.ok_or_else(|| Entry::Volume(entry.volume()).missing());
    let layers = |observed, declared: &Option<_>| Layers { observed, declared: declared.is_some() };
    let found = match entry {
        Entry::Volume(_) => view.map(|view| layers(view.is_observed(), &view.declared)),
        Entry::Node(_, node) => volume()?.on(node).map(|on| layers(on.observed, &on.declared)),
        Entry::Pod(name, node, pod) => {
            let on = volume()?.on(node).ok_or_else(|| Entry::Node(name, node).missing())?;
            on.user(pod).map(|user| layers(user.uid.is_some(), &user.declared))
        }
    };
    Ok(found.unwrap_or_default())
}

/// Whether adding `entry` has anything to store.
pub fn must_add(view: Option<&Volume>, entry: Entry) -> Result<bool, Refusal> {
    Ok(!look_up(view, entry)?.declared)
}

/// Whether deleting `entry` has anything to remove.
pub fn must_delete(
    view: Option<&Volume>,
    entry: Entry,
    allow_missing: bool,
) -> Result<bool, Refusal> {
    let (view, layers) = match (view, look_up(view, entry)) {
        (Some(view), Ok(layers)) if layers.exists() => (view, layers),
        _ if allow_missing => return Ok(false),
        (_, looked_up) => return Err(looked_up.err().unwrap_or_else(|| entry.missing())),
    };
    if !layers.declared {
        return Err(Refusal::OnlyObserved { holder: holder(view, entry) });
    }
    match entry {
        Entry::Volume(_) if let Some(first) = view.nodes.first() => {
            Err(Refusal::HasNodes { count: view.nodes.len(), first: first.node.to_string() })
        }
        Entry::Node(_, node)
            if let Some(on) = view.on(node)
                && let Some(first) = on.pods.first() =>
        {
            Err(Refusal::HasPods { count: on.pods.len(), first: first.pod.to_string() })
        }
        _ => Ok(true),
    }
}

/// The Kubernetes object because of which an entry that is only observed exists.
fn holder(view: &Volume, entry: Entry) -> String {
    let on_node = |on: &OnNode| match (&on.attachment, on.pods.first()) {
        (Some(attachment), _) => format!("VolumeAttachment {attachment}"),
        (None, Some(user)) => format!("Pod {}", user.pod),
        (None, None) => format!("the status of Node {}", on.node),
    };
    let holder = match entry {
        Entry::Pod(.., pod) => Some(format!("Pod {pod}")),
        Entry::Node(_, node) => view.on(node).map(on_node),
        Entry::Volume(_) => match view.backings.iter().find(|backing| !backing.missing) {
            Some(backing) => Some(format!("PersistentVolume {}", backing.name)),
            None => view.nodes.first().map(on_node),
        },
    };
    holder.unwrap_or_default()
}

//! The view of one volume: every record that mentions it, joined, in both layers.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use moorage_model::selector::{Labels, Selector};
use moorage_model::{Key, Name};

use super::store::Graph;
use crate::objects::declaration::{Declaration, Stamp};
use crate::objects::source::{self, Attacher};
use crate::objects::{AttachError, Attachment, ClaimRef, Local, Phase, Pod, PodVolume};

/// A piece of storage, with the nodes that have it or want it.
#[derive(Debug, PartialEq, Eq)]
pub struct Volume {
    /// Its name.
    pub name: Name,
    /// Its CSI driver or in-tree plugin; empty if the name does not say.
    pub driver: Name,
    /// It takes one of the driver's slots on each of its nodes.
    pub takes_slot: bool,
    /// Who declared it.
    pub declared: Option<Arc<Stamp>>,
    /// The PersistentVolumes that stand for it, in order of name.
    pub backings: Box<[Backing]>,
    /// Its nodes, in order of name.
    pub nodes: Box<[OnNode]>,
    /// No pod or client is known to use it or to wait for it.
    #[doc(hidden)]
    pub unused: bool,
    /// Since when, where Kubernetes records that.
    #[doc(hidden)]
    pub idle_since: Option<Timestamp>,
}

/// A PersistentVolume that stands for a volume.
#[derive(Debug, PartialEq, Eq)]
pub struct Backing {
    /// Its name.
    pub name: Name,
    /// It is gone, and an attachment still names it.
    pub missing: bool,
    /// The claims that have it.
    pub claims: Box<[ClaimRef]>,
    /// Its storage class.
    pub class: Name,
    /// Set for a local volume.
    pub local: Option<Arc<Local>>,
    /// Set unless it is missing.
    #[doc(hidden)]
    pub details: Option<BackingDetails>,
}

/// What lists show of a PersistentVolume.
#[derive(Debug, PartialEq, Eq)]
pub struct BackingDetails {
    pub bytes: i64,
    pub phase: Phase,
    pub reclaim_policy: Name,
    pub affinity: Option<Selector>,
    pub labels: Labels,
    /// Its `claimRef`, while no claim has it.
    pub claim_ref: Option<Box<ClaimRef>>,
}

/// What is so of a volume on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachState {
    /// Wanted, and no attach has begun.
    Pending,
    /// An attach is under way.
    Attaching,
    /// Attached.
    Attached,
    /// A detach is under way.
    Detaching,
    /// The attach or detach last ended in an error.
    Failing,
    /// Mounted without an attach.
    NoAttachNeeded,
    /// Kubernetes does not say, or contradicts itself.
    Unknown,
}

/// A volume on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OnNode {
    /// The node's name.
    pub node: Name,
    /// What is so.
    pub state: AttachState,
    /// When the attach, the detach or the wait began.
    pub since: Option<Timestamp>,
    /// The kubelet lists the volume as in use.
    pub in_use: bool,
    /// The VolumeAttachment's name.
    pub attachment: Option<Name>,
    /// Why it is failing.
    pub error: Option<Arc<AttachError>>,
    /// The pods that want it here, in order of name.
    pub pods: Box<[User]>,
    /// Kubernetes shows it here, or wanted here.
    pub observed: bool,
    /// Who declared it here.
    pub declared: Option<Arc<Stamp>>,
}

/// A pod that wants a volume on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The pod's key, or the name that was declared.
    pub pod: Key,
    /// The pod's UID, exactly if it is observed.
    pub uid: Option<Name>,
    /// It is being deleted.
    pub terminating: bool,
    /// Who declared it.
    pub declared: Option<Arc<Stamp>>,
}

impl Volume {
    /// Kubernetes shows it.
    pub fn is_observed(&self) -> bool {
        !self.backings.is_empty() || self.nodes.iter().any(|on| on.observed)
    }

    /// Its entry for `node`.
    pub fn on(&self, node: &str) -> Option<&OnNode> {
        Some(&self.nodes[self.nodes.binary_search_by(|on| on.node.as_str().cmp(node)).ok()?])
    }

    /// The claims that have it.
    pub fn claims(&self) -> impl Iterator<Item = &ClaimRef> {
        self.backings.iter().flat_map(|backing| &backing.claims)
    }

    /// An attach or detach is failing on some node.
    pub fn is_failing(&self) -> bool {
        self.nodes.iter().any(|on| on.error.is_some())
    }
}

impl Backing {
    /// It is Bound to a claim that is not here, as in a dump of another namespace.
    pub(crate) fn has_unseen_claim(&self) -> bool {
        self.claims.is_empty() && self.details.as_ref().is_some_and(|it| it.phase == Phase::Bound)
    }
}

impl OnNode {
    /// Its entry for `pod`.
    pub fn user(&self, pod: &str) -> Option<&User> {
        Some(&self.pods[self.pods.binary_search_by(|user| user.pod.as_str().cmp(pod)).ok()?])
    }
}

/// What the records say of a volume on one node, before it is weighed.
#[derive(Default)]
struct Evidence<'a> {
    attachment: Option<(&'a Name, &'a Attachment)>,
    listed_attached: bool,
    in_use: bool,
    declared: Option<&'a Arc<Stamp>>,
    pods: BTreeMap<&'a Key, Want<'a>>,
}

#[derive(Default)]
struct Want<'a> {
    observed: Option<&'a Pod>,
    declared: Option<&'a Arc<Stamp>>,
}

type Nodes<'a> = BTreeMap<&'a Name, Evidence<'a>>;

impl Graph {
    /// The view of the volume `name`, if anything mentions it. `also` are further attachments that
    /// are known to hold it.
    pub fn volume(&self, name: &Name, also: &[&Name]) -> Option<Volume> {
        let held = self.identities.attachments_of(name).chain(also.iter().copied());
        let attachments: Vec<_> =
            held.filter_map(|held| self.records.attachments.get_key_value(held)).collect();
        let backings = self.backings(name, &attachments);
        let declaration = self.declaration(name);

        let mut nodes = Nodes::new();
        for &(held, attachment) in &attachments {
            nodes.entry(&attachment.node).or_default().attachment.get_or_insert((held, attachment));
        }
        let users = self.users(name, &backings);
        let wanted = users.iter().any(|(_, pod)| !pod.finished);
        for (key, pod) in users {
            if let Some(node) = pod.active_on() {
                nodes.entry(node).or_default().pods.entry(key).or_default().observed = Some(pod);
            }
        }
        self.add_listings(name, &mut nodes);
        add_declared(declaration, &mut nodes);
        if nodes.is_empty() && backings.is_empty() && declaration.is_none() {
            return None;
        }

        let driver = source::driver(name).map(Name::new).unwrap_or_default();
        let attacher = self.attacher(name);
        let skips_attach =
            self.records.csi_drivers.get(&driver).is_some_and(|driver| !driver.attach_required);
        let effective = if skips_attach { Attacher::Nobody } else { attacher };
        let unused = !wanted
            && nodes.values().all(|on| on.declared.is_none() && !on.in_use)
            && !backings.iter().any(Backing::has_unseen_claim);
        Some(Volume {
            name: name.clone(),
            unused,
            idle_since: self.idle_since(&backings).filter(|_| unused),
            driver,
            takes_slot: attacher == Attacher::Csi,
            declared: declaration.map(|declaration| declaration.stamp.clone()),
            nodes: nodes
                .into_iter()
                .map(|(node, evidence)| evidence.weigh(node, effective))
                .collect(),
            backings,
        })
    }

    fn backings(&self, volume: &Name, attachments: &[(&Name, &Attachment)]) -> Box<[Backing]> {
        let named = attachments.iter().filter_map(|(_, attachment)| attachment.persistent_volume());
        let missing = named.filter(|name| !self.records.persistent_volumes.contains_key(*name));
        let mut names: Vec<_> =
            self.persistent_volumes_by_volume.of(volume).chain(missing).collect();
        names.sort();
        names.dedup();
        names.into_iter().map(|name| self.backing(name)).collect()
    }

    fn backing(&self, name: &Name) -> Backing {
        let record = self.records.persistent_volumes.get(name);
        let claims = self.claims_by_persistent_volume.of(name).filter_map(|key| {
            let claim = self.records.claims.get(key)?;
            let accepted = record.is_none_or(|record| record.accepts(key, claim));
            accepted.then(|| ClaimRef { key: key.clone(), uid: claim.uid.clone() })
        });
        let claims: Box<[_]> = claims.collect();
        Backing {
            name: name.clone(),
            missing: record.is_none(),
            details: record.map(|record| BackingDetails {
                bytes: record.shape.bytes,
                phase: record.phase,
                reclaim_policy: record.reclaim_policy.clone(),
                affinity: record.affinity.clone(),
                labels: record.labels.clone(),
                claim_ref: record.claim.clone().filter(|_| claims.is_empty()).map(Box::new),
            }),
            claims,
            class: record.map(|record| record.class.clone()).unwrap_or_default(),
            local: record.and_then(|record| record.local.clone()),
        }
    }

    /// A finished pod's end is no such time: a later pod may have come and gone without a trace.
    fn idle_since(&self, backings: &[Backing]) -> Option<Timestamp> {
        let since = |backing: &Backing| match &*backing.claims {
            [] => self.records.persistent_volumes.get(&backing.name)?.phase_changed,
            [claim, ..] => self.records.claims.get(&claim.key)?.unused_since,
        };
        backings.iter().map(since).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// The pods that have the volume inline or through a claim, scheduled or not.
    fn users<'a>(&'a self, volume: &Name, backings: &[Backing]) -> Vec<(&'a Key, &'a Pod)> {
        let record = |key: &Key| self.records.pods.get_key_value(key);
        let mut users: Vec<_> = self.pods_by_inline_volume.of(volume).filter_map(record).collect();
        for ClaimRef { key: claim, .. } in backings.iter().flat_map(|backing| &backing.claims) {
            let owner = self.records.claims.get(claim).and_then(|claim| claim.owner.as_ref());
            users.extend(self.pods_by_claim.of(claim).filter_map(record).filter(|(_, pod)| {
                owner == Some(&pod.uid) || pod.volumes.contains(&PodVolume::Claim(claim.clone()))
            }));
        }
        users
    }

    fn add_listings<'a>(&'a self, volume: &Name, nodes: &mut Nodes<'a>) {
        for (name, node) in self
            .nodes_by_listed_volume
            .of(volume)
            .filter_map(|name| self.records.nodes.get_key_value(name))
        {
            let listed_attached = node.attached.contains(volume);
            // A dead kubelet goes on listing a volume as in use after it is detached.
            if node.unready && !listed_attached && !nodes.contains_key(name) {
                continue;
            }
            let evidence = nodes.entry(name).or_default();
            evidence.listed_attached = listed_attached;
            evidence.in_use = node.in_use.contains(volume);
        }
    }

    fn attacher(&self, volume: &Name) -> Attacher {
        let persistent = self.persistent_volumes_by_volume.of(volume);
        let persistent =
            persistent.filter_map(|name| Some(&self.records.persistent_volumes.get(name)?.source));
        let pods =
            self.pods_by_inline_volume.of(volume).filter_map(|key| self.records.pods.get(key));
        let inline = pods.flat_map(|pod| &pod.volumes).filter_map(|entry| match entry {
            PodVolume::Inline(source) if source.volume == *volume => Some(source),
            _ => None,
        });
        match persistent.chain(inline).next() {
            Some(source) => source.attacher,
            None if source::csi_driver(volume).is_some() => Attacher::Csi,
            None => Attacher::InTree,
        }
    }
}

fn add_declared<'a>(declaration: Option<&'a Declaration>, nodes: &mut Nodes<'a>) {
    for (node, declared) in declaration.iter().flat_map(|declaration| &declaration.nodes) {
        let evidence = nodes.entry(node).or_default();
        evidence.declared = Some(&declared.stamp);
        for (pod, stamp) in &declared.pods {
            evidence.pods.entry(pod).or_default().declared = Some(stamp);
        }
    }
}

impl Evidence<'_> {
    fn weigh(self, node: &Name, attacher: Attacher) -> OnNode {
        let attachment = self.attachment.map(|(_, attachment)| attachment);
        let pods = || self.pods.values().filter_map(|want| want.observed);
        let wanted = pods().next().is_some();
        let observed = attachment.is_some() || wanted || self.listed_attached || self.in_use;
        let state = match (attachment, attacher) {
            (Some(Attachment { error: Some(_), .. }), _) => AttachState::Failing,
            (Some(Attachment { detaching: true, .. }), _) => AttachState::Detaching,
            (Some(Attachment { attached: true, .. }), _) => AttachState::Attached,
            (Some(_), _) => AttachState::Attaching,
            (None, _) if !observed => AttachState::Unknown,
            (None, Attacher::Csi) if self.listed_attached => AttachState::Unknown,
            (None, _) if self.listed_attached => AttachState::Attached,
            (None, Attacher::Nobody) => AttachState::NoAttachNeeded,
            (None, _) if wanted => AttachState::Pending,
            (None, _) => AttachState::Unknown,
        };
        let since = match (attachment, state) {
            (Some(attachment), _) => attachment.since,
            (None, AttachState::Unknown) => None,
            (None, _) => pods().filter_map(|pod| pod.since).min(),
        };
        OnNode {
            node: node.clone(),
            state,
            since,
            in_use: self.in_use,
            attachment: self.attachment.map(|(name, _)| name.clone()),
            error: attachment.and_then(|attachment| attachment.error.clone()),
            pods: self.pods.iter().map(|(pod, want)| want.user(pod)).collect(),
            observed,
            declared: self.declared.cloned(),
        }
    }
}

impl Want<'_> {
    fn user(&self, pod: &Key) -> User {
        User {
            pod: pod.clone(),
            uid: self.observed.map(|pod| pod.uid.clone()),
            terminating: self.observed.is_some_and(|pod| pod.deletion.is_some()),
            declared: self.declared.cloned(),
        }
    }
}

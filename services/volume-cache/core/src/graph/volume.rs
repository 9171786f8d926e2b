//! The view of one volume: every record that mentions it, joined, in both layers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use moorage_model::selector::{Labels, Selector};
use moorage_model::{Key, Name};

use super::lookup::records;
use super::node_list::{Marks, NodeList};
use super::on_node::{Evidence, OnNode};
use super::store::Graph;
use crate::links::Links;
use crate::objects::declaration::{Declaration, Stamp};
use crate::objects::source::{self, Attacher};
use crate::objects::{Attachment, ClaimRef, Local, Node, Phase, Pod, PodVolume};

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
    pub nodes: NodeList,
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

impl Volume {
    /// Kubernetes shows it.
    pub fn is_observed(&self) -> bool {
        !self.backings.is_empty() || self.nodes.has(Marks::OBSERVED)
    }

    /// Its entry for `node`.
    pub fn on(&self, node: &str) -> Option<&OnNode> {
        self.nodes.on(node)
    }

    /// The claims that have it.
    pub fn claims(&self) -> impl Iterator<Item = &ClaimRef> {
        self.backings.iter().flat_map(|backing| &backing.claims)
    }

    /// An attach or detach is failing on some node.
    pub fn is_failing(&self) -> bool {
        self.nodes.has(Marks::FAILING)
    }

    /// The nodes of a volume that may not exist.
    pub(crate) fn nodes_of(volume: Option<&Self>) -> &NodeList {
        static NONE: LazyLock<NodeList> = LazyLock::new(NodeList::default);
        volume.map_or(&NONE, |volume| &volume.nodes)
    }

    /// Whether the two are the same but for their nodes, and for whether they are used.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let Self {
            name,
            driver,
            takes_slot,
            declared,
            backings,
            nodes: _,
            unused: _,
            idle_since: _,
        } = self;
        (name, driver, takes_slot, declared, backings)
            == (&other.name, &other.driver, &other.takes_slot, &other.declared, &other.backings)
    }
}

impl Backing {
    /// It is Bound to a claim that is not here, as in a dump of another namespace.
    pub(crate) fn has_unseen_claim(&self) -> bool {
        self.claims.is_empty() && self.details.as_ref().is_some_and(|it| it.phase == Phase::Bound)
    }
}

type Nodes<'a> = BTreeMap<&'a Name, Evidence<'a>>;

/// The records that may put a volume on some nodes.
struct Mentions<'a> {
    attachments: Vec<(&'a Name, &'a Attachment)>,
    pods: Vec<(&'a Key, &'a Pod)>,
    nodes: Vec<(&'a Name, &'a Node)>,
}

impl Graph {
    /// The view of the volume `name`, if anything mentions it. `also` are further attachments that
    /// are known to hold it.
    pub fn volume(&self, name: &Name, also: &[&Name]) -> Option<Volume> {
        let held = self.identities.attachments_of(name).chain(also.iter().copied());
        let attachments: Vec<_> = records(&self.records.attachments, held).collect();
        let backings = self.backings(name, &attachments);
        let mentions = Mentions {
            attachments,
            pods: self.candidates(name, &backings, &self.pods_by_claim).collect(),
            nodes: records(&self.records.nodes, self.nodes_by_listed_volume.of(name)).collect(),
        };
        self.view(name, backings, mentions, |weighed| weighed.collect())
    }

    /// The view that follows `old`, when only what it has on `nodes` is outdated. For a shared
    /// volume, this reads just the records of those nodes.
    pub(crate) fn revised(&self, old: &Volume, nodes: &BTreeSet<Name>) -> Option<Volume> {
        let name = &old.name;
        let holds = |held: &&Name| self.identities.volume_of.get(*held) == Some(name);
        let is_shared = old.nodes.len() > 1
            || old.claims().any(|claim| self.pods_by_claim.count(&claim.key) > 1);
        // Only the attachments of all nodes show which PersistentVolumes are missing.
        if !is_shared || old.backings.iter().any(|backing| backing.missing) {
            return self.volume(name, &[]);
        }
        let held = nodes.iter().flat_map(|node| self.attachments_by_node.of(node));
        let attachments: Vec<_> = records(&self.records.attachments, held.filter(holds)).collect();
        let backings = self.backings(name, &attachments);
        if backings != old.backings {
            return self.volume(name, &[]);
        }
        let mentions = Mentions {
            attachments,
            pods: nodes.iter().flat_map(|node| self.pods_on(node)).collect(),
            nodes: records(&self.records.nodes, nodes.iter()).collect(),
        };
        self.view(name, backings, mentions, |weighed| {
            old.nodes.with(nodes, weighed.filter(|on| nodes.contains(&on.node)))
        })
    }

    /// `list` makes the volume's nodes of those that `mentions` and its declaration show.
    fn view(
        &self,
        name: &Name,
        backings: Box<[Backing]>,
        mentions: Mentions,
        list: impl FnOnce(&mut dyn Iterator<Item = OnNode>) -> NodeList,
    ) -> Option<Volume> {
        let (mut nodes, declaration) = (Nodes::new(), self.declaration(name));
        for (held, attachment) in mentions.attachments {
            nodes.entry(&attachment.node).or_default().attachment.get_or_insert((held, attachment));
        }
        for (key, pod) in mentions.pods {
            if let Some(node) = pod.active_on().filter(|_| self.uses(pod, name, &backings)) {
                nodes.entry(node).or_default().pods.entry(key).or_default().observed = Some(pod);
            }
        }
        add_listings(name, mentions.nodes, &mut nodes);
        add_declared(declaration, &mut nodes);

        let driver = source::driver(name).map(Name::new).unwrap_or_default();
        let attacher = self.attacher(name);
        let skips_attach =
            self.records.csi_drivers.get(&driver).is_some_and(|driver| !driver.attach_required);
        let effective = if skips_attach { Attacher::Nobody } else { attacher };
        let nodes = list(&mut nodes.into_iter().map(|(node, it)| it.weigh(node, effective)));
        if nodes.is_empty() && backings.is_empty() && declaration.is_none() {
            return None;
        }

        let unused = !nodes.has(Marks::WANTED | Marks::DECLARED | Marks::IN_USE)
            && !backings.iter().any(Backing::has_unseen_claim)
            && !self
                .candidates(name, &backings, &self.unscheduled_pods_by_claim)
                .any(|(_, pod)| !pod.finished && self.uses(pod, name, &backings));
        Some(Volume {
            name: name.clone(),
            unused,
            idle_since: unused.then(|| self.idle_since(&backings)).flatten(),
            driver,
            takes_slot: attacher == Attacher::Csi,
            declared: declaration.map(|declaration| declaration.stamp.clone()),
            nodes,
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

    /// The pods that have the volume inline, and those that `by_claim` has for its claims.
    fn candidates<'a>(
        &'a self,
        volume: &Name,
        backings: &[Backing],
        by_claim: &'a Links,
    ) -> impl Iterator<Item = (&'a Key, &'a Pod)> {
        let claims = backings.iter().flat_map(|backing| &backing.claims);
        let named = claims.flat_map(|claim| by_claim.of(&claim.key));
        records(&self.records.pods, self.pods_by_inline_volume.of(volume).chain(named))
    }

    /// Whether `pod` has the volume inline or through a claim.
    fn uses(&self, pod: &Pod, volume: &Name, backings: &[Backing]) -> bool {
        let has_it =
            |claim: &Key| backings.iter().flat_map(|it| &it.claims).any(|it| it.key == *claim);
        pod.volumes.iter().any(|entry| match entry {
            PodVolume::Inline(source) => source.volume == *volume,
            PodVolume::Claim(claim) => has_it(claim),
            PodVolume::Ephemeral(claim) => {
                has_it(claim)
                    && self.claim(claim).is_some_and(|it| it.owner.as_ref() == Some(&pod.uid))
            }
        })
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

fn add_listings<'a>(volume: &Name, listers: Vec<(&'a Name, &Node)>, nodes: &mut Nodes<'a>) {
    for (name, node) in listers {
        let (attached, in_use) = (node.attached.contains(volume), node.in_use.contains(volume));
        // A dead kubelet goes on listing a volume as in use after it is detached.
        if attached || in_use && (!node.unready || nodes.contains_key(name)) {
            let evidence = nodes.entry(name).or_default();
            (evidence.listed_attached, evidence.in_use) = (attached, in_use);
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

//! One volume on one node: what the records say of it, and what follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use moorage_model::{Key, Name};

use crate::objects::declaration::Stamp;
use crate::objects::source::Attacher;
use crate::objects::{AttachError, Attachment, Pod};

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

impl OnNode {
    /// The volume is attached here, or may be.
    pub(crate) fn holds(&self) -> bool {
        self.observed && !matches!(self.state, AttachState::Pending | AttachState::NoAttachNeeded)
    }

    /// An observed pod wants the volume here.
    pub(crate) fn is_wanted(&self) -> bool {
        self.pods.iter().any(|user| user.uid.is_some())
    }

    /// Its entry for `pod`.
    pub fn user(&self, pod: &str) -> Option<&User> {
        Some(&self.pods[self.pods.binary_search_by(|user| user.pod.as_str().cmp(pod)).ok()?])
    }
}

/// What the records say of a volume on one node, before it is weighed.
#[derive(Default)]
pub(super) struct Evidence<'a> {
    pub attachment: Option<(&'a Name, &'a Attachment)>,
    pub listed_attached: bool,
    pub in_use: bool,
    pub declared: Option<&'a Arc<Stamp>>,
    pub pods: BTreeMap<&'a Key, Want<'a>>,
}

#[derive(Default)]
pub(super) struct Want<'a> {
    pub observed: Option<&'a Pod>,
    pub declared: Option<&'a Arc<Stamp>>,
}

impl Evidence<'_> {
    pub fn weigh(self, node: &Name, attacher: Attacher) -> OnNode {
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

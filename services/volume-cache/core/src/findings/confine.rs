//! Cuts a reply down to what someone who may read only one namespace may see.
//!
//! Every message is taken apart field by field, with no `..`, so a new field does not compile until
//! it is decided here. Lists and counts must have been made for the namespace already.
//!
//! - A finding that also involves another namespace keeps its reason and advice. Its message is
//!   written anew, as it may quote anything of theirs.
//! - Any other text loses whatever looks like `NAMESPACE/NAME` of another namespace. That goes by
//!   form alone: to look the name up would let someone test guesses through their own Events.
//! - A parent is made again from the namespace's own findings.

use moorage_model::Name;
use moorage_model::name::{key, split_key};
use moorage_model::selector::is_dns_label;
use moorage_proto::volumecache::v1::{
    AttachError, Chain, ExplainResponse, Finding, FindingGroup, FindingHistory, FindingReason,
    ListFindingsResponse, Replica, SearchResponse, Severity, Subject, SubjectKind,
    WatchFindingsResponse, Workload,
};

use super::finding::{Found, MOST_TEXT_BYTES};
use super::gaps::{Extent, Gaps};
use super::index::FindingIndex;
use super::parents;
use super::reader::{ClusterReader, Reads};
use super::rules::drivers;
use super::spelling::kind_of;
use super::state::ClusterState;
use super::tally::Tally;
use super::wording::{kubectl, listed};

const HIDDEN: &str = "(hidden)";
/// What has the form of a key in Kubernetes' and the kernel's messages, and is none.
const NO_KEYS: [&str; 4] = ["input/output", "i/o", "read/write", "count/persistentvolumeclaims"];

/// The view of one namespace.
#[derive(Clone, Copy)]
pub struct Confinement<'a> {
    /// The namespace.
    pub namespace: &'a str,
    /// The cluster.
    pub state: ClusterState<'a>,
    /// Without it, parents have no totals.
    pub index: Option<&'a FindingIndex>,
}

/// A reply that can be confined.
pub trait Confine {
    /// Takes out everything of other namespaces.
    fn confine(&mut self, to: Confinement);
}

impl Confine for ExplainResponse {
    fn confine(&mut self, to: Confinement) {
        #[rustfmt::skip]
        let Self {
            findings, parents, history, facts, verdict_reasons, chains, chain_count, replicas,
            gaps: _, time: _, stale: _, verdict: _, finding_count: _, replica_count: _,
        } = self;
        findings.iter_mut().for_each(|it| to.finding(it));
        to.parents(parents, findings);
        history.iter_mut().for_each(|it| to.history(it));
        facts.iter_mut().chain(verdict_reasons).for_each(|it| to.text(it));
        let before = chains.len();
        chains.retain_mut(|it| to.chain(it));
        // Of those that were left out, it is not known whose they are.
        if chains.len() < before || *chain_count as usize > before {
            *chain_count = chains.len() as i32;
        }
        replicas.retain_mut(|it| to.replica(it));
    }
}

impl Confine for ListFindingsResponse {
    fn confine(&mut self, to: Confinement) {
        // A page token is a rank or a time, and a rank names no object of another namespace.
        #[rustfmt::skip]
        let Self {
            findings, parents, groups, history,
            next_page_token: _, gaps: _, time: _, stale: _, namespace_unseen: _,
            finding_count: _, critical_count: _, ignored_count: _, other_severity_count: _,
        } = self;
        findings.iter_mut().for_each(|it| to.finding(it));
        to.parents(parents, findings);
        groups.iter_mut().for_each(|it| to.group(it));
        history.iter_mut().for_each(|it| to.history(it));
    }
}

impl Confine for WatchFindingsResponse {
    fn confine(&mut self, to: Confinement) {
        let Self { finding, parent, r#type: _, stale: _, gaps: _ } = self;
        finding.iter_mut().for_each(|it| to.finding(it));
        *parent = parent.as_ref().and_then(|it| to.parent(it, finding.as_slice()));
    }
}

impl Confine for SearchResponse {
    fn confine(&mut self, to: Confinement) {
        let Self { matches, match_count: _, stale: _ } = self;
        matches.retain(|it| it.namespace == to.namespace);
    }
}

impl Confinement<'_> {
    fn is_foreign(self, namespace: &str) -> bool {
        !namespace.is_empty() && namespace != self.namespace
    }

    fn history(self, history: &mut FindingHistory) {
        let FindingHistory { cleared, groups, cleared_count: _, start_time: _, interruptions: _ } =
            history;
        cleared.iter_mut().for_each(|it| self.finding(it));
        // The index has the cause as it is now, if at all.
        groups.iter_mut().for_each(|it| Self { index: None, ..self }.group(it));
    }

    fn group(self, group: &mut FindingGroup) {
        let FindingGroup { parent, examples, finding_count: _, critical_count: _ } = group;
        examples.iter_mut().for_each(|it| self.finding(it));
        *parent = parent.as_ref().and_then(|it| self.parent(it, examples));
    }

    fn parents(self, parents: &mut Vec<Finding>, children: &[Finding]) {
        *parents = parents.iter().filter_map(|it| self.parent(it, children)).collect();
    }

    /// `parent` as the namespace sees it. `children` are confined, and may be of other parents too.
    fn parent(self, parent: &Finding, children: &[Finding]) -> Option<Finding> {
        let recounted = self.index.and_then(|index| {
            let own = index.children(&parent.id).filter(|it| it.is_in(self.namespace));
            let mut own: Vec<Found> = own.cloned().collect();
            own.iter_mut().for_each(|it| self.finding(&mut it.finding));
            let extent = Extent::Namespace(Name::new(self.namespace));
            let gaps = Gaps { extent, ..self.state.gaps.clone() };
            let reads = Reads::default();
            let cluster = ClusterReader::new(ClusterState { gaps: &gaps, ..self.state }, &reads);
            parents::build(cluster, own.first()?.cause.clone()?, &Tally::of(&own), own.iter())
        });
        if let Some(recounted) = recounted {
            let mut parent = recounted.at(self.state.now);
            self.text(&mut parent.message);
            return Some(parent);
        }
        // Work under way makes no parent, so to show one would tell of others' findings.
        let mut listed = children.iter().filter(|it| it.severity() > Severity::Info);
        let child = listed.find(|it| it.parent_id == parent.id)?;
        let cause = parent.subject.as_ref()?;
        Some(Finding {
            id: parent.id.clone(),
            reason: parent.reason,
            subject: Some(cause.clone()),
            message: format!("{} {} is the cause.", kind_of(cause), cause.name),
            open_time: parent.open_time,
            clear_time: parent.clear_time,
            severity: child.severity,
            since: child.since,
            ignored: child.ignored,
            outlook: child.outlook,
            outlook_message: child.outlook_message.clone(),
            next_step: child.next_step.clone(),
            command: child.command.clone(),
            kubectl_command: child.kubectl_command.clone(),
            ..Default::default()
        })
    }

    pub(super) fn finding(self, finding: &mut Finding) {
        let kind = finding.reason();
        #[rustfmt::skip]
        let Finding {
            subject, related, related_count, message, outlook_message, next_step, command,
            kubectl_command, ignore_error, workload, owner, totals,
            reason: _, severity: _, since: _, outlook: _, remaining: _, id: _, parent_id: _,
            stage: _, ignored: _, open_time: _, clear_time: _,
        } = finding;
        *totals = None;
        for workload in [workload, owner] {
            workload.take_if(|it| self.is_foreign(&it.namespace));
        }
        let objects = || subject.iter().chain(&*related);
        // A node's findings name whatever is on it, and a declaration whoever made it. A message
        // that was cut may have half a name.
        let is_shared = objects().any(|it| self.is_foreign(&it.namespace))
            || subject.as_ref().is_some_and(|it| it.kind() == SubjectKind::Node)
            || kind == FindingReason::OrphanedDeclaration
            || message.len() > MOST_TEXT_BYTES - 8;
        if is_shared {
            let is_own =
                |it: &&Subject| it.namespace == self.namespace || it.kind() == SubjectKind::Node;
            let mut own: Vec<_> = objects().filter(is_own).cloned().collect();
            *message = summary(kind, &own);
            // To fence a node, or take its taint off, names nothing else.
            if kubectl_command.is_empty() && !command.starts_with("kubectl taint node ") {
                let first = own.iter().find(|it| !it.namespace.is_empty()).or(own.first());
                *command = first.map_or_else(String::new, |it| {
                    kubectl("describe", &kind_of(it).to_lowercase(), &key(&it.namespace, &it.name))
                });
            }
            *subject = (!own.is_empty()).then(|| own.remove(0));
            *related = own;
            ignore_error.clear();
        } else {
            let is_named = |name: &str| {
                objects().any(|it| it.kind() == SubjectKind::PersistentVolume && it.name == name)
            };
            *message = self.without_volumes(message, is_named);
        }
        // Of those that were left out, it is not known whose they are.
        *related_count = related.len() as i32;
        [message, outlook_message, next_step, ignore_error]
            .into_iter()
            .for_each(|it| self.text(it));
    }

    /// Hides the PersistentVolumes that `text` names as examples, unless they are free or the
    /// namespace's own.
    fn without_volumes(self, text: &str, is_named: impl Fn(&str) -> bool) -> String {
        const NOUN: &str = ". PersistentVolume ";
        let mut sentences = text.split(NOUN);
        let mut kept = sentences.next().unwrap_or_default().to_owned();
        for sentence in sentences {
            let name = sentence.split(' ').next().unwrap_or_default();
            let is_open = self.state.cache.graph.persistent_volume(name).is_some_and(|it| {
                it.claim.as_ref().is_none_or(|claim| !self.is_foreign(split_key(&claim.key).0))
            });
            let shown = if is_open || is_named(name) { name } else { HIDDEN };
            kept += &format!("{NOUN}{shown}{}", &sentence[name.len()..]);
        }
        kept
    }

    fn text(self, text: &mut String) {
        let is_word = |c: char| c.is_ascii_alphanumeric() || "-._/^".contains(c);
        let mut kept = String::new();
        for piece in drivers::without_pods(text).split_inclusive(|c| !is_word(c)) {
            let word = piece.trim_end_matches(|c| !is_word(c)).trim_end_matches('.');
            let is_key = word.split_once('/').is_some_and(|(namespace, name)| {
                // The scheduler begins with `0/3 nodes`.
                is_dns_label(namespace)
                    && namespace != "0"
                    && self.is_foreign(namespace)
                    && !name.is_empty()
                    && !name.contains('/')
            });
            kept += if is_key && !NO_KEYS.contains(&word) { HIDDEN } else { word };
            kept += &piece[word.len()..];
        }
        *text = kept;
    }

    /// Whether the chain is the namespace's.
    fn chain(self, chain: &mut Chain) -> bool {
        #[rustfmt::skip]
        let Chain {
            pod, claim, error,
            persistent_volume: _, volume: _, volume_attachment: _, node: _, state: _,
        } = chain;
        error.iter_mut().for_each(|AttachError { message, .. }| self.text(message));
        let mut keys = [pod, claim].into_iter().filter(|it| !it.is_empty()).peekable();
        keys.peek().is_some() && keys.all(|it| split_key(it).0 == self.namespace)
    }

    /// Whether the replica is the namespace's, as its claims and owners then are.
    fn replica(self, replica: &mut Replica) -> bool {
        #[rustfmt::skip]
        let Replica {
            subject, verdict_reason, workload, owner,
            missing: _, status: _, ready: _, node: _, claims: _, verdict: _, reason: _, severity: _,
        } = replica;
        self.text(verdict_reason);
        let is_own = |it: &Workload| it.namespace == self.namespace;
        subject.as_ref().is_some_and(|it| it.namespace == self.namespace)
            && workload.iter().chain(&*owner).all(is_own)
    }
}

/// A message that names only `objects`.
fn summary(reason: FindingReason, objects: &[Subject]) -> String {
    use FindingReason::*;
    let what = match reason {
        MultiAttachMoving | MultiAttachStuck => {
            "A volume can be on one node only (Multi-Attach), and another node has it."
        }
        HeldOnFailedNode => "A node that is not Ready, or is gone, holds a volume.",
        PinnedToLostNodes => "No Ready node can reach a volume.",
        OverLimit => "A node has more volumes than its attach limit.",
        FencedNodeAlive => "A fenced node was alive, so volumes may have two writers.",
        ReadyButOutOfService => {
            "A Ready node has the out-of-service taint, so volumes may get two writers."
        }
        _ => &format!("The finding is {reason:?}."),
    };
    let named = |it: &Subject| format!("{} {}", kind_of(it), key(&it.namespace, &it.name));
    let involves = match objects {
        [] => String::new(),
        objects => format!(" It involves {}.", listed(objects.iter().map(named))),
    };
    format!("{what}{involves} The details need the permission to read every namespace.")
}

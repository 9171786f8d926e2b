//! What a finding is routed and searched by, the same in series and in logs.

use moorage_model::text::{clip, steers};
use moorage_proto::volumecache::v1::{Severity, Subject, SubjectKind};

use super::finding::Found;
use super::reason;

/// The longest name that Kubernetes allows.
const MOST_BYTES: usize = 253;

/// Each is empty where the finding has none.
#[derive(Debug)]
pub struct FindingLabels {
    pub id: String,
    pub reason: String,
    pub severity: &'static str,
    pub namespace: String,
    /// The subject's kind.
    pub kind: &'static str,
    /// The subject's name.
    pub object: String,
    pub claim: String,
    pub workload_kind: String,
    pub workload: String,
    pub node: String,
    /// The parent's id.
    pub parent: String,
}

pub fn severity(severity: Severity) -> &'static str {
    if severity == Severity::Critical { "critical" } else { "warning" }
}

fn kind(kind: SubjectKind) -> &'static str {
    match kind {
        SubjectKind::Pod => "Pod",
        SubjectKind::Claim => "PersistentVolumeClaim",
        SubjectKind::PersistentVolume => "PersistentVolume",
        SubjectKind::Node => "Node",
        SubjectKind::VolumeAttachment => "VolumeAttachment",
        SubjectKind::Volume => "Volume",
        SubjectKind::StatefulSet => "StatefulSet",
        SubjectKind::ReplicaSet => "ReplicaSet",
        SubjectKind::DaemonSet => "DaemonSet",
        SubjectKind::Job => "Job",
        SubjectKind::VolumeSnapshot => "VolumeSnapshot",
        SubjectKind::Zone => "Zone",
        SubjectKind::Driver => "Driver",
        _ => "",
    }
}

/// A volume's handle and an owner's kind can be anything, and one bad value fails a whole scrape.
fn value(text: &str) -> String {
    clip(text, MOST_BYTES).replace(|c| steers(c) || matches!(c, '"' | '\\'), "_")
}

impl Found {
    /// The objects whose owners it is for. A node's trouble is not that of the pods on it.
    pub(super) fn owned(&self) -> impl Iterator<Item = &Subject> {
        let of_node =
            self.finding.subject.as_ref().is_some_and(|it| it.kind() == SubjectKind::Node);
        self.objects().filter(move |object| !of_node && !object.namespace.is_empty())
    }

    /// Its labels. Of several claims or nodes, they have the first.
    pub fn labels(&self) -> FindingLabels {
        let (finding, name) = (&self.finding, |it: Option<&Subject>| it.map(|it| value(&it.name)));
        let namespace = self.owned().next().map_or("", |object| &object.namespace);
        let mut own = self.owned().filter(|object| object.namespace == namespace);
        let workload = finding.workload.as_ref().filter(|it| it.namespace == namespace);
        FindingLabels {
            id: finding.id.clone(),
            reason: reason::label(finding.reason()),
            severity: severity(finding.severity()),
            namespace: value(namespace),
            kind: finding.subject.as_ref().map_or("", |subject| kind(subject.kind())),
            object: name(finding.subject.as_ref()).unwrap_or_default(),
            claim: name(own.find(|it| it.kind() == SubjectKind::Claim)).unwrap_or_default(),
            workload_kind: workload.map(|it| value(&it.kind)).unwrap_or_default(),
            workload: workload.map(|it| value(&it.name)).unwrap_or_default(),
            node: name(self.objects().find(|it| it.kind() == SubjectKind::Node))
                .unwrap_or_default(),
            parent: finding.parent_id.clone(),
        }
    }
}

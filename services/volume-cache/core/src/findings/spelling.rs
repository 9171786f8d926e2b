//! The kinds of subject as kubectl spells them.

use moorage_proto::volumecache::v1::{Subject, SubjectKind};

/// Each kind with its name in Kubernetes, and its other names.
const KINDS: [(SubjectKind, &str, &[&str]); 10] = [
    (SubjectKind::Pod, "Pod", &["po"]),
    (SubjectKind::Claim, "PersistentVolumeClaim", &["pvc", "claim"]),
    (SubjectKind::PersistentVolume, "PersistentVolume", &["pv"]),
    (SubjectKind::Node, "Node", &["no"]),
    (SubjectKind::Namespace, "Namespace", &["ns"]),
    (SubjectKind::StatefulSet, "StatefulSet", &["sts"]),
    (SubjectKind::Deployment, "Deployment", &["deploy"]),
    (SubjectKind::ReplicaSet, "ReplicaSet", &["rs"]),
    (SubjectKind::DaemonSet, "DaemonSet", &["ds"]),
    (SubjectKind::Job, "Job", &[]),
];

/// Other names of what controls pods. A VirtualMachine's pod names only its instance, which has
/// the same name.
const OTHERS: [(&str, &[&str]); 3] = [
    ("CronJob", &["cj"]),
    ("VirtualMachine", &["vm"]),
    ("VirtualMachineInstance", &["vmi", "vm", "virtualmachine"]),
];

/// Whether `word` is `name` or its plural, in any case, and with or without an API group.
fn spells(word: &str, name: &str) -> bool {
    let word = word.split('.').next().unwrap_or_default();
    let rest = word.split_at_checked(name.len()).filter(|(it, _)| it.eq_ignore_ascii_case(name));
    rest.is_some_and(|(_, rest)| ["", "s", "es"].iter().any(|it| rest.eq_ignore_ascii_case(it)))
}

/// Whether `word` stands for the kind that Kubernetes calls `kind`.
pub fn names_kind(word: &str, kind: &str) -> bool {
    let known = KINDS.iter().map(|(_, name, others)| (*name, *others)).chain(OTHERS);
    let mut others = known.filter(|(name, _)| *name == kind).flat_map(|(_, others)| others);
    spells(word, kind) || others.any(|other| spells(word, other))
}

/// The kind that `word` stands for, with its name in Kubernetes, if it is one of Kubernetes' own.
pub fn kind_named(word: &str) -> Option<(SubjectKind, &'static str)> {
    KINDS.iter().find(|(_, name, _)| names_kind(word, name)).map(|(kind, name, _)| (*kind, *name))
}

/// The kind of `subject` as Kubernetes spells it.
pub fn kind_of(subject: &Subject) -> String {
    let known = KINDS.iter().find(|(kind, ..)| *kind == subject.kind());
    let name = known.map(|(_, name, _)| (*name).to_owned()).or(subject.workload_kind.clone());
    name.unwrap_or_else(|| format!("{:?}", subject.kind()))
}

/// The object of the kind that Kubernetes calls `kind`.
pub fn subject_of(kind: &str, namespace: &str, name: &str) -> Subject {
    let known = KINDS.iter().find(|(_, own, _)| *own == kind).map(|(kind, ..)| *kind);
    Subject {
        kind: known.unwrap_or(SubjectKind::OtherWorkload).into(),
        namespace: namespace.into(),
        name: name.into(),
        workload_kind: known.is_none().then(|| kind.into()),
    }
}

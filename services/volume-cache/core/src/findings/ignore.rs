//! Which findings `moorage.io/ignore` accepts.
//!
//! The annotation counts on a finding's subject. It also counts on the finding's pods, claims,
//! PersistentVolumes or attachments, if all of that kind have it: so it can be put in a workload's
//! pod template or claim template. Objects of one namespace never speak for another's, nor for a
//! node. No annotation names a parent, which stands until each of its findings is ignored.

use moorage_model::name::key;
use moorage_model::text::quoted;
use moorage_proto::volumecache::v1::{Subject, SubjectKind};

use super::finding::Found;
use super::reader::ClusterReader;
use super::reason;
use crate::objects::{IGNORE, Ignore, Kind};

/// The kinds of related objects whose annotations count for a finding about `subject`.
fn delegates(subject: SubjectKind) -> &'static [SubjectKind] {
    use SubjectKind::*;
    match subject {
        Pod | Claim | Volume => &[Pod, Claim, PersistentVolume, VolumeAttachment],
        PersistentVolume => &[VolumeAttachment],
        _ => &[],
    }
}

fn annotation<'a>(cluster: ClusterReader<'a>, object: &Subject) -> Option<&'a Ignore> {
    let key = key(&object.namespace, &object.name);
    let workload = |kind| Some(&cluster.graph(&key).workload(kind, &key)?.ignore);
    match object.kind() {
        SubjectKind::Pod => Some(&cluster.pod(&key)?.ignore),
        SubjectKind::Claim => Some(&cluster.claim(&key)?.ignore),
        SubjectKind::PersistentVolume => Some(&cluster.persistent_volume(&key)?.ignore),
        SubjectKind::Node => Some(&cluster.node(&key)?.ignore),
        SubjectKind::VolumeAttachment => {
            Some(&cluster.graph(&key).records.attachments.get(&key)?.ignore)
        }
        SubjectKind::StatefulSet => workload(Kind::StatefulSet),
        SubjectKind::ReplicaSet => workload(Kind::ReplicaSet),
        SubjectKind::DaemonSet => workload(Kind::DaemonSet),
        SubjectKind::Job => workload(Kind::Job),
        _ => None,
    }
}

/// Marks `found` as ignored, or says why an annotation that seems meant for it has no effect.
pub fn apply(cluster: ClusterReader, found: &mut Found) {
    let Some(subject) = &found.finding.subject else { return };
    let words = |object: &Subject| annotation(cluster, object).into_iter().flat_map(Ignore::words);
    let accepts = |object: &Subject| {
        words(object).any(|word| reason::parse(word) == Some(found.finding.reason()))
    };
    let speak_for_all = |objects: &[&Subject]| {
        let covered = |namespace: &str| {
            objects.iter().any(|it| it.namespace.is_empty() || it.namespace == namespace)
        };
        !objects.is_empty()
            && objects.iter().all(|object| accepts(object))
            && found.objects().all(|it| it.namespace.is_empty() || covered(&it.namespace))
    };
    let of_kind = |kind: &SubjectKind| found.objects().filter(|it| it.kind() == *kind).collect();
    let sets: Vec<Vec<&Subject>> =
        [vec![subject]].into_iter().chain(delegates(subject.kind()).iter().map(of_kind)).collect();
    if sets.iter().any(|objects| speak_for_all(objects)) {
        found.finding.ignored = true;
        return;
    }

    // Those who may see the finding may not see other namespaces.
    let firsts = sets.iter().filter_map(|objects| objects.first());
    let error = firsts
        .filter(|it| it.namespace.is_empty() || it.namespace == subject.namespace)
        .find_map(|object| {
            let fault = words(object).find_map(|word| match reason::parse(word) {
                None => Some(format!(
                    "{} is not a reason, and this finding's is {:?}",
                    quoted(word),
                    found.finding.reason()
                )),
                Some(parent) if reason::is_parent(parent) => Some(format!(
                    "{parent:?} is the cause of others' findings too, and cannot be ignored"
                )),
                Some(_) => None,
            });
            let outvoted = "the finding also involves others, which do not ignore it";
            let fault = accepts(object).then(|| outvoted.into()).or(fault)?;
            let name = key(&object.namespace, &object.name);
            Some(format!("{IGNORE} on {:?} {name} has no effect here: {fault}.", object.kind()))
        });
    found.finding.ignore_error = error.unwrap_or_default();
}

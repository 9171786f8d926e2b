//! The beginnings of findings about a pod or a claim.

use moorage_model::Key;
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};

use crate::findings::finding::{FindingBuilder, critical_if, subject};
use crate::findings::reader::ClusterReader;
use crate::findings::wording::listed;
use crate::objects::{Claim, Pod, PodVolume, source};

pub fn keys<'a>(pods: &[(&'a Key, &Pod)]) -> Vec<&'a str> {
    pods.iter().map(|(key, _)| key.as_str()).collect()
}

/// A finding about a pod, which involves its node.
pub fn about_pod(
    key: &str,
    pod: &Pod,
    reason: FindingReason,
    severity: Severity,
    message: String,
) -> FindingBuilder {
    FindingBuilder::new(reason, severity, subject(SubjectKind::Pod, key), message)
        .involving(SubjectKind::Node, pod.node.as_deref())
}

/// A finding about a claim, which involves its pods. `rest` follows its name.
pub fn about_claim(
    cluster: ClusterReader,
    key: &str,
    reason: FindingReason,
    severity: Severity,
    rest: &str,
) -> FindingBuilder {
    FindingBuilder::new(
        reason,
        severity,
        subject(SubjectKind::Claim, key),
        format!("Claim {key} {rest}"),
    )
    .involving(SubjectKind::Pod, cluster.pods_naming(key).map(|(key, _)| key.as_str()))
}

/// Critical if a pod that names the claim cannot start.
pub fn claim_severity(cluster: ClusterReader, key: &str) -> Severity {
    critical_if(cluster.pods_naming(key).any(|(_, pod)| pod.is_starting()))
}

/// The CSI driver of a claim's volume.
pub fn driver_of<'a>(cluster: ClusterReader<'a>, claim: &Claim) -> Option<&'a str> {
    source::csi_driver(&cluster.persistent_volume(claim.persistent_volume.as_ref()?)?.source.volume)
}

/// The CSI driver of a pod's volume.
pub fn driver_behind<'a>(cluster: ClusterReader<'a>, volume: &'a PodVolume) -> Option<&'a str> {
    match volume {
        PodVolume::Inline(source) => source::csi_driver(&source.volume),
        PodVolume::Claim(key) | PodVolume::Ephemeral(key) => {
            driver_of(cluster, cluster.claim(key)?)
        }
    }
}

/// A pod's storage, such as `claim shop/data`.
pub fn storage_of(pod: &Pod) -> String {
    listed(pod.volumes.iter().map(|volume| match volume {
        PodVolume::Inline(source) => format!("volume {}", source.volume),
        PodVolume::Claim(key) | PodVolume::Ephemeral(key) => format!("claim {key}"),
    }))
}

/// Whether a pod is being deleted, and its kubelet has not said that it is done with it. The kubelet
/// says so by taking the grace period away, which only a finalizer then outlasts.
pub fn awaits_kubelet(pod: &Pod) -> bool {
    pod.deletion.as_ref().is_some_and(|it| it.asked < it.due || it.finalizers.is_empty())
}

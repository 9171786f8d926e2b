//! The pods of storage drivers.
//!
//! Kubernetes does not record which pods are a driver's, so this goes by names, and what rests on
//! it says "looks like".

use moorage_model::wire;

use super::record::Message;

/// Words that most drivers' names have.
const COMMON: [&str; 12] = [
    "csi",
    "com",
    "io",
    "org",
    "net",
    "k8s",
    "sigs",
    "driver",
    "storage",
    "kubernetes",
    "dev",
    "cloud",
];

/// A pod that seems to be part of a storage driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DriverPod {
    /// It serves the whole cluster, and not only its own node.
    pub controller: bool,
    /// Its namespace, name, containers and images.
    names: Message,
}

impl DriverPod {
    pub(super) fn of(metadata: &wire::ObjectMeta, containers: &[wire::Container]) -> Option<Self> {
        let images = containers.iter().flat_map(|it| [&*it.name, &*it.image]);
        let names: Vec<_> =
            [&*metadata.namespace, &*metadata.name].into_iter().chain(images).collect();
        let names = names.join(" ").to_lowercase();
        let is_driver = words(&names)
            .any(|it| it.starts_with("csi") || it.ends_with("csi") || it == "provisioner");
        let on_each_node = metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
        is_driver.then(|| Self {
            controller: !on_each_node || names.contains("provisioner"),
            names: names.into(),
        })
    }

    /// Whether it has the words that set `driver` apart, such as `ebs` for `ebs.csi.aws.com`.
    pub fn looks_like(&self, driver: &str) -> bool {
        let driver = driver.rsplit('/').next().unwrap_or(driver).to_lowercase();
        let own = |text| words(text).filter(|word| !COMMON.contains(word));
        let mut wanted: Vec<_> =
            driver.split_once(".csi.").into_iter().flat_map(|it| own(it.0)).collect();
        if wanted.is_empty() {
            wanted.extend(own(&driver).take(1));
        }
        let has = |wanted: &&str| {
            words(&self.names)
                .any(|it| it.starts_with(wanted) || wanted.len() > 3 && it.ends_with(wanted))
        };
        !wanted.is_empty() && wanted.iter().all(has)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pod_looks_like_its_own_driver_and_no_other() {
        let pairs = [
            ("ebs.csi.aws.com", "kube-system ebs-csi-controller-7d aws-ebs-csi-driver"),
            ("efs.csi.aws.com", "kube-system efs-csi-controller-7d aws-efs-csi-driver"),
            ("disk.csi.azure.com", "kube-system csi-azuredisk-controller-0"),
            ("driver.longhorn.io", "longhorn-system csi-provisioner-5f"),
            ("rook-ceph.rbd.csi.ceph.com", "rook-ceph csi-rbdplugin-provisioner-1"),
            ("rook-ceph.cephfs.csi.ceph.com", "rook-ceph csi-cephfsplugin-provisioner-1"),
            ("zfs.csi.openebs.io", "openebs openebs-zfs-controller-0 csi-provisioner"),
            ("k8s-sigs.io/nfs-subdir-external-provisioner", "nfs nfs-client-provisioner-1"),
        ];
        for (own, names) in pairs {
            let pod = DriverPod { controller: true, names: names.into() };
            for (driver, _) in pairs {
                assert_eq!(pod.looks_like(driver), driver == own, "{driver} and {names}");
            }
        }
    }
}

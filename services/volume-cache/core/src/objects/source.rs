//! What a volume is called, and whether it is attached before it is mounted.
//!
//! A volume that Kubernetes attaches has the name that it has in `Node.status.volumesAttached`, so
//! that all the objects that mention it agree. Any other is `PLUGIN/PV`, or `PLUGIN/POD_UID-VOLUME`
//! if it is inline.

use moorage_model::{Name, wire};
use sha2::{Digest, Sha256};

use super::migration::{self, Migration, Translated};

const CSI_PREFIX: &str = "kubernetes.io/csi/";
const STAND_IN_PREFIX: &str = "moorage.io/unidentified/";

/// Who attaches a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Attacher {
    /// A CSI driver, unless its CSIDriver says otherwise. The volume takes one of its slots.
    Csi,
    /// Kubernetes itself, without a VolumeAttachment.
    InTree,
    /// Nobody: it is just mounted.
    Nobody,
}

/// The volume that a PersistentVolume or an inline source stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The volume's name.
    pub volume: Name,
    /// Who attaches it.
    pub attacher: Attacher,
    /// Set if it is written for an in-tree plugin and handed to a CSI driver.
    pub migration: Option<Migration>,
}

impl Source {
    fn migrated((migration, handle): Translated) -> Self {
        Self { migration: Some(migration), ..Self::csi(migration.plugin.driver(), &handle) }
    }

    fn csi(driver: &str, handle: &str) -> Self {
        Self { volume: csi_volume(driver, handle), attacher: Attacher::Csi, migration: None }
    }

    fn in_tree(plugin: &str, id: &str, attacher: Attacher) -> Self {
        Self {
            volume: Name::new(&format!("kubernetes.io/{plugin}/{id}")),
            attacher,
            migration: None,
        }
    }

    fn iscsi(target: &wire::Iscsi) -> Self {
        let id = format!("{}:{}:{}", target.target_portal, target.iqn, target.lun);
        Self::in_tree("iscsi", &id, Attacher::InTree)
    }

    fn fibre_channel(target: &wire::FibreChannel) -> Self {
        let id = if target.target_ww_ns.is_empty() {
            format!("[{}]", target.wwids.join(" "))
        } else {
            format!("[{}]:{}", target.target_ww_ns.join(" "), target.lun)
        };
        Self::in_tree("fc", &id, Attacher::InTree)
    }

    fn rbd(image: &wire::Rbd) -> Self {
        Self::in_tree("rbd", &format!("{}:{}", rbd_pool(image), image.image), Attacher::InTree)
    }

    fn flex(driver: &wire::Driver, id: &str) -> Self {
        let volume = Name::new(&format!("flexvolume-{}/{id}", driver.driver));
        Self { volume, attacher: Attacher::Nobody, migration: None }
    }

    /// The volume behind a PersistentVolume.
    pub fn of_persistent(metadata: &wire::ObjectMeta, spec: &wire::PersistentVolumeSpec) -> Self {
        let (source, name) = (&spec.inline, &metadata.name);
        let mounted = || {
            let plugins = [
                (source.local.is_some(), "local-volume"),
                (source.nfs.is_some(), "nfs"),
                (source.host_path.is_some(), "host-path"),
                (source.cephfs.is_some(), "cephfs"),
                (source.glusterfs.is_some(), "glusterfs"),
            ];
            Self::in_tree(first_present(plugins).unwrap_or("other"), name, Attacher::Nobody)
        };
        let csi = source.csi.as_ref().map(|csi| Self::csi(&csi.driver, &csi.volume_handle));
        csi.or_else(|| migration::of_persistent(metadata, spec).map(Self::migrated))
            .or_else(|| source.iscsi.as_ref().map(Self::iscsi))
            .or_else(|| source.fc.as_ref().map(Self::fibre_channel))
            .or_else(|| source.rbd.as_ref().map(Self::rbd))
            .or_else(|| source.flex_volume.as_ref().map(|driver| Self::flex(driver, name)))
            .unwrap_or_else(mounted)
    }

    /// The volume that a pod spells out itself. What lives and dies with the pod or its node
    /// (`emptyDir`, `hostPath`, ConfigMaps, Secrets and the like) is not one.
    pub fn of_inline(pod: &wire::ObjectMeta, volume: &wire::Volume) -> Option<Self> {
        let source = &volume.inline;
        let id = || format!("{}-{}", pod.uid, volume.name);
        let ephemeral = |csi: &wire::Driver| {
            let handle = csi_hash(&[&pod.uid, &volume.name]);
            Self { attacher: Attacher::Nobody, ..Self::csi(&csi.driver, &handle) }
        };
        let mounted = || {
            let plugins = [
                (source.nfs.is_some(), "nfs"),
                (source.cephfs.is_some(), "cephfs"),
                (source.glusterfs.is_some(), "glusterfs"),
            ];
            Some(Self::in_tree(first_present(plugins)?, &id(), Attacher::Nobody))
        };
        migration::of_inline(&pod.namespace, volume)
            .map(Self::migrated)
            .or_else(|| source.csi.as_ref().map(ephemeral))
            .or_else(|| source.iscsi.as_ref().map(Self::iscsi))
            .or_else(|| source.fc.as_ref().map(Self::fibre_channel))
            .or_else(|| source.rbd.as_ref().map(Self::rbd))
            .or_else(|| source.flex_volume.as_ref().map(|driver| Self::flex(driver, &id())))
            .or_else(mounted)
    }
}

pub(super) fn rbd_pool(image: &wire::Rbd) -> &str {
    if image.pool.is_empty() { "rbd" } else { &image.pool }
}

fn first_present<const N: usize>(plugins: [(bool, &str); N]) -> Option<&str> {
    plugins.into_iter().find_map(|(present, plugin)| present.then_some(plugin))
}

/// How Kubernetes names a VolumeAttachment, and an inline CSI volume's handle.
fn csi_hash(parts: &[&str]) -> String {
    format!("csi-{}", hex::encode(Sha256::digest(parts.concat())))
}

/// The name of the CSI volume with this driver and handle.
pub fn csi_volume(driver: &str, handle: &str) -> Name {
    Name::new(&[CSI_PREFIX, driver, "^", handle].concat())
}

/// The driver and the handle in a CSI volume's name.
pub fn csi_parts(volume: &str) -> Option<(&str, &str)> {
    volume.strip_prefix(CSI_PREFIX)?.split_once('^')
}

/// The name of the VolumeAttachment that Kubernetes makes for a CSI volume on `node`.
pub fn attachment_name(volume: &str, node: &str) -> Option<String> {
    csi_parts(volume).map(|(driver, handle)| csi_hash(&[handle, driver, node]))
}

/// The name for a volume of which only the driver and a deleted PersistentVolume are known.
pub fn stand_in(driver: &str, persistent_volume: &str) -> Name {
    Name::new(&[STAND_IN_PREFIX, driver, "^", persistent_volume].concat())
}

/// Whether `volume` came from [`stand_in`].
pub fn is_stand_in(volume: &str) -> bool {
    volume.starts_with(STAND_IN_PREFIX)
}

/// The CSI driver that a volume's name gives.
pub fn csi_driver(volume: &str) -> Option<&str> {
    let rest = volume.strip_prefix(CSI_PREFIX).or_else(|| volume.strip_prefix(STAND_IN_PREFIX))?;
    Some(rest.split_once('^')?.0)
}

/// The CSI driver or in-tree plugin that a volume's name gives.
pub fn driver(volume: &str) -> Option<&str> {
    let plugin = || match volume.strip_prefix("kubernetes.io/") {
        Some(rest) => Some(&volume[..volume.len() - rest.len() + rest.find('/')?]),
        None => Some(volume.rsplit_once('/').filter(|_| volume.starts_with("flexvolume-"))?.0),
    };
    csi_driver(volume).or_else(plugin)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_kind_of_persistent_volume_has_a_name_and_a_driver() {
        use Attacher::{Csi, InTree, Nobody};
        let cases = [
            (
                json!({"csi": {"driver": "d.io", "volumeHandle": "a^b/c"}}),
                "csi/d.io^a^b/c",
                "d.io",
                Csi,
            ),
            (
                json!({"local": {"path": "/dev/sdb"}}),
                "local-volume/pv",
                "kubernetes.io/local-volume",
                Nobody,
            ),
            (json!({"nfs": {"server": "s", "path": "/"}}), "nfs/pv", "kubernetes.io/nfs", Nobody),
            (
                json!({"hostPath": {"path": "/data"}}),
                "host-path/pv",
                "kubernetes.io/host-path",
                Nobody,
            ),
            (
                json!({"iscsi": {"targetPortal": "p:3260", "iqn": "q", "lun": 2}}),
                "iscsi/p:3260:q:2",
                "kubernetes.io/iscsi",
                InTree,
            ),
            (
                json!({"fc": {"targetWWNs": ["a", "b"], "lun": 1}}),
                "fc/[a b]:1",
                "kubernetes.io/fc",
                InTree,
            ),
            (json!({"rbd": {"image": "i"}}), "rbd/rbd:i", "kubernetes.io/rbd", InTree),
            (json!({"fromTheFuture": {}}), "other/pv", "kubernetes.io/other", Nobody),
        ];
        let metadata = wire::ObjectMeta { name: "pv".into(), ..Default::default() };
        for (spec, name, plugin, attacher) in cases {
            let source = Source::of_persistent(&metadata, &from_value(spec).unwrap());
            assert_eq!(*source.volume, format!("kubernetes.io/{name}"));
            assert_eq!((driver(&source.volume), source.attacher), (Some(plugin), attacher));
        }
    }

    #[test]
    fn inline_storage_is_a_volume_and_what_dies_with_the_pod_is_not() {
        let pod = wire::ObjectMeta { uid: "a".into(), ..Default::default() };
        let name = |volume| {
            Source::of_inline(&pod, &from_value(volume).unwrap()).map(|s| s.volume.to_string())
        };
        assert_eq!(name(json!({"name": "bc", "nfs": {}})).unwrap(), "kubernetes.io/nfs/a-bc");
        assert_eq!(
            name(json!({"name": "bc", "csi": {"driver": "d"}})).unwrap(),
            "kubernetes.io/csi/d^csi-ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        );
        for transient in ["emptyDir", "hostPath", "configMap", "secret", "projected"] {
            assert_eq!(name(json!({"name": "bc", transient: {}})), None);
        }
    }

    #[test]
    fn an_in_tree_disk_has_one_name_whether_inline_or_persistent() {
        let cases = [
            ("gcePersistentDisk", json!({"pdName": "d"}), true),
            ("awsElasticBlockStore", json!({"volumeID": "aws://east/vol-1"}), true),
            ("awsElasticBlockStore", json!({"volumeID": "aws://east/disk-1"}), false),
            ("azureDisk", json!({"diskURI": "u", "kind": "Managed"}), true),
            ("azureDisk", json!({"diskURI": "u", "kind": "Shared"}), false),
            ("cinder", json!({"volumeID": "c"}), true),
            ("vsphereVolume", json!({"volumePath": "p"}), true),
            ("portworxVolume", json!({"volumeID": "x"}), true),
        ];
        let metadata = wire::ObjectMeta::default();
        for (kind, disk, translatable) in cases {
            let spec = json!({kind: disk});
            let inline = Source::of_inline(&metadata, &from_value(spec.clone()).unwrap()).unwrap();
            assert_eq!(inline, Source::of_persistent(&metadata, &from_value(spec).unwrap()));
            assert_eq!(inline.migration.unwrap().translatable, translatable, "{disk}");
        }
    }

    #[test]
    fn a_name_of_no_known_form_has_no_driver() {
        assert_eq!(driver("lun-7"), None);
        assert_eq!(driver("kubernetes.io/"), None);
    }
}

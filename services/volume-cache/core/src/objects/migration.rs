//! In-tree cloud volumes, which Kubernetes hands to CSI drivers under a translated handle.

use moorage_model::selector::{BETA_ZONE, ZONE, ZONE_SEPARATOR};
use moorage_model::wire;

/// An in-tree plugin that a CSI driver has replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Plugin {
    Ebs,
    Gce,
    AzureDisk,
    AzureFile,
    Cinder,
    Vsphere,
    Portworx,
}

/// How an in-tree volume comes to its CSI driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migration {
    /// The plugin that it is written for.
    pub plugin: Plugin,
    /// Kubernetes can translate it. If not, no driver can attach it.
    pub translatable: bool,
}

impl Plugin {
    /// The plugin of this name, such as `kubernetes.io/aws-ebs`.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("kubernetes.io/")? {
            "aws-ebs" => Self::Ebs,
            "gce-pd" => Self::Gce,
            "azure-disk" => Self::AzureDisk,
            "azure-file" => Self::AzureFile,
            "cinder" => Self::Cinder,
            "vsphere-volume" => Self::Vsphere,
            "portworx-volume" => Self::Portworx,
            _ => return None,
        })
    }

    /// The CSI driver that has replaced it.
    pub fn driver(self) -> &'static str {
        match self {
            Self::Ebs => "ebs.csi.aws.com",
            Self::Gce => "pd.csi.storage.gke.io",
            Self::AzureDisk => "disk.csi.azure.com",
            Self::AzureFile => "file.csi.azure.com",
            Self::Cinder => "cinder.csi.openstack.org",
            Self::Vsphere => "csi.vsphere.vmware.com",
            Self::Portworx => "pxd.portworx.com",
        }
    }

    /// Whether kube-scheduler translates its volumes. It leaves the others as they are written.
    pub fn is_known_to_scheduler(self) -> bool {
        !matches!(self, Self::AzureFile | Self::Vsphere)
    }

    /// The driver's own node label, which stands in for the zone in a translated volume.
    pub fn zone_label(self) -> Option<&'static str> {
        match self {
            Self::Ebs => Some("topology.ebs.csi.aws.com/zone"),
            Self::Gce => Some("topology.gke.io/zone"),
            Self::Cinder => Some("topology.cinder.csi.openstack.org/zone"),
            _ => None,
        }
    }

    fn source(self, handle: &str, translatable: bool) -> Translated {
        (Migration { plugin: self, translatable }, handle.to_owned())
    }
}

/// A migration, with the handle that the CSI driver gets.
pub(super) type Translated = (Migration, String);

pub(super) fn of_persistent(
    metadata: &wire::ObjectMeta,
    spec: &wire::PersistentVolumeSpec,
) -> Option<Translated> {
    let source = &spec.inline;
    if let Some(disk) = &source.gce_persistent_disk {
        let labels = [BETA_ZONE, ZONE].into_iter().filter_map(|key| metadata.labels.get(key));
        return Some(gce(disk, labels.map(String::as_str).find(|zones| !zones.is_empty())));
    }
    if let Some(share) = &source.azure_file {
        let group = metadata.annotations.get("kubernetes.io/azure-file-resource-group");
        let of_claim = spec.claim_ref.as_ref().map(|claim| &claim.namespace);
        let namespace = share.secret_namespace.as_ref().or(of_claim);
        let [group, namespace] = [group, namespace].map(|part| part.map_or("", String::as_str));
        return Some(azure_file(group, share, &metadata.name, namespace));
    }
    Disks {
        ebs: source.aws_elastic_block_store.as_ref(),
        azure: source.azure_disk.as_ref(),
        cinder: source.cinder.as_ref(),
        vsphere: source.vsphere_volume.as_ref(),
        portworx: source.portworx_volume.as_ref(),
    }
    .source()
}

pub(super) fn of_inline(namespace: &str, volume: &wire::Volume) -> Option<Translated> {
    let source = &volume.inline;
    if let Some(disk) = &source.gce_persistent_disk {
        return Some(gce(disk, None));
    }
    if let Some(share) = &source.azure_file {
        return Some(azure_file("", share, &volume.name, namespace));
    }
    Disks {
        ebs: source.aws_elastic_block_store.as_ref(),
        azure: source.azure_disk.as_ref(),
        cinder: source.cinder.as_ref(),
        vsphere: source.vsphere_volume.as_ref(),
        portworx: source.portworx_volume.as_ref(),
    }
    .source()
}

/// The sources that translate alike whether inline or persistent.
struct Disks<'a> {
    ebs: Option<&'a wire::CloudDisk>,
    azure: Option<&'a wire::AzureDisk>,
    cinder: Option<&'a wire::CloudDisk>,
    vsphere: Option<&'a wire::VsphereDisk>,
    portworx: Option<&'a wire::CloudDisk>,
}

impl Disks<'_> {
    fn source(self) -> Option<Translated> {
        let plain = [
            (Plugin::Cinder, self.cinder.map(|disk| &disk.volume_id)),
            (Plugin::Vsphere, self.vsphere.map(|disk| &disk.volume_path)),
            (Plugin::Portworx, self.portworx.map(|disk| &disk.volume_id)),
        ];
        let plain = || plain.into_iter().find_map(|(plugin, id)| Some(plugin.source(id?, true)));
        self.ebs.map(ebs).or_else(|| self.azure.map(azure_disk)).or_else(plain)
    }
}

/// `aws://ZONE/vol-1` is `vol-1`.
fn ebs(disk: &wire::CloudDisk) -> Translated {
    let Some(url) = disk.volume_id.strip_prefix("aws://") else {
        return Plugin::Ebs.source(&disk.volume_id, true);
    };
    let id = url.split_once('/').map_or(&*disk.volume_id, |(_zone, path)| path.trim_matches('/'));
    Plugin::Ebs.source(id, id.starts_with("vol-") && !id.contains('/'))
}

fn azure_disk(disk: &wire::AzureDisk) -> Translated {
    let managed = disk.kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case("Managed"));
    Plugin::AzureDisk.source(&disk.disk_uri, managed)
}

/// A disk labelled with several zones is regional. Each must then be `REGION-LETTER`, all of one
/// region such as `us-east1`.
fn gce(disk: &wire::GceDisk, zones: Option<&str>) -> Translated {
    fn region_of(zone: &str) -> &str {
        zone.rsplit_once('-').map_or(zone, |(region, _)| region)
    }
    let zones = zones.unwrap_or("UNSPECIFIED");
    let (place, translatable) = match zones.split_once(ZONE_SEPARATOR) {
        Some((first, _)) => {
            let region = region_of(first);
            let within = |zone: &str| zone.matches('-').count() == 2 && region_of(zone) == region;
            (format!("regions/{region}"), zones.split(ZONE_SEPARATOR).all(within))
        }
        None => (format!("zones/{zones}"), true),
    };
    let handle = format!("projects/UNSPECIFIED/{place}/disks/{}", disk.pd_name);
    Plugin::Gce.source(&handle, translatable)
}

fn azure_file(group: &str, share: &wire::AzureFile, name: &str, namespace: &str) -> Translated {
    let secret = &*share.secret_name;
    let named = secret
        .split_once("azure-storage-account-")
        .and_then(|(_, rest)| rest.rsplit_once("-secret"));
    let account = named.map_or(secret, |(account, _)| account);
    Plugin::AzureFile.source(&[group, account, &share.share_name, name, namespace].join("#"), true)
}

//! In-tree cloud volumes, which Kubernetes hands to CSI drivers under a translated handle.

use moorage_runtime::wire;

use super::source::Source;

const EBS: &str = "ebs.csi.aws.com";
const GCE: &str = "pd.csi.storage.gke.io";
const AZURE_DISK: &str = "disk.csi.azure.com";
const AZURE_FILE: &str = "file.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const VSPHERE: &str = "csi.vsphere.vmware.com";
const PORTWORX: &str = "pxd.portworx.com";

pub fn of_persistent(
    metadata: &wire::ObjectMeta,
    spec: &wire::PersistentVolumeSpec,
) -> Option<Source> {
    let source = &spec.inline;
    if let Some(disk) = &source.gce_persistent_disk {
        return Some(Source::csi(GCE, &gce_handle(metadata, &disk.pd_name)));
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

pub fn of_inline(namespace: &str, volume: &wire::Volume) -> Option<Source> {
    let source = &volume.inline;
    if let Some(disk) = &source.gce_persistent_disk {
        return Some(Source::csi(GCE, &gce_handle(&wire::ObjectMeta::default(), &disk.pd_name)));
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
    fn source(self) -> Option<Source> {
        let handles = [
            (EBS, self.ebs.map(|disk| ebs_handle(&disk.volume_id))),
            (AZURE_DISK, self.azure.map(|disk| &*disk.disk_uri)),
            (CINDER, self.cinder.map(|disk| &*disk.volume_id)),
            (VSPHERE, self.vsphere.map(|disk| &*disk.volume_path)),
            (PORTWORX, self.portworx.map(|disk| &*disk.volume_id)),
        ];
        handles.into_iter().find_map(|(driver, handle)| Some(Source::csi(driver, handle?)))
    }
}

/// `aws://ZONE/vol-1` is `vol-1`.
fn ebs_handle(id: &str) -> &str {
    let path = id.strip_prefix("aws://").and_then(|rest| rest.split_once('/'));
    path.map_or(id, |(_zone, path)| path.trim_matches('/'))
}

/// A disk labelled with several zones is regional.
fn gce_handle(metadata: &wire::ObjectMeta, disk: &str) -> String {
    let labels = ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"];
    let zones =
        labels.iter().filter_map(|key| metadata.labels.get(*key)).find(|zones| !zones.is_empty());
    let zones = zones.map_or("UNSPECIFIED", String::as_str);
    let place = match zones.split_once("__") {
        Some((zone, _)) => {
            format!("regions/{}", zone.rsplit_once('-').map_or(zone, |(region, _)| region))
        }
        None => format!("zones/{zones}"),
    };
    format!("projects/UNSPECIFIED/{place}/disks/{disk}")
}

fn azure_file(group: &str, share: &wire::AzureFile, name: &str, namespace: &str) -> Source {
    let secret = &*share.secret_name;
    let named = secret
        .split_once("azure-storage-account-")
        .and_then(|(_, rest)| rest.rsplit_once("-secret"));
    let account = named.map_or(secret, |(account, _)| account);
    Source::csi(AZURE_FILE, &[group, account, &share.share_name, name, namespace].join("#"))
}

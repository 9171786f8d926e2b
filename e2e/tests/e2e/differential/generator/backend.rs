//! The kinds of storage, and how each names a disk.

use serde_json::{Value, json};

/// A driver whose CSIDriver asks for capacity to be checked.
pub const TRACKED: &str = "tracked.example.com";
/// A driver whose CSIDriver asks for neither capacity checks nor attaching.
pub const UNTRACKED: &str = "untracked.example.com";
/// A driver with no CSIDriver.
pub const UNREGISTERED: &str = "unregistered.example.com";

/// An in-tree plugin that has a CSI successor.
#[derive(Clone, Copy, PartialEq)]
pub enum InTree {
    Ebs,
    Gce,
    AzureDisk,
    AzureFile,
    Cinder,
    Vsphere,
    Portworx,
}

impl InTree {
    pub const ALL: [Self; 7] = [
        Self::Ebs,
        Self::Gce,
        Self::AzureDisk,
        Self::AzureFile,
        Self::Cinder,
        Self::Vsphere,
        Self::Portworx,
    ];

    pub fn plugin(self) -> &'static str {
        match self {
            Self::Ebs => "kubernetes.io/aws-ebs",
            Self::Gce => "kubernetes.io/gce-pd",
            Self::AzureDisk => "kubernetes.io/azure-disk",
            Self::AzureFile => "kubernetes.io/azure-file",
            Self::Cinder => "kubernetes.io/cinder",
            Self::Vsphere => "kubernetes.io/vsphere-volume",
            Self::Portworx => "kubernetes.io/portworx-volume",
        }
    }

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

    /// The node label in which the successor gives the zone.
    pub fn zone_key(self) -> &'static str {
        match self {
            Self::Ebs => "topology.ebs.csi.aws.com/zone",
            Self::Gce => "topology.gke.io/zone",
            Self::AzureDisk | Self::AzureFile => "topology.disk.csi.azure.com/zone",
            Self::Cinder => "topology.cinder.csi.openstack.org/zone",
            Self::Vsphere => "topology.csi.vmware.com/zone",
            Self::Portworx => "topology.portworx.io/zone",
        }
    }

    /// The source of a PersistentVolume or of an inline volume. `zone` may go into its ID.
    pub fn source(self, disk: &str, zone: Option<&str>, read_only: bool) -> Value {
        let handle = self.handle(disk, None);
        match self {
            Self::Ebs => {
                let id = zone.map_or(handle.clone(), |zone| format!("aws://{zone}/{handle}"));
                json!({"awsElasticBlockStore": {"volumeID": id, "readOnly": read_only}})
            }
            Self::Gce => json!({"gcePersistentDisk": {"pdName": disk, "readOnly": read_only}}),
            Self::AzureDisk => {
                json!({"azureDisk": {"diskName": disk, "diskURI": handle, "kind": "Managed"}})
            }
            Self::AzureFile => json!({"azureFile": {"secretName": "account", "shareName": disk}}),
            Self::Cinder => json!({"cinder": {"volumeID": handle, "readOnly": read_only}}),
            Self::Vsphere => json!({"vsphereVolume": {"volumePath": handle}}),
            Self::Portworx => json!({"portworxVolume": {"volumeID": handle}}),
        }
    }

    /// The successor's handle for a disk.
    pub fn handle(self, disk: &str, zone: Option<&str>) -> String {
        let zone = zone.unwrap_or("UNSPECIFIED");
        match self {
            Self::Ebs => format!("vol-{disk}"),
            Self::Gce => format!("projects/UNSPECIFIED/zones/{zone}/disks/{disk}"),
            Self::AzureDisk => {
                format!(
                    "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/{disk}"
                )
            }
            Self::Vsphere => format!("[datastore] volumes/{disk}.vmdk"),
            _ => disk.to_owned(),
        }
    }
}

//! Nodes, and the CSI drivers on them.

use jiff::{SignedDuration, Timestamp};
use moorage_model::attach_limit::{LiveLimit, Period};
use moorage_model::selector::{BETA_ZONE, Labels, ZONE};
use moorage_model::{Name, wire};

use super::ignore::Ignore;
use super::migration::Plugin;
use super::record::record;
use super::scheduling::Taint;
use super::storage_health::StorageHealth;

/// The taint that says that a node is powered off.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const MIGRATED_PLUGINS: &str = "storage.alpha.kubernetes.io/migrated-plugins";

/// A Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its Ready condition is True.
    pub ready: bool,
    /// It has a Ready condition that is not True. A node that never reported has none.
    pub unready: bool,
    /// When that condition last changed.
    pub ready_changed: Option<Timestamp>,
    /// Set while it has the taint that says that it is powered off.
    pub out_of_service: Option<Tainted>,
    /// Its zone; empty for none.
    pub zone: Name,
    /// Its labels.
    pub labels: Labels,
    /// The volumes that the attach/detach controller lists on it.
    pub attached: Box<[Name]>,
    /// The volumes that its kubelet lists as in use.
    pub in_use: Box<[Name]>,
    /// The findings that it accepts.
    #[doc(hidden)]
    pub ignore: Ignore,
    /// When it joined the cluster.
    #[doc(hidden)]
    pub created: Option<Timestamp>,
    /// It is marked unschedulable.
    #[doc(hidden)]
    pub cordoned: bool,
    /// Its taints that keep pods off it.
    #[doc(hidden)]
    pub taints: Box<[Taint]>,
    /// Set while node-health has it fenced.
    #[doc(hidden)]
    pub fence: Option<Fence>,
}

/// What node-health has noted on a node that it has fenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    /// The node reports the boot that was said to have ended.
    pub same_boot: bool,
    /// How long it must be Ready after a reboot before the taint is removed.
    pub hold_down: SignedDuration,
}

impl Fence {
    fn of(node: &wire::Node) -> Option<Self> {
        let note = |key| node.metadata.annotations.get(key);
        let seconds = note("moorage.io/hold-down-seconds").and_then(|it| it.parse::<u32>().ok());
        note("moorage.io/fenced-by").map(|_| Self {
            same_boot: note("moorage.io/fenced-boot-id") == Some(&node.status.node_info.boot_id),
            hold_down: SignedDuration::from_secs(seconds.unwrap_or(120).into()),
        })
    }
}

/// A taint on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tainted {
    /// When it was added, which kubectl does not record.
    pub since: Option<Timestamp>,
}

impl Node {
    /// The record of `node`.
    pub fn new(node: &wire::Node) -> Self {
        let ready = node.ready_condition();
        let taints = node.spec.taints.iter().filter(|taint| taint.key == OUT_OF_SERVICE);
        let taint = taints.max_by_key(|taint| taint.time_added.get());
        let zones = [ZONE, BETA_ZONE];
        let zone = zones.iter().find_map(|key| node.metadata.labels.get(*key));
        Self {
            created: node.metadata.creation_timestamp.get(),
            cordoned: node.spec.unschedulable,
            taints: node.spec.taints.iter().filter_map(Taint::new).collect(),
            fence: Fence::of(node),
            ignore: Ignore::of(&node.metadata),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            unready: ready.is_some_and(|ready| ready.status != "True"),
            ready_changed: ready.and_then(|ready| ready.last_transition_time.get()),
            out_of_service: taint.map(|taint| Tainted { since: taint.time_added.get() }),
            zone: zone.map(|zone| Name::new(zone)).unwrap_or_default(),
            labels: Labels::new(&node.metadata.labels),
            attached: node
                .status
                .volumes_attached
                .iter()
                .filter_map(|volume| Name::non_empty(&volume.name))
                .collect(),
            in_use: node
                .status
                .volumes_in_use
                .iter()
                .filter_map(|volume| Name::non_empty(volume))
                .collect(),
        }
    }

    /// Every volume that its status mentions, some of them twice.
    pub fn listed_volumes(&self) -> impl Iterator<Item = &Name> {
        self.attached.iter().chain(&self.in_use)
    }
}

/// A CSINode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsiNode {
    /// The drivers that are installed on the node.
    pub drivers: Box<[Installed]>,
    /// The in-tree plugins whose volumes its kubelet hands to CSI drivers.
    pub migrated: Box<[Plugin]>,
    /// What its drivers find wrong with their storage.
    #[doc(hidden)]
    pub storage_health: Box<[StorageHealth]>,
}

/// A driver on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    /// The driver's name.
    pub driver: Name,
    /// The CSINode's count, if it has one.
    pub limit: Option<i32>,
    /// csi-updater's correction to that count, where 0 is "no limit".
    pub live: Option<i32>,
}

impl CsiNode {
    /// The record of `node`.
    pub fn new(node: &wire::CsiNode) -> Self {
        let installed = |driver: &wire::CsiNodeDriver| Installed {
            driver: Name::new(&driver.name),
            limit: driver.allocatable.count,
            live: LiveLimit::read(node, driver),
        };
        let migrated = node.metadata.annotations.get(MIGRATED_PLUGINS).map_or("", String::as_str);
        Self {
            drivers: node.spec.drivers.iter().map(installed).collect(),
            migrated: migrated.split(',').filter_map(Plugin::named).collect(),
            storage_health: node.status.storage_health.iter().flat_map(StorageHealth::of).collect(),
        }
    }
}

/// A CSIDriver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsiDriver {
    /// Its volumes are attached before they are mounted.
    pub attach_required: bool,
    /// It reports its free storage in CSIStorageCapacity objects.
    pub reports_capacity: bool,
    /// Its live limits are kept up. If not, any that remain are left over.
    pub has_live_limits: bool,
    /// Pods with its volumes go only to nodes that list it.
    #[doc(hidden)]
    pub required_on_node: bool,
}

impl CsiDriver {
    /// The record of `driver`.
    pub fn new(driver: &wire::CsiDriver) -> Self {
        Self {
            attach_required: driver.spec.attach_required.unwrap_or(true),
            reports_capacity: driver.spec.storage_capacity,
            has_live_limits: Period::of(driver).is_annotated(),
            required_on_node: driver.spec.prevent_pod_scheduling_if_missing,
        }
    }
}

record!(Node, CsiNode, CsiDriver);

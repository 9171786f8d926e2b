//! The parent that stands for the findings of one cause, with their totals and one piece of advice.

use moorage_proto::volumecache::v1::{FindingReason, SubjectKind, VolumeStage};

use super::finding::{Cause, FindingBuilder, Found, subject};
use super::gaps::Extent;
use super::reader::{ClusterReader, NodeState};
use super::rules::{drivers, failed_node, pinned};
use super::tally::Tally;
use super::wording::{counted, kubectl, lasting, shell_word};
use crate::objects::selector::ZONE;

/// `children` are in order of rank, and `tally` is theirs.
pub fn build<'a>(
    cluster: ClusterReader,
    cause: Cause,
    tally: &Tally,
    mut children: impl Iterator<Item = &'a Found>,
) -> Option<Found> {
    let all_ignored = tally.ignored == tally.findings;
    let worst = &children.find(|child| all_ignored || !child.finding.ignored)?.finding;
    let (totals, since) = (tally.totals(), tally.since());
    let [claims, pods, namespaces] =
        [(totals.claims, "claim"), (totals.pods, "pod"), (totals.namespaces, "namespace")]
            .map(|(count, noun)| counted(count as usize, noun));
    let draft = |reason, kind, name: &str, what: String| {
        let message = match &cluster.gaps.extent {
            Extent::Cluster => format!("{what} This affects {claims} and {pods} in {namespaces}."),
            Extent::Namespace(name) => {
                format!("{what} In namespace {name}, this affects {claims} and {pods}.")
            }
            Extent::Vicinity(_) => format!("{what} `moorage audit` shows all that this affects."),
        };
        FindingBuilder::new(reason, worst.severity(), subject(kind, name), message).since(since)
    };
    let failing = |reason, driver: &str, what: String| {
        draft(reason, SubjectKind::Driver, driver, what + &drivers::controller(cluster, driver))
            .waiting_may_help("the cause passes")
            .next(&format!("Start with the oldest. {}", worst.next_step), worst.command.clone())
    };
    let (pinned, movable) = (tally.pinned as usize, tally.movable as usize);
    let stuck = match pinned {
        0 => String::new(),
        _ => format!(
            " Failover cannot help {}, whose data is only there.",
            counted(pinned, "volume")
        ),
    };

    let mut parent = match &cause {
        Cause::Zone(zone) => {
            let what = match cluster.zone(zone) {
                (_, 0) => format!("Zone {zone} has no nodes."),
                (down, all) => format!(
                    "Zone {zone} is down: {down} of its {} have not been Ready{}.",
                    counted(all, "node"),
                    lasting(since)
                ),
            };
            let step = match movable {
                0 => pinned::REPAIR_ZONE.into(),
                _ => format!(
                    "{} {} could move: each one's finding says how, once its machine is off.",
                    pinned::REPAIR_ZONE,
                    counted(movable, "volume"),
                ),
            };
            draft(FindingReason::ZoneDown, SubjectKind::Zone, zone, what + &stuck)
                .waiting_may_help("nodes there become Ready")
                .next(
                    &step,
                    format!("kubectl get nodes -l {}", shell_word(&format!("{ZONE}={zone}"))),
                )
        }
        Cause::Node(node) => {
            let what = match cluster.node_state(node) {
                NodeState::Gone => format!("Node {node} no longer exists."),
                _ => format!("Node {node} has not been Ready{}.", lasting(since)),
            };
            let draft = draft(FindingReason::NodeDown, SubjectKind::Node, node, what + &stuck)
                .waiting_may_help("the node comes back");
            match (movable, pinned) {
                (0, 0) => draft.next(&worst.next_step, worst.command.clone()),
                (0, _) => draft.next(pinned::REPAIR_NODE, kubectl("describe", "node", node)),
                _ => failed_node::fence(draft, cluster, node),
            }
        }
        Cause::Driver(driver, stage) => {
            let verb = match stage {
                VolumeStage::Attach => "attach",
                VolumeStage::Mount => "mount",
                VolumeStage::Change => "change",
                VolumeStage::Unmount => "unmount",
                VolumeStage::Detach => "detach",
                VolumeStage::Release => "delete",
                _ => "serve",
            };
            let what = format!("Driver {driver} does not {verb} volumes as it should.");
            failing(FindingReason::DriverFailing, driver, what)
        }
        Cause::Provisioner(name) => {
            let what = format!("Provisioner {name} does not make volumes.");
            failing(FindingReason::ProvisionerFailing, name, what)
        }
    };
    (parent.finding.id, parent.finding.totals) = (cause.id(), Some(totals));
    (parent.finding.ignored, parent.cause) = (worst.ignored, Some(cause));
    Some(parent)
}

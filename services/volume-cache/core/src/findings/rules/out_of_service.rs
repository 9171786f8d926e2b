//! Nodes that are alive, and were said to be powered off.

use moorage_model::Name;
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};

use super::volume_on_node::{called, claimants};
use crate::findings::finding::{FindingBuilder, Found, critical_if, subject};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD};
use crate::findings::wording::{kubectl, listed, says};
use crate::graph::records;
use crate::objects::OUT_OF_SERVICE;

pub fn check(cluster: ClusterReader, name: &Name) -> Option<Found> {
    let graph = cluster.graph(name);
    let tainted = cluster.node(name).filter(|node| node.ready && node.out_of_service.is_some());
    let recorded = records(&graph.records.false_proofs, graph.false_proofs_by_node.of(name)).next();
    let (since, fence) = (tainted.and_then(|it| it.ready_changed), tainted.and_then(|it| it.fence));
    let about = |reason, severity, message| {
        FindingBuilder::new(reason, severity, subject(SubjectKind::Node, name), message)
            .since(since)
    };

    if recorded.is_some() || fence.is_some_and(|fence| fence.same_boot) {
        let mounted = cluster.node(name).into_iter().flat_map(|node| &node.in_use);
        let mut names: Vec<_> =
            recorded.iter().flat_map(|(_, it)| &it.volumes).chain(mounted).collect();
        names.sort();
        names.dedup();
        let volumes: Vec<_> = names.iter().filter_map(|name| cluster.volume(name)).collect();
        let called: Vec<_> = names
            .iter()
            .map(|name| cluster.volume(name).map_or_else(|| format!("volume {name}"), called))
            .collect();
        let at_risk = match &called[..] {
            [] => "The volumes that it had may have two writers.".into(),
            called => format!("These may have two writers: {}.", called.join(", ")),
        };
        let sign = says("node-health", recorded.map(|(_, it)| &it.sign));
        let message = format!(
            "Node {name} was fenced as powered off, and was alive without having rebooted.{sign} {at_risk}"
        );
        let draft = about(FindingReason::FencedNodeAlive, Severity::Critical, message)
            .since(recorded.and_then(|(_, it)| it.since).or(since))
            .involving(
                SubjectKind::Claim,
                volumes.iter().flat_map(|it| it.claims()).map(|it| it.key.as_str()),
            )
            .involving(
                SubjectKind::Pod,
                volumes.iter().flat_map(|it| claimants(cluster, it)).map(|(key, _)| key.as_str()),
            )
            .waiting_will_not_help(
                "the machine may be writing to volumes that other nodes have now",
            );
        return Some(draft.next(
            "Power the machine off now. Check the data on those volumes, then boot it.",
            recorded.map_or_else(
                || kubectl("describe", "node", name),
                |(record, _)| kubectl("describe", "nodefailure", record),
            ),
        ));
    }

    let node = tainted?;
    if fence.is_some_and(|fence| cluster.within(since, fence.hold_down + GRACE_PERIOD)) {
        let message = format!(
            "Node {name} has rebooted, and keeps the out-of-service taint until it has stayed Ready."
        );
        let draft = about(FindingReason::ReadyButOutOfService, Severity::Info, message)
            .waiting_helps("node-health then removes the taint");
        return Some(draft.next("Check again shortly.", kubectl("describe", "node", name)));
    }
    let mut message = format!(
        "Node {name} is Ready, and has the taint {OUT_OF_SERVICE}, which says that it is powered off. Its pods are evicted, and its volumes detached without waiting for an unmount."
    );
    let in_use: Vec<_> = node.in_use.iter().filter_map(|name| cluster.volume(name)).collect();
    if !in_use.is_empty() {
        message += &format!(
            " It still uses {}, which may get two writers.",
            listed(in_use.iter().map(|it| called(it)))
        );
    }
    let draft =
        about(FindingReason::ReadyButOutOfService, critical_if(!in_use.is_empty()), message)
            .involving(
                SubjectKind::Claim,
                in_use.iter().flat_map(|it| it.claims()).map(|it| it.key.as_str()),
            )
            .waiting_will_not_help("Kubernetes never removes that taint");
    let step =
        "Make sure that the machine has rebooted since it got the taint, and only then remove it.";
    Some(draft.next(step, format!("{} {OUT_OF_SERVICE}-", kubectl("taint", "node", name))))
}

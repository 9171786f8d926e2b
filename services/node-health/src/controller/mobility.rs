//! Asks volume-cache whether a node's volumes can attach on another node.
//!
//! Each claim is tried alone, in a pod that has nothing else, on the nodes that take pods. The
//! node's own pods count as evicted, or a ReadWriteOncePod claim would fit nowhere. Before the
//! volumes are called free, they are also tried together, since they compete for attach slots.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use moorage_model::name::split_key;
use moorage_node_health_core::failover::status::{Failover, Step};
use moorage_node_health_core::live::Pod;
use moorage_node_health_core::record::Record;
use moorage_node_health_core::volumes::{Mobility, NodeVolumes, Volumes};
use moorage_proto::volumecache::v1::pod_source::Source;
use moorage_proto::volumecache::v1::{
    FilterRequest, PlacementRules, PodFit, PodSource, RefusalReason, ReserveGangRequest, Victims,
};
use moorage_runtime::cluster::ApiError;
use moorage_runtime::readiness::Condition;
use serde_json::json;
use tonic::{Request, Status};

use super::context::Context;
use super::live;

const TIMEOUT: Duration = Duration::from_secs(5);
/// An answer names every node that fits each pod, and must stay within gRPC's 4 MiB.
const BYTES_OF_NAMES: usize = 2 << 20;
const MOST_PODS: usize = 100;
const PROBE: &str = "moorage-failover";

pub async fn ask(context: &Context, record: &Record, volumes: &NodeVolumes) -> Mobility {
    let NodeVolumes::Known(volumes) = volumes else { return Mobility::Unknown };
    let _permit = context.read_permits.acquire().await;
    let (mobility, condition) = match filter(context, record, volumes).await {
        Ok(mobility) => (mobility, Condition::Ready),
        Err(status) => (Mobility::Unknown, Condition::Degraded(status.message().into())),
    };
    if context.placement_guard.set(condition.clone()) && mobility == Mobility::Unknown {
        tracing::warn!(?condition, "volume-cache cannot say where volumes can attach");
    }
    mobility
}

async fn filter(context: &Context, record: &Record, volumes: &Volumes) -> Result<Mobility, Status> {
    let nodes = destinations(context, record).await?;
    let recorded = record.status.failover.iter().flat_map(|failover| &failover.claims);
    let bound = volumes.values().flat_map(|volume| &volume.claims).map(|(_, claim)| claim);
    let claims: BTreeSet<_> = recorded.chain(bound).collect();
    // To the service, no nodes would mean every node.
    if nodes.is_empty() {
        return Ok(Mobility::Known {
            any_movable: false,
            pinned: claims.into_iter().cloned().collect(),
        });
    }
    // An inline disk has no claim, so its pod is tried as it is.
    let inline = volumes.values().filter(|it| it.is_inline_disk());
    let inline = inline.flat_map(|it| &it.pods).map(|(_, pod)| (None, Source::Name(pod.clone())));
    let probes: Vec<_> = claims
        .into_iter()
        .map(|claim| (Some(claim), pod_with(PROBE, &[claim])))
        .chain(inline)
        .collect();
    let victims = volumes.values().flat_map(|volume| &volume.pods).map(|(uid, _)| uid.clone());
    let victims =
        Victims { pods: Vec::from_iter(victims.collect::<BTreeSet<_>>()), node: String::new() };

    let at_once = BYTES_OF_NAMES / nodes.iter().map(|name| name.len() + 3).sum::<usize>();
    let (mut any_movable, mut movable, mut pinned) = (false, BTreeSet::new(), Vec::new());
    for probes in probes.chunks(at_once.clamp(1, MOST_PODS)) {
        let mut request = Request::new(FilterRequest {
            pods: probes.iter().map(|(_, pod)| PodSource { source: Some(pod.clone()) }).collect(),
            nodes: nodes.clone(),
            rules: PlacementRules::Strict.into(),
            victims: vec![victims.clone()],
            allow_unknown_nodes: true,
            omit_refused_nodes: true,
            ..FilterRequest::default()
        });
        request.set_timeout(TIMEOUT);
        let answer = context.placement.clone().filter(request).await?.into_inner();
        if let Some(stale) = answer.stale {
            return Err(Status::unavailable(format!("its view is stale: {}", stale.cause)));
        }
        for ((claim, _), fit) in probes.iter().zip(&answer.fits) {
            any_movable |= !fit.feasible_nodes.is_empty();
            movable.extend(claim.filter(|_| !fit.feasible_nodes.is_empty()));
            pinned.extend(claim.filter(|_| is_pinned(fit)).cloned());
        }
    }
    let failover = record.status.failover.as_ref().filter(|it| it.step == Step::Detaching);
    if let Some(failover) = failover.filter(|_| movable.len() > 1) {
        let groups = by_pod(context, failover, &movable).await?;
        pinned.extend(crowded_out(context, &groups, nodes).await?);
        pinned.sort();
        pinned.dedup();
    }
    Ok(Mobility::Known { any_movable, pinned })
}

/// `claims` in the groups that need one node each.
async fn by_pod<'a>(
    context: &Context,
    failover: &Failover,
    claims: &BTreeSet<&'a String>,
) -> Result<Vec<Vec<&'a String>>, ApiError> {
    let group =
        |of_pod: &Vec<String>| of_pod.iter().filter_map(|it| claims.get(it).copied()).collect();
    let mut groups: Vec<Vec<_>> = failover.pods.values().map(|pod| group(&pod.claims)).collect();
    let ungrouped = |groups: &[Vec<&'a String>]| {
        Vec::from_iter(claims.difference(&groups.iter().flatten().copied().collect()).copied())
    };
    // A pod that was force-deleted before the fence is known only by its replacement.
    if !ungrouped(&groups).is_empty() {
        let unscheduled = live::pods(&context.cluster, "").await?.into_iter().map(Pod::from);
        let left = ungrouped(&groups);
        let replacements = unscheduled.filter(|pod| pod.claims.iter().any(|it| left.contains(&it)));
        groups.extend(replacements.map(|pod| group(&pod.claims)));
    }
    let alone = ungrouped(&groups);
    groups.extend(alone.into_iter().map(|claim| vec![claim]));
    groups.retain(|group| !group.is_empty());
    Ok(groups)
}

/// The claims of those `groups` that the best assignment to `nodes` leaves out.
async fn crowded_out(
    context: &Context,
    groups: &[Vec<&String>],
    nodes: Vec<String>,
) -> Result<Vec<String>, Status> {
    let pods =
        groups.iter().enumerate().map(|(index, claims)| (format!("{PROBE}-{index}"), claims));
    let pods: BTreeMap<_, _> = pods.collect();
    let sources = pods.iter().map(|(name, claims)| Some(pod_with(name, claims)));
    let mut request = Request::new(ReserveGangRequest {
        pods: sources.map(|source| PodSource { source }).collect(),
        nodes,
        rules: PlacementRules::Strict.into(),
        dry_run: true,
        allow_unknown_nodes: true,
        ..ReserveGangRequest::default()
    });
    request.set_timeout(TIMEOUT);
    let unplaced = context.placement.clone().reserve_gang(request).await?.into_inner().unplaced;
    let groups = unplaced.iter().filter_map(|it| pods.get(&it.pod.as_ref()?.name));
    Ok(groups.flat_map(|claims| claims.iter().copied().cloned()).collect())
}

/// A power-off helps only where the pods may follow. Once they are gone, only the volumes matter.
async fn destinations(context: &Context, record: &Record) -> Result<Vec<String>, ApiError> {
    let node = &record.spec.node_name;
    let is_reserved =
        context.state().nodes.destinations().any(|(_, it)| !it.reserved_by.is_empty());
    if !is_reserved || record.step() == Some(Step::Detaching) {
        return Ok(context
            .state()
            .nodes
            .destinations()
            .map(|(name, _)| name.to_string())
            .collect());
    }
    let pods: Vec<_> =
        live::pods(&context.cluster, node).await?.into_iter().map(Pod::from).collect();
    Ok(context
        .state()
        .nodes
        .destinations_for(node, &pods)
        .iter()
        .map(ToString::to_string)
        .collect())
}

/// A pod of `claims`, which are of one namespace. Taints have counted in the choice of the nodes.
fn pod_with(name: &str, claims: &[&String]) -> Source {
    let namespace = claims.first().map(|claim| split_key(claim).0);
    let volumes = claims.iter().enumerate().map(|(index, claim)| {
        let source = json!({"claimName": split_key(claim).1});
        json!({"name": format!("data-{index}"), "persistentVolumeClaim": source})
    });
    let pod = json!({
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"volumes": Vec::from_iter(volumes), "tolerations": [{"operator": "Exists"}]},
    });
    Source::Json(pod.to_string())
}

/// A claim that a new pod has taken already waits for no node.
fn is_pinned(fit: &PodFit) -> bool {
    use RefusalReason::{ReadWriteOnceInUse, ReadWriteOncePodInUse};
    let is_taken = |reason| matches!(reason, ReadWriteOnceInUse | ReadWriteOncePodInUse);
    fit.feasible_nodes.is_empty() && !fit.refusals.iter().any(|refusal| is_taken(refusal.reason()))
}

//! Times plans for a third of 5,000 nodes with 50,000 volumes, on one core and without a cluster.
//!
//! ```sh
//! cargo run --release --example plan_speed
//! ```

use std::error::Error;
use std::time::Instant;

use jiff::Timestamp;
use moorage_model::name;
use moorage_model::object::Encoded;
use moorage_model::selector::ZONE;
use moorage_proto::volumecache::v1::Disruption;
use moorage_volume_cache_core::cache::Cache;
use moorage_volume_cache_core::findings::{ClusterState, Gaps, Releases};
use moorage_volume_cache_core::objects::Kind;
use moorage_volume_cache_core::plan::{Listing, Nodes, PlanInput};
use serde_json::{Value, json};

const NODES: usize = 5000;
const PODS_PER_NODE: usize = 10;
const REPLICAS: usize = 5;
const HOST: &str = "kubernetes.io/hostname";
const DRIVER: &str = "disk.example.com";

type Outcome = Result<(), Box<dyn Error>>;

fn put(cache: &mut Cache, kind: Kind, name: &str, mut object: Value) -> Outcome {
    let namespace = if kind.is_namespaced() { "shop" } else { "" };
    for (field, value) in [("namespace", namespace), ("name", name), ("uid", name)] {
        object["metadata"][field] = value.into();
    }
    let record = kind.decode(&Encoded::Json(object.to_string().into()))?.ok_or("it is not kept")?;
    cache.graph.apply(name::key(namespace, name), record);
    Ok(())
}

fn put_node(cache: &mut Cache, node: usize, limit: usize) -> Outcome {
    let name = format!("node-{node}");
    let labels =
        json!({HOST: name, ZONE: format!("z{}", node % 3), "pool": format!("p{}", node / 1700)});
    put(cache, Kind::Node, &name, json!({"metadata": {"labels": labels}}))?;
    let driver = json!({"name": DRIVER, "allocatable": {"count": limit}});
    put(cache, Kind::CsiNode, &name, json!({"spec": {"drivers": [driver]}}))
}

/// A replica with a zonal volume, that will not share a node with its siblings.
fn put_pod(cache: &mut Cache, pod: usize) -> Outcome {
    let (node, set) = (pod % NODES, format!("db{}", pod / REPLICAS));
    let name = format!("{set}-{}", pod % REPLICAS);
    let in_zone = json!({"key": ZONE, "operator": "In", "values": [format!("z{}", node % 3)]});
    let spec = json!({
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "accessModes": ["ReadWriteOnce"],
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
    });
    put(cache, Kind::PersistentVolume, &name, json!({"spec": spec}))?;
    let bound = json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    put(cache, Kind::Claim, &name, json!({"metadata": bound, "spec": {"volumeName": name}}))?;
    let apart = json!({"labelSelector": {"matchLabels": {"app": set}}, "topologyKey": HOST});
    let owner = json!({"kind": "StatefulSet", "name": set, "controller": true});
    let pod = json!({
        "metadata": {"labels": {"app": set}, "ownerReferences": [owner]},
        "spec": {
            "nodeName": format!("node-{node}"),
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        },
        "status": {"phase": "Running"},
    });
    put(cache, Kind::Pod, &name, pod)
}

fn main() -> Outcome {
    let mut cache = Cache::default();
    (0..NODES * PODS_PER_NODE).try_for_each(|pod| put_pod(&mut cache, pod))?;
    let (gaps, releases, zone) = (&Gaps::default(), &Releases::default(), format!("{ZONE}=z0"));
    for (selector, limit) in
        [(&*zone, 25), ("pool=p0", 25), ("pool=p0", 13), ("kubernetes.io/hostname=node-0", 25)]
    {
        (0..NODES).try_for_each(|node| put_node(&mut cache, node, limit))?;
        cache.settle();
        let state = ClusterState { cache: &cache, gaps, releases, now: Timestamp::UNIX_EPOCH };
        let (nodes, start) = (Nodes::Matching(selector.parse()?, selector), Instant::now());
        let input = PlanInput::take(state, Disruption::Loss, &nodes)?;
        let locked = start.elapsed();
        let plan = input.plan(Listing { pods: 5000, names: true }, None);
        println!(
            "{selector}, {limit} slots a node: {:.0?}, {locked:.0?} of it locked",
            start.elapsed()
        );
        println!("  {}", plan.summary);
    }
    Ok(())
}

//! Times Filter over a fleet in memory: `cargo run --release --example filter_speed [NODES]`.
//!
//! Each node has ten attached zonal volumes with their pods, one free local volume and one pool of
//! capacity. Every answer that is timed is checked.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use moorage_model::name;
use moorage_model::object::Encoded;
use moorage_volume_cache::cache::Cache;
use moorage_volume_cache::objects::{Kind, source};
use moorage_volume_cache::placement::{Candidate, Rules, SchedulingState, Victims};
use moorage_volume_cache::pod_fit;
use prost::Message;
use serde_json::{Value, json};

const DRIVER: &str = "disk.example.com";
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const ZONES: usize = 3;
const VOLUMES_PER_NODE: usize = 10;
const ROUNDS: usize = 200;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

struct Fleet(Cache);

impl Fleet {
    fn add(&mut self, kind: Kind, namespace: &str, name: &str, mut object: Value) -> Outcome {
        object["metadata"]["namespace"] = namespace.into();
        object["metadata"]["name"] = name.into();
        object["metadata"]["uid"] = format!("uid-{name}").into();
        let record = kind.decode(&Encoded::Json(object.to_string().into()))?;
        self.0.graph.apply(name::key(namespace, name), record.ok_or("it has no record")?);
        Ok(())
    }

    fn add_node(&mut self, index: usize) -> Outcome {
        let (node, zone) =
            (format!("node-{index:05}.compute.internal"), format!("zone-{}", index % ZONES));
        self.add(Kind::Node, "", &node, json!({"metadata": {"labels": {HOST: node, ZONE: zone}}}))?;
        let drivers = json!([{"name": DRIVER, "allocatable": {"count": 25}}]);
        self.add(Kind::CsiNode, "", &node, json!({"spec": {"drivers": drivers}}))?;
        let topology = json!({"matchLabels": {HOST: node}});
        let pool =
            json!({"storageClassName": "metered", "nodeTopology": topology, "capacity": "1Ti"});
        self.add(Kind::Capacity, "storage", &node, pool)?;
        let mut local = volume("local", HOST, &node);
        local["spec"]["local"] = json!({"path": "/dev/nvme1n1"});
        self.add(Kind::PersistentVolume, "", &format!("local-{index}"), local)?;

        for slot in 0..VOLUMES_PER_NODE {
            let name = format!("data-{index}-{slot}");
            self.add_bound(&name, &zone)?;
            self.add(Kind::Pod, "apps", &name, pod(&name, &node))?;
            let attachment = source::attachment_name(&source::csi_volume(DRIVER, &name), &node);
            let spec = json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": name}});
            let object = json!({"spec": spec, "status": {"attached": true}});
            self.add(Kind::Attachment, "", &attachment.ok_or("it is not a CSI volume")?, object)?;
        }
        Ok(())
    }

    fn add_bound(&mut self, name: &str, zone: &str) -> Outcome {
        let mut volume = volume("dynamic", ZONE, zone);
        volume["spec"]["csi"] = json!({"driver": DRIVER, "volumeHandle": name});
        volume["spec"]["claimRef"] = json!({"namespace": "apps", "name": name});
        volume["status"]["phase"] = "Bound".into();
        self.add(Kind::PersistentVolume, "", name, volume)?;
        let mut claim = claim("dynamic");
        claim["spec"]["volumeName"] = name.into();
        claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
        self.add(Kind::Claim, "apps", name, claim)
    }

    fn add_class(&mut self, name: &str, provisioner: &str) -> Outcome {
        let class =
            json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
        self.add(Kind::Class, "", name, class)?;
        self.add(Kind::Claim, "apps", name, claim(name))
    }
}

fn volume(class: &str, label: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": label, "operator": "In", "values": [value]}]});
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "100Gi"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    json!({"spec": spec, "status": {"phase": "Available"}})
}

fn claim(class: &str) -> Value {
    let resources = json!({"requests": {"storage": "100Gi"}});
    json!({"spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": resources}})
}

fn pod(claim: &str, node: &str) -> Value {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    json!({"metadata": {"namespace": "apps", "name": "new"}, "spec": {"nodeName": node, "volumes": volumes}})
}

fn median(mut round: impl FnMut()) -> Duration {
    let time = |_| {
        let start = Instant::now();
        round();
        start.elapsed()
    };
    let mut times: Vec<_> = (0..ROUNDS).map(time).collect();
    times.sort();
    times[ROUNDS / 2]
}

fn main() -> Outcome {
    let nodes = std::env::args().nth(1).map_or(Ok(5000), |count| count.parse::<usize>())?;
    let mut fleet = Fleet(Cache::default());
    fleet.add_class("dynamic", DRIVER)?;
    fleet.add_class("local", "kubernetes.io/no-provisioner")?;
    fleet.add_class("metered", "pool.example.com")?;
    fleet.add(
        Kind::CsiDriver,
        "",
        "pool.example.com",
        json!({"spec": {"storageCapacity": true}}),
    )?;
    fleet.add_bound("bound", "zone-0")?;
    (0..nodes).try_for_each(|index| fleet.add_node(index))?;
    fleet.0.settle();

    println!(
        "{nodes} nodes, {} attached volumes; the median of {ROUNDS} rounds",
        nodes * VOLUMES_PER_NODE
    );
    println!(
        "{:<10}{:<10}{:>10}{:>12}{:>14}",
        "CLAIM", "RULES", "FEASIBLE", "FILTER", "WITH REPLY"
    );
    for (claim, feasible) in
        [("bound", nodes.div_ceil(ZONES)), ("dynamic", nodes), ("local", nodes), ("metered", nodes)]
    {
        let pod = Candidate::new(&serde_json::from_value(pod(claim, ""))?);
        for rules in [Rules::Strict, Rules::Upstream] {
            let filter = || {
                let fit =
                    SchedulingState::new(&fleet.0, rules).filter(&pod, None, &Victims::default());
                assert_eq!(fit.feasible.len(), feasible, "{claim}");
                fit
            };
            let alone = median(|| drop(black_box(filter())));
            let encoded =
                median(|| drop(black_box(pod_fit(&pod, &filter(), false).encode_to_vec())));
            let rules = format!("{rules:?}").to_lowercase();
            println!("{claim:<10}{rules:<10}{feasible:>10}{alone:>12.2?}{encoded:>14.2?}");
        }
    }
    Ok(())
}

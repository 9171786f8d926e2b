//! Plans for small clusters. The nodes whose names start with `old` are the ones that go.

mod any_order;
mod constraints;
mod pods;
mod room;
mod views;

use jiff::Timestamp;
use moorage_model::selector::ZONE;
use moorage_proto::volumecache::v1::{Disruption, PlanResponse, PlanVerdict, PodOutcome, PodPlan};
use serde_json::{Value, json};

use super::*;
use crate::cache::Cache;
use crate::findings::{ClusterState, Gaps, Releases};
use crate::placement::tests::{self as parts, HOST};
use crate::samples::{self, with};

const EVERYTHING: Listing = Listing { pods: 5000, names: true };

/// Objects, and what was not looked at.
#[derive(Clone, Default)]
struct World {
    objects: Vec<Value>,
    gaps: Gaps,
}

impl World {
    /// With nodes of these names, zones and attach limits.
    fn new(nodes: &[(&str, &str, i32)]) -> Self {
        let mut world = Self { objects: parts::classes().into(), ..Self::default() };
        for (name, zone, limit) in nodes {
            world.add(parts::node(name, *limit));
            world.patch("Node", name, json!({"metadata": {"labels": {ZONE: zone}}}));
        }
        world
    }

    fn add(&mut self, objects: impl IntoIterator<Item = Value>) -> &mut Self {
        self.objects.extend(objects);
        self
    }

    fn patch(&mut self, kind: &str, name: &str, patch: Value) -> &mut Self {
        let mut objects = self.objects.iter_mut();
        let object =
            objects.rfind(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap();
        *object = with(object.take(), patch);
        self
    }

    fn spec(&mut self, pod: &str, spec: Value) -> &mut Self {
        self.patch("Pod", pod, json!({"spec": spec}))
    }

    /// Adds a running pod `APP-N` of the Deployment `APP` that names `claims`.
    fn user(&mut self, name: &str, node: &str, claims: &[&str]) -> &mut Self {
        let labels = json!({"app": name.split('-').next()});
        let rest = json!({"metadata": {"labels": labels}, "status": {"phase": "Running"}});
        self.add([with(parts::pod(name, node, claims), rest)]).owner(name, "Deployment")
    }

    /// The same with claims `NAME.0` and so on, whose volumes are in `zone` unless that is empty.
    fn pod(&mut self, name: &str, node: &str, zone: &str, volumes: usize) -> &mut Self {
        let claims: Vec<_> = (0..volumes).map(|index| format!("{name}.{index}")).collect();
        for claim in &claims {
            self.add(parts::bound(claim));
            if !zone.is_empty() {
                self.pin(claim, ZONE, zone);
            }
        }
        self.user(name, node, &Vec::from_iter(claims.iter().map(String::as_str)))
    }

    fn pin(&mut self, volume: &str, key: &str, value: &str) -> &mut Self {
        let spec = json!({"nodeAffinity": {"required": one_of(key, &[value])}});
        self.patch("PersistentVolume", volume, json!({"spec": spec}))
    }

    fn owner(&mut self, pod: &str, kind: &str) -> &mut Self {
        let owner = json!({"kind": kind, "name": pod.split('-').next(), "controller": true});
        self.patch("Pod", pod, json!({"metadata": {"ownerReferences": [owner]}}))
    }

    /// Gives a pod an ephemeral volume of `class`, whose present volume is on the node `old`.
    fn ephemeral(&mut self, pod: &str, class: &str, gibibytes: u32) -> &mut Self {
        let name = format!("{pod}-tmp");
        let owner = json!({"kind": "Pod", "uid": format!("uid-{pod}"), "controller": true});
        let claim = parts::bound_to(parts::waiting(&name, class, gibibytes), &name);
        let claim = with(claim, json!({"metadata": {"ownerReferences": [owner]}}));
        let record = self.objects.iter_mut().rfind(|it| it["metadata"]["name"] == pod).unwrap();
        record["spec"]["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "tmp", "ephemeral": {}}));
        self.add([claim, parts::kept_for(parts::free(&name, "old", gibibytes), &name)])
    }

    fn repel(&mut self, pod: &str, app: &str, key: &str) -> &mut Self {
        let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key});
        self.spec(pod, json!({"affinity": {"podAntiAffinity": required(json!([term]))}}))
    }

    fn spread(&mut self, pod: &str, more: Value) -> &mut Self {
        let constraint = json!({
            "labelSelector": {"matchLabels": {"app": pod.split('-').next()}},
            "topologyKey": ZONE,
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
        });
        self.spec(pod, json!({"topologySpreadConstraints": [with(constraint, more)]}))
    }

    fn input(&self, disruption: Disruption, nodes: &Nodes<'_>) -> Result<PlanInput, PlanError> {
        let (cache, releases) = (&Cache::of(self.objects.clone()), &Releases::default());
        let state = ClusterState { cache, gaps: &self.gaps, releases, now: Timestamp::UNIX_EPOCH };
        PlanInput::take(state, disruption, nodes)
    }

    fn plan(&self, disruption: Disruption) -> PlanResponse {
        let nodes = self.objects.iter().filter(|it| it["kind"] == "Node");
        let names = nodes.filter_map(|it| it["metadata"]["name"].as_str());
        let old: Vec<_> = names.filter(|it| it.starts_with("old")).map(String::from).collect();
        self.input(disruption, &Nodes::Named(&old)).unwrap().plan(EVERYTHING, None)
    }

    fn drain(&self) -> PlanResponse {
        self.plan(Disruption::Drain)
    }

    /// Each pod of a drain with its outcome and reason.
    fn fates(&self) -> String {
        let fate = |pod: &PodPlan| {
            let reason = format!(" {:?}", pod.reason()).replace(" Unspecified", "");
            format!("{} {:?}{reason}", name(pod), pod.outcome())
        };
        Vec::from_iter(self.drain().pods.iter().map(fate)).join(", ")
    }
}

fn name(pod: &PodPlan) -> &str {
    &pod.pod.as_ref().unwrap().name
}

/// How many pods are stranded, are uncertain, and move.
fn counts(plan: &PlanResponse) -> [i32; 3] {
    [plan.stranded_count, plan.uncertain_count, plan.moving_count]
}

fn one_of(key: &str, values: &[&str]) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]})
}

fn required(rule: Value) -> Value {
    json!({"requiredDuringSchedulingIgnoredDuringExecution": rule})
}

fn two_nodes() -> World {
    World::new(&[("old", "east", 9), ("a", "east", 9)])
}

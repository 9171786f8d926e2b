//! The pods to place, and those that are already on the nodes.

use moorage_e2e::{With, objects};
use serde_json::{Value, json};

use super::backend::InTree;
use super::draft::{Draft, SEED_LABEL, terminating, uid};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Neighbour,
    Candidate,
}

impl Draft {
    pub(super) fn add_neighbours(&mut self) {
        for _ in 0..self.dice.between(1, 6) {
            let name = self.name("neighbour");
            let node = self.node_or_ghost();
            let state = match self.dice.between(0, 11) {
                0 => json!({"status": {"phase": "Succeeded"}}),
                1 => json!({"status": {"phase": "Failed"}}),
                2 => terminating(),
                3..=5 => json!({"status": {"phase": "Running"}}),
                _ => json!({}),
            };
            let pod = self.pod(&name, Role::Neighbour).with(json!({"spec": {"nodeName": node}}));
            self.objects.push(pod.with(state));
        }
    }

    /// Adds a pod to place, and returns its key.
    pub(super) fn add_candidate(&mut self) -> String {
        let name = self.name("candidate");
        let selector = json!({"spec": {"nodeSelector": {SEED_LABEL: self.namespace}}});
        let pod = self.pod(&name, Role::Candidate).with(selector);
        self.objects.push(pod);
        self.key(&name)
    }

    fn pod(&mut self, name: &str, role: Role) -> Value {
        let volumes: Vec<_> = (0..self.dice.pick(&[1, 1, 1, 2, 2, 3]))
            .map(|index| {
                let volume = format!("v{index}");
                self.pod_volume(name, &volume, role).with(json!({"name": volume}))
            })
            .collect();
        objects::pending_pod(&self.key(name), &[])
            .with(json!({"metadata": {"uid": uid(name)}, "spec": {"volumes": volumes}}))
    }

    fn pod_volume(&mut self, pod: &str, volume: &str, role: Role) -> Value {
        let bound = if role == Role::Neighbour { 0.8 } else { 0.4 };
        if self.dice.feature("inline", 0.25) {
            return self.inline_source();
        }
        if self.dice.feature("ephemeral", 0.12) {
            return self.ephemeral_source(pod, volume, role, bound);
        }
        // The API does not let a pod name the claim of its own ephemeral volume.
        let own = format!("{pod}-");
        let usable: Vec<_> = self.claims.iter().filter(|c| !c.starts_with(&own)).cloned().collect();
        let claim = if self.dice.feature("missing claim", 0.02) {
            self.name("gone")
        } else if !usable.is_empty() && self.dice.chance(0.3) {
            self.dice.pick(&usable)
        } else {
            let claim = self.name("claim");
            self.add_claim(&claim, json!({}), bound);
            self.claims.push(claim.clone());
            claim
        };
        json!({"persistentVolumeClaim": {"claimName": claim, "readOnly": self.dice.chance(0.2)}})
    }

    fn ephemeral_source(&mut self, pod: &str, volume: &str, role: Role, bound: f64) -> Value {
        let owner = json!({
            "apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid(pod), "controller": true,
        });
        let owners = match (role, self.dice.between(0, 11)) {
            (_, 0) => None,
            (Role::Candidate, 1) => Some(self.dice.pick(&[
                json!([]),
                json!([owner.clone().with(json!({"controller": false}))]),
                json!([owner.with(json!({"uid": "an-earlier-pod"}))]),
            ])),
            _ => Some(json!([owner])),
        };
        if let Some(owners) = owners {
            let claim = format!("{pod}-{volume}");
            self.add_claim(&claim, json!({"ownerReferences": owners}), bound);
            self.claims.push(claim);
        }
        // The filters read the claim, never its template.
        let spec = &objects::claim("template", "template")["spec"];
        json!({"ephemeral": {"volumeClaimTemplate": {"spec": spec}}})
    }

    fn inline_source(&mut self) -> Value {
        let disk = format!("{}-shared{}", self.namespace, self.dice.pick(&[1, 1, 1, 2]));
        let (zone, read_only) = (self.maybe_zone(), self.dice.chance(0.4));
        let kind = if self.dice.chance(0.7) { self.usual_inline } else { self.dice.between(0, 11) };
        match kind {
            0..=3 => self.in_tree.source(&disk, zone, read_only),
            4 | 5 => self.dice.pick(&[InTree::Ebs, InTree::Gce]).source(&disk, zone, read_only),
            6 | 7 => json!({"iscsi": {
                "targetPortal": self.dice.pick(&["a.example.com", "b.example.com"]),
                "iqn": format!("iqn.2001-04.com.example:{disk}"),
                "lun": self.dice.between(0, 1),
                "readOnly": read_only,
            }}),
            8 | 9 => json!({"rbd": {
                "monitors": self.dice.several(&["a.example.com", "b.example.com"], 2),
                "pool": self.dice.pick(&[None, Some("rbd"), Some("rbd"), Some("cold")]),
                "image": disk,
                "readOnly": read_only,
            }}),
            10 => json!({"csi": {"driver": self.driver}}),
            _ => json!({"emptyDir": {}}),
        }
    }
}

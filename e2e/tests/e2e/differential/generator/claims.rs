//! Claims: bound, waiting for their first consumer, or broken.

use moorage_e2e::{With, objects};
use serde_json::{Value, json};

use super::draft::{Draft, terminating, uid};
use super::volumes::BETA_CLASS;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

impl Draft {
    /// Adds a claim with `metadata` merged in, and whatever volume goes with it. It is bound with
    /// the probability `bound`.
    pub(super) fn add_claim(&mut self, name: &str, metadata: Value, bound: f64) {
        let claim = if self.dice.feature("broken claim", 0.05) {
            self.broken_claim(name)
        } else if self.dice.chance(bound) {
            self.bound_claim(name)
        } else {
            self.waiting_claim(name)
        };
        let claim = claim.with(json!({"metadata": {"uid": uid(name)}}));
        self.objects.push(claim.with(json!({"metadata": metadata})));
    }

    fn bound_claim(&mut self, name: &str) -> Value {
        let volume = self.add_bound_volume(name);
        let class = if self.dice.chance(0.5) { self.dice.pick(&self.classes) } else { "".into() };
        let claim = objects::bound_claim(&self.key(name), &volume)
            .with(json!({"spec": {"storageClassName": class, "accessModes": self.access_modes()}}));
        // The filters go by the annotation, and a status costs a write.
        if self.dice.chance(0.2) { claim } else { claim.with(json!({"status": null})) }
    }

    fn waiting_claim(&mut self, name: &str) -> Value {
        // The static class has the most rules.
        let class = self.classes[self.dice.pick(&[0, 0, 1, 1, 2])].clone();
        let gibibytes = self.dice.pick(&[1, 1, 2, 2, 3, 4]);
        let mut claim = objects::claim(&self.key(name), &class).with(json!({"spec": {
            "accessModes": self.access_modes(),
            "resources": {"requests": {"storage": self.dice.size(gibibytes)}},
        }}));
        if self.dice.feature("beta class", 0.1) {
            claim = claim.with(json!({
                "metadata": {"annotations": {BETA_CLASS: class}},
                "spec": {"storageClassName": null},
            }));
        }
        if self.dice.feature("selected node", 0.12) {
            let annotations = json!({SELECTED_NODE: self.node_or_ghost()});
            claim = claim.with(json!({"metadata": {"annotations": annotations}}));
        }
        if self.dice.feature("selector", 0.2) {
            claim["spec"]["selector"] = self.volume_selector();
        }
        if self.dice.feature("block", 0.15) {
            claim["spec"]["volumeMode"] = json!("Block");
        }
        if self.dice.feature("attributes", 0.2) {
            claim["spec"]["volumeAttributesClassName"] =
                json!(self.dice.pick(&["fast", "slow", ""]));
        }
        if self.dice.feature("pre-bound", 0.15) {
            self.add_prebound_volume(name, &class);
        }
        claim
    }

    fn volume_selector(&mut self) -> Value {
        let expression =
            |fields: Value| json!({"matchExpressions": [json!({"key": "tier"}).with(fields)]});
        self.dice.pick(&[
            json!({}),
            json!({"matchLabels": {"tier": "gold"}}),
            expression(json!({"operator": "In", "values": ["gold", "silver"]})),
            expression(json!({"operator": "NotIn", "values": ["gold"]})),
            expression(json!({"operator": "Exists"})),
            expression(json!({"operator": "DoesNotExist"})),
        ])
    }

    /// A volume whose `claimRef` names `claim`, though it need not suit it.
    fn add_prebound_volume(&mut self, claim: &str, class: &str) {
        let class = if self.dice.chance(0.85) { class } else { "overruled" };
        let gibibytes = self.dice.between(1, 6);
        let earlier_claim = json!("11111111-2222-3333-4444-555555555555");
        let uid =
            self.dice.pick(&[Value::Null, json!(uid(claim)), json!(uid(claim)), earlier_claim]);
        let volume = self.unbound_volume(class, gibibytes).with(json!({
            "spec": {"claimRef": {"namespace": self.namespace, "name": claim, "uid": uid}},
            "status": {"phase": self.dice.pick(&["Available", "Available", "Bound", "Released"])},
        }));
        let deleted = self.dice.chance(0.1);
        self.objects.push(if deleted { volume.with(terminating()) } else { volume });
    }

    fn broken_claim(&mut self, name: &str) -> Value {
        let key = self.key(name);
        match self.dice.between(0, 7) {
            0 => self.bound_claim(name).with(json!({"status": {"phase": "Lost"}})),
            1 => self.bound_claim(name).with(terminating()),
            2 => self.waiting_claim(name).with(terminating()),
            // The controller has not finished binding it.
            3 => self.bound_claim(name).with(json!({"metadata": {"annotations": null}})),
            4 => objects::bound_claim(&key, &self.name("gone"))
                .with(json!({"spec": {"storageClassName": self.dice.pick(&self.classes)}})),
            5 => objects::claim(&key, &self.name("gone")),
            6 => objects::claim(&key, ""),
            _ => {
                let class = self.name("immediate");
                let immediate = json!({"volumeBindingMode": "Immediate"});
                self.objects.push(objects::storage_class(&class, self.driver).with(immediate));
                objects::claim(&key, &class)
            }
        }
    }
}

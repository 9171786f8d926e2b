//! Classes with their capacity and free volumes, bound volumes, and attachments.

use moorage_e2e::{With, objects};
use serde_json::{Value, json};

use super::draft::{Draft, terminating};
use super::nodes::ZONES;

pub const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

impl Draft {
    pub(super) fn add_classes(&mut self) {
        let cloud = self.dice.pick(&[self.in_tree.plugin(), self.in_tree.driver()]);
        for provisioner in ["kubernetes.io/no-provisioner", self.driver, cloud] {
            let name = self.name("class");
            let mut class = objects::storage_class(&name, provisioner);
            if self.dice.feature("allowed topologies", 0.3) {
                class["allowedTopologies"] = self.allowed_topologies();
            }
            self.objects.push(class);

            let is_static = provisioner == "kubernetes.io/no-provisioner";
            let free = if is_static { self.dice.between(2, 6) } else { self.dice.between(0, 1) };
            for gibibytes in self.dice.shuffled(&[1, 2, 3, 4, 5, 6]).into_iter().take(free) {
                self.add_free_volume(&name, gibibytes);
            }
            let reports = if is_static { 0 } else { self.dice.between(0, 3) };
            for _ in 0..reports {
                self.add_capacity(&name);
            }
            self.classes.push(name);
        }
    }

    fn add_capacity(&mut self, class: &str) {
        let mut fields = json!({"storageClassName": class, "nodeTopology": self.node_topology()});
        for (field, probability) in [("capacity", 0.9), ("maximumVolumeSize", 0.3)] {
            if self.dice.chance(probability) {
                let gibibytes = self.dice.between(0, 6);
                fields[field] = json!(self.dice.size(gibibytes));
            }
        }
        let name = self.name("capacity");
        let key = self.key(&name);
        self.objects.push(objects::object("storage.k8s.io/v1", "CSIStorageCapacity", &key, fields));
    }

    fn add_free_volume(&mut self, class: &str, gibibytes: usize) {
        let mut volume = self.unbound_volume(class, gibibytes);
        if self.dice.feature("unavailable volume", 0.12) {
            let phase = self.dice.pick(&["Pending", "Released", "Failed", "Bound"]);
            let promised = json!({"namespace": self.namespace, "name": "someone-else"});
            volume = volume.with(self.dice.pick(&[
                json!({"status": {"phase": phase}}),
                json!({"spec": {"claimRef": promised}}),
                terminating(),
            ]));
        }
        if self.dice.feature("twins", 0.25) {
            let twin = json!({"metadata": {"name": self.name("pv")}});
            self.objects.push(volume.clone().with(twin));
        }
        self.objects.push(volume);
    }

    /// An available volume, with any of the traits that static matching looks at.
    pub(super) fn unbound_volume(&mut self, class: &str, gibibytes: usize) -> Value {
        let name = self.name("pv");
        let mut volume = self.volume(&name, 0.85).with(json!({"spec": {
            "storageClassName": class,
            "capacity": {"storage": self.dice.size(gibibytes)},
            "accessModes": self.access_modes(),
        }}));
        if self.dice.feature("beta class", 0.1) {
            let other = self.dice.pick(&[Value::Null, json!("overruled")]);
            volume = volume.with(json!({
                "metadata": {"annotations": {BETA_CLASS: class}},
                "spec": {"storageClassName": other},
            }));
        }
        if self.dice.chance(0.7) {
            let tier = self.dice.pick(&["gold", "silver"]);
            volume = volume.with(json!({"metadata": {"labels": {"tier": tier}}}));
        }
        if self.dice.feature("block", 0.15) {
            volume["spec"]["volumeMode"] = json!("Block");
        }
        if volume["spec"]["csi"].is_object() && self.dice.feature("attributes", 0.2) {
            volume["spec"]["volumeAttributesClassName"] = json!(self.dice.pick(&["fast", "slow"]));
        }
        volume
    }

    pub(super) fn access_modes(&mut self) -> Vec<&'static str> {
        if self.dice.feature("ReadWriteOncePod", 0.15) {
            return vec!["ReadWriteOncePod"];
        }
        if self.dice.feature("access modes", 0.25) {
            return self.dice.several(&["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany"], 3);
        }
        vec!["ReadWriteOnce"]
    }

    /// Adds a volume that is bound to `claim`, and returns its name.
    pub(super) fn add_bound_volume(&mut self, claim: &str) -> String {
        let name = self.name("pv");
        let volume = self.volume(&name, 0.5).with(json!({
            "spec": {"claimRef": {"namespace": self.namespace, "name": claim}},
            // The filters do not read it, and it costs a write.
            "status": self.dice.chance(0.2).then(|| json!({"phase": "Bound"})),
        }));
        let own = volume["spec"]["csi"]["driver"] == self.driver;
        let attacher = if own { self.driver } else { self.in_tree.driver() };
        self.bound_volumes.push((name.clone(), attacher));
        self.objects.push(volume);
        name
    }

    /// A volume of any source, which has a node affinity with the probability `pinned`.
    fn volume(&mut self, name: &str, pinned: f64) -> Value {
        let (disk, zone) = (self.disk(), self.maybe_zone());
        let source = match self.dice.between(0, 9) {
            0..=3 => json!({"csi": {"driver": self.driver, "volumeHandle": disk}}),
            4..=7 => self.in_tree.source(&disk, zone, false),
            8 => {
                let handle = self.in_tree.handle(&disk, zone);
                json!({"csi": {"driver": self.in_tree.driver(), "volumeHandle": handle}})
            }
            _ => json!({"hostPath": {"path": "/data"}}),
        };
        let mut volume = objects::pv(name, "", "")
            .with(json!({"spec": {"csi": null}}))
            .with(json!({"spec": source}));
        if self.dice.chance(pinned) {
            volume["spec"]["nodeAffinity"] = self.node_affinity();
        }
        if self.dice.feature("zone labels", 0.3) {
            volume["metadata"]["labels"] = json!(self.zone_labels());
        }
        volume
    }

    /// A disk's name. A few are drawn again and again, so that one disk comes under several names.
    pub(super) fn disk(&mut self) -> String {
        if self.dice.chance(0.4) {
            return format!("{}-shared{}", self.namespace, self.dice.between(1, 2));
        }
        self.name("disk")
    }

    pub(super) fn maybe_zone(&mut self) -> Option<&'static str> {
        self.dice.pick(&[None, None, Some(ZONES[0]), Some(ZONES[1])])
    }

    /// Attaches volumes anywhere, whether or not a pod there uses them.
    pub(super) fn add_attachments(&mut self) {
        for (volume, attacher) in self.bound_volumes.clone() {
            if !self.dice.feature("attachments", 0.25) {
                continue;
            }
            let node = self.node_or_ghost();
            let attached = self.dice.chance(0.5).then(|| json!({"attached": true}));
            let attachment = objects::attachment(&volume, attacher, &volume, &node)
                .with(json!({"status": attached}));
            let oddity = match self.dice.between(0, 11) {
                0 => json!({"spec": {"source": {"persistentVolumeName": self.name("gone")}}}),
                1 => json!({"spec": {"attacher": self.driver}}),
                2 => json!({"spec": {"source": {
                    "persistentVolumeName": null,
                    "inlineVolumeSpec": {
                        "accessModes": ["ReadWriteOnce"],
                        "csi": {"driver": attacher, "volumeHandle": self.disk()},
                    },
                }}}),
                3 | 4 => terminating(),
                _ => json!({}),
            };
            self.objects.push(attachment.with(oddity));
        }
    }
}

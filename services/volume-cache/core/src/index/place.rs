//! Which nodes can reach a PersistentVolume: by its node affinity, and by its zone labels.

use moorage_model::Name;
use moorage_model::selector::{
    BETA_REGION, BETA_ZONE, Labels, REGION, Requirement, Selector, Term, Test, ZONE, ZONE_SEPARATOR,
};

use super::topology::{NodeSet, Topology};
use crate::objects::PersistentVolume;
use crate::rules::Rules;

/// Each label that ties a volume down, with the node label that stands in where a node lacks it.
const ZONE_LABELS: [(&str, Option<&str>); 4] =
    [(ZONE, None), (REGION, None), (BETA_ZONE, Some(ZONE)), (BETA_REGION, Some(REGION))];

/// A description of some nodes. Things in equal places are reached by the same nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    affinity: Option<Selector>,
    zones: Labels,
}

impl Place {
    /// The nodes that match `selector`.
    pub fn of(selector: &Selector) -> Self {
        Self { affinity: Some(selector.clone()), ..Self::default() }
    }

    /// The nodes that a volume's node affinity allows. kube-scheduler ignores its `matchFields`.
    pub fn of_affinity(volume: &PersistentVolume, rules: Rules) -> Self {
        let by_labels = |term: &Term| Term { labels: term.labels.clone(), fields: Vec::new() };
        let affinity = volume.affinity.as_ref().map(|affinity| match rules {
            Rules::Strict => affinity.clone(),
            Rules::Upstream => affinity.terms().iter().map(by_labels).collect(),
        });
        Self { affinity, ..Self::default() }
    }

    /// The nodes that a volume's zone and region labels allow.
    pub fn of_zones(volume: &PersistentVolume) -> Self {
        let is_zone = |key: &str| ZONE_LABELS.iter().any(|(zone, _)| *zone == key);
        let zones = volume.labels.iter().filter(|(key, _)| is_zone(key)).cloned().collect();
        Self { affinity: None, zones }
    }

    /// The nodes that can reach a volume, by whichever form of its zone they have: CSI migration
    /// rewrites the old label in an affinity to the current one, or to the driver's own.
    pub fn of_bound(volume: &PersistentVolume) -> Self {
        let driver_label = volume.source.migration.and_then(|it| it.plugin.zone_label());
        let affinity = volume.affinity.as_ref().map(|affinity| {
            let mut terms = affinity.terms().to_vec();
            let renames =
                [(BETA_ZONE, Some(ZONE)), (BETA_REGION, Some(REGION)), (ZONE, driver_label)];
            for (old, new) in renames.into_iter().filter_map(|(old, new)| Some((old, new?))) {
                let has_old = |term: &&Term| term.labels.iter().any(|rule| *rule.key == *old);
                let mut renamed: Vec<_> = terms.iter().filter(has_old).cloned().collect();
                rename(&mut renamed, old, new);
                terms.append(&mut renamed);
            }
            terms.into_iter().collect()
        });
        Self { affinity, ..Self::of_zones(volume) }
    }

    /// The nodes for which a claim may take a volume. kube-scheduler ignores its zone labels.
    pub fn of_unbound(volume: &PersistentVolume, rules: Rules) -> Self {
        let place = Self::of_affinity(volume, rules);
        match rules {
            Rules::Strict => Self { zones: Self::of_zones(volume).zones, ..place },
            Rules::Upstream => place,
        }
    }

    /// An in-tree volume's affinity as its CSI driver has it, with `driver_label` for the zone. If
    /// the affinity names no zone, the volume's own zone label supplies one.
    pub fn translated(self, labels: &Labels, driver_label: &str) -> Self {
        let mut terms = self.affinity.as_ref().map_or_else(Vec::new, |it| it.terms().to_vec());
        let rules_on = |key: &'static str| {
            terms.iter().flat_map(|term| &term.labels).filter(move |it| *it.key == *key)
        };
        let in_affinity = [ZONE, BETA_ZONE].into_iter().find(|key| rules_on(key).next().is_some());
        let in_labels = || [ZONE, BETA_ZONE].into_iter().find(|key| labels.get(key).is_some());
        let Some(zone_label) = in_affinity.or_else(in_labels) else { return self };

        if rules_on(zone_label).any(has_values) {
            rename(&mut terms, zone_label, driver_label);
        } else {
            let zones = labels.get(zone_label).into_iter().flat_map(|it| it.split(ZONE_SEPARATOR));
            let zones: Box<[_]> = zones.filter_map(Name::non_empty).collect();
            if !zones.is_empty() {
                terms.extend(self.affinity.is_none().then(Term::default));
                let rule = Requirement { key: Name::new(driver_label), test: Test::In(zones) };
                terms.iter_mut().for_each(|term| term.labels.push(rule.clone()));
            }
        }
        let mut rules = terms.iter().flat_map(|term| &term.labels);
        if zone_label == BETA_ZONE && rules.any(|it| *it.key == *BETA_REGION && has_values(it)) {
            rename(&mut terms, BETA_REGION, REGION);
        }
        if terms.is_empty() {
            self
        } else {
            Self { affinity: Some(terms.into_iter().collect()), ..self }
        }
    }

    /// The nodes that are in this place.
    pub fn nodes(&self, topology: &Topology) -> NodeSet {
        let mut nodes =
            self.affinity.as_ref().map_or_else(|| topology.all(), |it| topology.matching(it));
        for (key, stand_in) in ZONE_LABELS {
            let Some(label) = self.zones.get(key) else { continue };
            let zones = || label.split(ZONE_SEPARATOR);
            // Kubernetes ignores a label that it cannot read.
            if zones().any(str::is_empty) {
                continue;
            }
            let mut allowed =
                stand_in.map_or_else(|| topology.none(), |it| topology.with_value(it, zones()));
            allowed.difference_with(&topology.with_key(key));
            allowed.union_with(&topology.with_value(key, zones()));
            allowed.union_with(&unzoned(topology));
            nodes.intersect_with(&allowed);
        }
        nodes
    }
}

/// A node with no zone or region label at all is taken to be in a cluster of one zone.
fn unzoned(topology: &Topology) -> NodeSet {
    let mut nodes = topology.all();
    for (key, _) in ZONE_LABELS {
        nodes.difference_with(&topology.with_key(key));
    }
    nodes
}

fn has_values(rule: &Requirement) -> bool {
    !matches!(rule.test, Test::Exists | Test::DoesNotExist)
}

fn rename(terms: &mut [Term], old: &str, new: &str) {
    for rule in terms.iter_mut().flat_map(|term| &mut term.labels).filter(|rule| *rule.key == *old)
    {
        rule.key = Name::new(new);
    }
}

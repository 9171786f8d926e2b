//! The names of the nodes and zones that a PersistentVolume is tied to, for people.

use moorage_model::Name;
use moorage_model::selector::{BETA_ZONE, Labels, Selector, Test, ZONE, ZONE_SEPARATOR};

/// What says where a PersistentVolume is.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    pub affinity: Option<&'a Selector>,
    pub labels: &'a Labels,
}

impl<'a> Location<'a> {
    /// The values that the affinity asks of the labels and fields that pass `wanted`.
    fn values(self, wanted: fn(&str) -> bool) -> Vec<&'a str> {
        let terms = self.affinity.into_iter().flat_map(Selector::terms);
        let rules = terms.flat_map(|term| term.labels.iter().chain(&term.fields));
        let asked = rules.filter_map(|rule| match &rule.test {
            Test::In(values) if wanted(&rule.key) => Some(values),
            _ => None,
        });
        let mut values: Vec<_> =
            asked.flatten().map(Name::as_str).filter(|it| !it.is_empty()).collect();
        values.dedup();
        values
    }

    /// The nodes that the volume is tied to by name. Local drivers have labels of their own for that.
    pub fn hosts(self) -> Vec<&'a str> {
        self.values(|key| {
            key == "metadata.name"
                || ["/hostname", "/node", "/nodename"].iter().any(|it| key.ends_with(it))
        })
    }

    /// The zones that the volume is tied to. Cloud drivers have labels of their own for that.
    pub fn zones(self) -> Vec<&'a str> {
        let mut zones = self.values(|key| key.ends_with("/zone"));
        if zones.is_empty() {
            let label = self.labels.get(ZONE).or_else(|| self.labels.get(BETA_ZONE));
            zones.extend(label.into_iter().flat_map(|zones| zones.split(ZONE_SEPARATOR)));
        }
        zones
    }

    /// The best names for where the volume is.
    pub fn places(self) -> Vec<&'a str> {
        let named = [self.hosts(), self.zones(), self.values(|_| true)];
        named.into_iter().find(|names| !names.is_empty()).unwrap_or_else(|| vec!["a place"])
    }
}

//! The kinds that were not looked at, and what that leaves unjudged.

use std::collections::BTreeSet;

use moorage_model::Name;
use moorage_model::name::split_key;
use moorage_proto::volumecache::v1::Gap;

use crate::objects::Kind;

/// What a view of a cluster leaves out. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gaps {
    /// The kinds that were not looked at.
    pub kinds: BTreeSet<Kind>,
    /// The view is a dump, which may hold only some namespaces.
    pub dump: bool,
    /// The namespaces of which a dump holds at least one object, by kind.
    pub namespaces: BTreeSet<(Kind, Name)>,
    /// The optional kinds whose CRDs are not installed. They are gaps that hide nothing.
    #[doc(hidden)]
    pub not_served: BTreeSet<Kind>,
    /// How much was read of the kinds that were.
    #[doc(hidden)]
    pub extent: Extent,
}

/// How much of a cluster a view has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    /// All of it.
    #[default]
    Cluster,
    /// Of the namespaces, only this one.
    Namespace(Name),
    /// This namespace, and beyond it what one question needs. It answers no other question.
    Vicinity(Name),
}

impl Extent {
    /// Whether the namespace of `key` was read.
    pub fn holds(&self, key: &str) -> bool {
        match self {
            Self::Cluster => true,
            Self::Namespace(name) | Self::Vicinity(name) => **name == *split_key(key).0,
        }
    }
}

impl Gaps {
    /// Whether all of `kinds` were looked at, so that an absence means something.
    pub fn covers(&self, kinds: &[Kind]) -> bool {
        !kinds.iter().any(|kind| self.kinds.contains(kind))
    }

    /// A sentence to add where something rests on there being no object of `kind` in the namespace
    /// of `key`, and a dump may just have left that namespace out. Otherwise nothing.
    pub fn doubt(&self, kind: Kind, key: &str) -> String {
        let (namespace, _) = split_key(key);
        if !self.dump || self.namespaces.contains(&(kind, Name::new(namespace))) {
            return String::new();
        }
        let noun = kind.spelling().1;
        format!(
            " The dump has no {noun} in namespace {namespace}: if it left those out, this may be wrong."
        )
    }

    /// Each gap in words.
    pub fn describe(&self) -> Vec<Gap> {
        let gap = |kind: &Kind| {
            Some(Gap {
                kind: kind.spelling().1.into(),
                consequence: kind.unchecked()?.into(),
                not_served: self.not_served.contains(kind),
            })
        };
        // Most dumps have no Job or no snapshot. The Events say what those would, and a finding
        // that lacks one says so itself.
        let named = |kind: &&Kind| !self.dump || !kind.is_optional() || **kind == Kind::Event;
        let others = match &self.extent {
            Extent::Namespace(name) => Some(Gap {
                kind: "Namespace".into(),
                consequence: format!("anything outside namespace {name}"),
                not_served: false,
            }),
            _ => None,
        };
        self.kinds.union(&self.not_served).filter(named).filter_map(gap).chain(others).collect()
    }
}

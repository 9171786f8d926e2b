//! Views by name, with an index of the terms that each can be found under.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;

use foldhash::HashMap;
use moorage_model::Name;
use moorage_model::hash_table::make_room;

use crate::links::{Edit, Links, Span};

/// A view that a [`Table`] can hold.
pub trait View: PartialEq {
    /// Its unique name.
    fn name(&self) -> &Name;

    /// The terms that find it.
    fn terms(&self) -> impl Iterator<Item = (Facet, &Name)>;

    /// Whether this term is among them.
    #[doc(hidden)]
    fn has(&self, facet: Facet, name: &Name) -> bool {
        self.terms().any(|term| term == (facet, name))
    }

    /// Its terms, perhaps without some that `other` has too. The two leave out the same ones.
    #[doc(hidden)]
    fn terms_beside<'a>(
        &'a self,
        _other: Option<&'a Self>,
    ) -> impl Iterator<Item = (Facet, &'a Name)> {
        self.terms()
    }
}

/// Which index a term is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facet {
    PersistentVolume,
    Claim,
    Pod,
    Node,
    Driver,
    /// A volume is failing, or a node is missing. The term's name is empty.
    Troubled,
    /// No pod uses a volume. The term's name is empty.
    #[doc(hidden)]
    Unused,
}

const FACETS: usize = Facet::Unused as usize + 1;

/// The name in a [`Facet::Troubled`] term.
pub(super) static NO_NAME: Name = Name::EMPTY;

/// Something that views can be found by, such as the node `a`.
pub type Term = (Facet, Name);

/// Conditions on views, all of which must hold.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The view has this name.
    pub name: Option<Name>,
    /// The view has each of these terms.
    pub terms: Vec<Term>,
}

impl Filter {
    /// Whether a view meets the conditions.
    pub fn accepts(&self, view: &impl View) -> bool {
        self.name.as_ref().is_none_or(|name| name == view.name())
            && self.terms.iter().all(|(facet, name)| view.has(*facet, name))
    }
}

/// A view before and after.
#[derive(Debug)]
pub struct Change<V> {
    /// Absent if the view is new.
    pub old: Option<Arc<V>>,
    /// Absent if the view is gone.
    pub new: Option<Arc<V>>,
}

/// The views of one kind.
#[derive(Debug)]
pub struct Table<V> {
    views: HashMap<Name, Arc<V>>,
    /// The same views, for lists. Names share long prefixes, which makes a search of this slow.
    in_order: BTreeMap<Name, Arc<V>>,
    indexes: [Links; FACETS],
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { views: HashMap::default(), in_order: BTreeMap::new(), indexes: Default::default() }
    }
}

impl<V: View> Table<V> {
    /// Puts `view` under `name`, and returns the change unless there is none.
    pub(crate) fn store(&mut self, name: &Name, view: Option<V>) -> Option<Change<V>> {
        if self.views.get(name).map(|old| &**old) == view.as_ref() {
            return None;
        }
        let new = view.map(Arc::new);
        let old = match &new {
            Some(new) => {
                self.in_order.insert(name.clone(), new.clone());
                make_room(&mut self.views).insert(name.clone(), new.clone())
            }
            None => {
                self.in_order.remove(name);
                self.views.remove(name)
            }
        };
        for (edit, view, other) in [(Edit::Unlink, &old, &new), (Edit::Link, &new, &old)] {
            for (facet, term) in view.iter().flat_map(|it| it.terms_beside(other.as_deref())) {
                self.indexes[facet as usize].edit(edit, term, name);
            }
        }
        Some(Change { old, new })
    }

    /// The view of this name.
    pub fn get(&self, name: &str) -> Option<&Arc<V>> {
        self.views.get(name)
    }

    /// The views that `filter` accepts with names in `span`, in order of name. Only those under the
    /// filter's rarest term are looked at.
    pub fn find<'a>(
        &'a self,
        filter: &'a Filter,
        span: Span<'a>,
    ) -> impl Iterator<Item = &'a Arc<V>> {
        let rarest = filter.terms.iter().min_by_key(|(facet, term)| self.count(*facet, term));
        let candidates: Box<dyn Iterator<Item = _>> = match (&filter.name, rarest) {
            (Some(name), _) => {
                let within = RangeBounds::<str>::contains(&span, name.as_str());
                Box::new(self.get(name).filter(|_| within).into_iter())
            }
            (None, Some((facet, term))) => Box::new(
                self.indexes[*facet as usize].within(term, span).filter_map(|name| self.get(name)),
            ),
            (None, None) => Box::new(self.in_order.range::<str, _>(span).map(|(_, view)| view)),
        };
        candidates.filter(|view| filter.accepts(&***view))
    }

    /// The views that have one term, in order of name.
    pub fn under<'a>(
        &'a self,
        facet: Facet,
        term: &str,
    ) -> impl Iterator<Item = &'a Arc<V>> + use<'a, V> {
        self.indexes[facet as usize].of(term).filter_map(|name| self.get(name))
    }

    /// How many views have this term.
    pub fn count(&self, facet: Facet, term: &str) -> usize {
        self.indexes[facet as usize].count(term)
    }

    /// How many views there are.
    pub fn total(&self) -> usize {
        self.views.len()
    }
}

//! An index from a name to a sorted set of names.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::{Bound, RangeBounds};

use foldhash::HashMap;
use moorage_model::Name;
use moorage_model::hash_table::make_room;

/// A range of names.
pub type Span<'a> = (Bound<&'a str>, Bound<&'a str>);

/// Every name.
pub const ALL: Span = (Bound::Unbounded, Bound::Unbounded);

/// Whether a link is being made or broken, so that one function can describe both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Link,
    Unlink,
}

/// Nearly every set has one member, which then needs no allocation. A name is in one of the two.
#[derive(Clone, Debug, Default)]
pub struct Links {
    one: HashMap<Name, Name>,
    many: HashMap<Name, BTreeSet<Name>>,
}

impl Links {
    pub fn edit(&mut self, edit: Edit, from: &Name, to: &Name) {
        match (edit, self.many.get_mut(from)) {
            (Edit::Link, Some(set)) => drop(set.insert(to.clone())),
            (Edit::Link, None) => match make_room(&mut self.one).entry(from.clone()) {
                Entry::Vacant(none) => drop(none.insert(to.clone())),
                Entry::Occupied(only) if only.get() == to => {}
                Entry::Occupied(only) => {
                    let (from, first) = only.remove_entry();
                    make_room(&mut self.many).insert(from, BTreeSet::from([first, to.clone()]));
                }
            },
            (Edit::Unlink, Some(set)) => {
                set.remove(to);
                if set.is_empty() {
                    self.many.remove(from);
                }
            }
            (Edit::Unlink, None) if self.one.get(from) == Some(to) => drop(self.one.remove(from)),
            (Edit::Unlink, None) => {}
        }
    }

    /// The names that `from` links to, in order.
    pub fn of<'a>(&'a self, from: &str) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.within(from, ALL)
    }

    /// Those of them that lie in `span`.
    pub fn within<'a>(
        &'a self,
        from: &str,
        span: Span,
    ) -> impl Iterator<Item = &'a Name> + use<'a> {
        let one = self.one.get(from);
        let many = one.is_none().then(|| self.many.get(from)).flatten();
        let one = one.filter(|only| RangeBounds::<str>::contains(&span, only.as_str()));
        one.into_iter().chain(many.map(|set| set.range::<str, _>(span)).into_iter().flatten())
    }

    /// Every name that links to something, in no particular order.
    pub fn sources(&self) -> impl Iterator<Item = &Name> {
        self.one.keys().chain(self.many.keys())
    }

    pub fn count(&self, from: &str) -> usize {
        self.many.get(from).map_or_else(|| self.one.contains_key(from).into(), BTreeSet::len)
    }

    pub fn is_empty(&self) -> bool {
        self.one.is_empty() && self.many.is_empty()
    }
}

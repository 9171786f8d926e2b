//! An index from a name to a sorted set of names.

use std::collections::BTreeSet;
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

/// Nearly every set has one member, which then needs no allocation.
#[derive(Clone, Debug)]
enum Members {
    One(Name),
    #[expect(clippy::box_collection, reason = "keeps the common case at two words")]
    Many(Box<BTreeSet<Name>>),
}

#[derive(Clone, Debug, Default)]
pub struct Links(HashMap<Name, Members>);

impl Links {
    pub fn edit(&mut self, edit: Edit, from: &Name, to: &Name) {
        match (edit, self.0.get_mut(from)) {
            (Edit::Link, None) => {
                make_room(&mut self.0).insert(from.clone(), Members::One(to.clone()));
            }
            (Edit::Link, Some(Members::Many(set))) => drop(set.insert(to.clone())),
            (Edit::Link, Some(members)) => {
                if let Members::One(only) = members
                    && only != to
                {
                    *members = Members::Many(BTreeSet::from([only.clone(), to.clone()]).into());
                }
            }
            (Edit::Unlink, Some(Members::One(only))) if only == to => drop(self.0.remove(from)),
            (Edit::Unlink, Some(Members::Many(set))) => {
                set.remove(to);
                if set.is_empty() {
                    self.0.remove(from);
                }
            }
            _ => {}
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
        let (one, many) = match self.0.get(from) {
            Some(Members::One(only)) if RangeBounds::<str>::contains(&span, only.as_str()) => {
                (Some(only), None)
            }
            Some(Members::Many(set)) => (None, Some(set.range::<str, _>(span))),
            _ => (None, None),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    /// Every name that links to something, in no particular order.
    pub fn sources(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub fn count(&self, from: &str) -> usize {
        match self.0.get(from) {
            None => 0,
            Some(Members::One(_)) => 1,
            Some(Members::Many(set)) => set.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

//! Puts records into the graph, and takes them out.

use moorage_model::Key;

use super::store::Graph;
use crate::links::Edit;
use crate::objects::{Kind, Object, RecordTable, Records, each_kind};

/// How a record hangs together with the others.
pub(super) trait Relate: PartialEq {
    /// Makes or breaks the record's links, and marks what it bears on as outdated or touched.
    fn relate(&self, _edit: Edit, _key: &Key, _graph: &mut Graph) {}

    /// Whether the graph is to keep the record. It may make room for it.
    fn admit(&self, _key: &Key, _graph: &mut Graph) -> bool {
        true
    }

    /// Marks what only some changes of the record bear on.
    fn compare(_old: Option<&Self>, _new: Option<&Self>, _graph: &mut Graph) {}
}

macro_rules! dispatch {
    ($($record:ident $field:ident $($spelling:literal)* $scope:ident $need:ident $gap:literal;)*) => {
        impl Graph {
            /// Adds or replaces an object.
            pub fn apply(&mut self, key: Key, object: Object) {
                match object {
                    $(Object::$record(new) => {
                        self.replace(Kind::$record, |all| &mut all.$field, key, Some(new))
                    })*
                }
            }

            /// Removes an object, if it is there.
            pub fn delete(&mut self, kind: Kind, key: Key) {
                match kind {
                    $(Kind::$record => self.replace(kind, |all| &mut all.$field, key, None),)*
                }
            }
        }
    };
}
each_kind!(dispatch);

impl Graph {
    fn replace<R: Relate>(
        &mut self,
        kind: Kind,
        table: fn(&mut Records) -> &mut RecordTable<R>,
        key: Key,
        new: Option<R>,
    ) {
        let new = new.filter(|new| new.admit(&key, self));
        if table(&mut self.records).get(&key) == new.as_ref() {
            return;
        }
        // Nothing looks an Event up by its own name.
        if kind != Kind::Event {
            self.touch_object(kind, &key);
        }
        let old = table(&mut self.records).swap_remove(&key);
        R::compare(old.as_ref(), new.as_ref(), self);
        if let Some(old) = old {
            old.relate(Edit::Unlink, &key, self);
        }
        if let Some(new) = new {
            new.relate(Edit::Link, &key, self);
            table(&mut self.records).insert(key, new);
        }
    }
}

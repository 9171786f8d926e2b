//! Shared immutable strings.
//!
//! A node's name appears in dozens of records. Every [`Name`] with the same text points at one
//! allocation, found through a process-wide table. Entries that only the table holds are dropped
//! whenever it has grown by half, so it stays proportional to the names in use.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;
use std::sync::LazyLock;

use arcstr::ArcStr;
use foldhash::HashMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::hash_table::make_room;

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

/// A string that is one word wide and cheap to clone.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(ArcStr);

#[derive(Default)]
struct Table {
    names: HashMap<ArcStr, ()>,
    sweep_at: usize,
}

impl Table {
    fn intern(&mut self, text: &str) -> ArcStr {
        if let Some((name, ())) = self.names.get_key_value(text) {
            return name.clone();
        }
        if self.names.len() >= self.sweep_at {
            self.sweep();
        }
        let name = ArcStr::from(text);
        make_room(&mut self.names).insert(name.clone(), ());
        name
    }

    fn sweep(&mut self) {
        self.names.retain(|name, ()| ArcStr::strong_count(name) != Some(1));
        self.sweep_at = self.names.len() + self.names.len() / 2 + 1024;
    }
}

/// Frees the names that are out of use now, without waiting for the table to grow.
pub fn sweep() {
    TABLE.lock().sweep();
}

impl Name {
    /// The empty name.
    pub const EMPTY: Self = Self(ArcStr::new());

    /// The shared copy of `text`.
    pub fn new(text: &str) -> Self {
        if text.is_empty() { Self::default() } else { Self(TABLE.lock().intern(text)) }
    }

    /// The shared copy of `text`, unless it is empty, which is how Kubernetes says "unset".
    pub fn non_empty(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self::new(text))
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.as_str(), out)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), out)
    }
}

/// What names an object among those of its kind: `namespace/name`, or `name` if it has no
/// namespace.
pub type Key = Name;

/// The key of the object `name` in `namespace`, which is empty for a cluster-scoped kind.
pub fn key(namespace: &str, name: &str) -> Key {
    Name::new(&key_text(namespace, name))
}

/// The text of that key, which is enough to look it up and leaves nothing in the table.
#[doc(hidden)]
pub fn key_text<'a>(namespace: &str, name: &'a str) -> Cow<'a, str> {
    if namespace.is_empty() { name.into() } else { [namespace, name].join("/").into() }
}

/// The namespace and the name in a key.
pub fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

/// 32 hex digits that stand for `parts` in the name of a Kubernetes object.
///
/// Stored objects are found by this, so it must never change.
pub fn digest(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(parts.join("\0"))[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_names_share_one_allocation() {
        assert!(ArcStr::ptr_eq(&Name::new("node-a").0, &Name::new("node-a").0));
    }

    #[test]
    fn dropped_names_leave_the_table_and_held_ones_stay() {
        let mut table = Table::default();
        let held = table.intern("held");
        for n in 0..100_000 {
            table.intern(&n.to_string());
        }
        assert!(table.names.len() <= 1026, "{} names are left", table.names.len());
        assert!(ArcStr::ptr_eq(&held, &table.intern("held")));
    }

    #[test]
    fn the_digest_is_the_start_of_sha256() {
        assert_eq!(digest(&["abc"]), "ba7816bf8f01cfea414140de5dae2223");
        assert_ne!(digest(&["a", "bc"]), digest(&["ab", "c"]));
    }
}

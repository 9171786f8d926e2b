//! Keeps a hash table from doubling while its keys come and go.
//!
//! A removed key can leave a marker that takes up room. A table that runs out of room doubles unless
//! it is half empty, so one of steady size would end up twice as large as it needs to be.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// A rebuilt table has room for one more key in this many, which bounds how often it is rebuilt.
const HEADROOM: usize = 32;

/// `table`, with room for one more key. Use it for each insert into a large table that lasts.
pub fn make_room<K: Eq + Hash, V, S: BuildHasher + Clone>(
    table: &mut HashMap<K, V, S>,
) -> &mut HashMap<K, V, S> {
    if table.len() == table.capacity() {
        let capacity = table.len() + table.len() / HEADROOM + 1;
        let fresh = HashMap::with_capacity_and_hasher(capacity, table.hasher().clone());
        let full = std::mem::replace(table, fresh);
        table.extend(full);
    }
    table
}

#[cfg(test)]
mod tests {
    use foldhash::fast::FixedState;

    use super::*;

    #[test]
    fn a_table_of_steady_size_keeps_its_capacity_and_its_keys() {
        const KEYS: u32 = 800;
        let mut table = HashMap::with_hasher(FixedState::default());
        for key in 0..KEYS {
            make_room(&mut table).insert(key, key);
        }
        let capacity = table.capacity();
        for key in KEYS..50 * KEYS {
            assert_eq!(table.remove(&(key - KEYS)), Some(key - KEYS));
            make_room(&mut table).insert(key, key);
            assert!(table.capacity() <= capacity, "it grew at key {key}");
        }
    }
}

//! What a placement is decided from.

use std::sync::LazyLock;

use super::reservation::store::ReservationStore;
use crate::cache::Cache;
use crate::index::Index;
use crate::rules::Rules;

/// A cluster as placement sees it.
#[derive(Clone, Copy, Debug)]
pub struct SchedulingState<'a> {
    #[doc(hidden)]
    pub cache: &'a Cache,
    #[doc(hidden)]
    pub store: &'a ReservationStore,
    pub(super) rules: Rules,
}

impl<'a> SchedulingState<'a> {
    /// The state of a settled cache in which nothing is reserved.
    pub fn new(cache: &'a Cache, rules: Rules) -> Self {
        static NOTHING: LazyLock<ReservationStore> = LazyLock::new(ReservationStore::default);
        Self { cache, store: &NOTHING, rules }
    }

    /// The same with what `store` holds. A pod's own reservation never counts against it.
    pub fn with(self, store: &'a ReservationStore) -> Self {
        Self { store, ..self }
    }

    pub(super) fn index(self) -> &'a Index {
        self.cache.placement()
    }
}

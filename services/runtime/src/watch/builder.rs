//! What to watch, and whom to report to.

use super::progress::Progress;
use super::source::Source;
use crate::host::Part;
use crate::metrics::{Labels, Metrics};
use crate::readiness::Readiness;

/// A watch that has not started yet.
pub struct Watch {
    /// That of its guard.
    pub(super) name: String,
    pub(super) source: Source,
    pub(super) readiness: Readiness,
    pub(super) metrics: Metrics,
    pub(super) labels: Labels<2>,
    pub(super) may_be_undefined: bool,
    pub(super) remembers: bool,
    /// The version up to which the consumer has applied every change.
    pub(super) applied: tokio::sync::watch::Sender<u64>,
}

impl Watch {
    /// A watch of `source` that holds back `part`'s readiness until it has synced.
    pub fn new(part: &Part, source: Source) -> Self {
        Self {
            name: format!("{} watch", source.kind()),
            labels: [("part", part.name()), ("kind", source.kind())],
            source,
            readiness: part.readiness().clone(),
            metrics: part.host().metrics().clone(),
            may_be_undefined: false,
            remembers: true,
            applied: Default::default(),
        }
    }

    /// Reports to `readiness` instead of the service's own.
    pub fn reporting_to(mut self, readiness: &Readiness) -> Self {
        self.readiness = readiness.clone();
        self
    }

    /// Names its guard, where several watches of one kind report to one readiness.
    #[doc(hidden)]
    pub fn named(self, name: String) -> Self {
        Self { name, ..self }
    }

    /// Takes a missing CRD as "no objects yet": the guard is degraded, not pending.
    pub fn may_be_undefined(mut self) -> Self {
        self.may_be_undefined = true;
        self
    }

    /// Keeps nothing for each object, for a kind that comes in floods. A relist then delivers every
    /// object again and no missed delete, and deletes come for objects that were never delivered.
    #[doc(hidden)]
    pub fn unremembered(mut self) -> Self {
        self.remembers = false;
        self
    }

    /// Follows how far the consumer has come.
    #[doc(hidden)]
    pub fn progress(&self) -> Progress {
        Progress::new(self.source.clone(), self.applied.subscribe())
    }
}

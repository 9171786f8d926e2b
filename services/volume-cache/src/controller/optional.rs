//! The watches of optional kinds, which never hold the service's readiness back.

use futures::stream::BoxStream;
use moorage_runtime::readiness::{Condition, Readiness};
use moorage_runtime::watch::{Batch, LISTING, Watch};
use moorage_runtime::{Cluster, Part};
use moorage_volume_cache_core::findings::Gaps;
use moorage_volume_cache_core::objects::{Kind, Object};

use super::kubernetes::source;

/// How the watch of one optional kind stands.
pub struct OptionalKind {
    kind: Kind,
    readiness: Readiness,
}

impl OptionalKind {
    /// The watch begins when the stream is first polled. A failure shows in `/readyz` as degraded.
    pub fn watch(
        part: &Part,
        cluster: &Cluster,
        kind: Kind,
    ) -> (Self, BoxStream<'static, Batch<Object>>) {
        let readiness = Readiness::default();
        let watch =
            Watch::new(part, source(cluster, kind)).reporting_to(&readiness).may_be_undefined();
        let watch = if kind == Kind::Event { watch.unremembered() } else { watch };
        let batches = watch.stream(move |object| kind.decode(object));

        let guard =
            part.readiness().guard(format!("{} watch", kind.spelling().1), Condition::Ready);
        let mut changes = readiness.subscribe();
        part.host().spawn(async move {
            while changes.changed().await.is_ok() {
                guard.set(match changes.borrow().values().next() {
                    Some(Condition::Pending(why)) if why != LISTING => {
                        Condition::Degraded(why.clone())
                    }
                    Some(Condition::Stale(stale)) => Condition::Degraded(stale.cause.clone()),
                    _ => Condition::Ready,
                });
            }
        });
        (Self { kind, readiness }, batches)
    }

    /// Waits until its first list has ended, in any way.
    pub async fn tried(&self) {
        let listing = Condition::Pending(LISTING.into());
        self.readiness.subscribe().wait_for(|all| all.values().all(|it| *it != listing)).await.ok();
    }

    /// Adds the kind to `gaps` unless it is followed. While `all_stale`, answers say that instead.
    pub fn note(&self, gaps: &mut Gaps, all_stale: bool) {
        match self.readiness.subscribe().borrow().values().next() {
            Some(Condition::Ready) => false,
            Some(Condition::Stale(_)) if all_stale => false,
            Some(Condition::Degraded(_)) => gaps.not_served.insert(self.kind),
            _ => gaps.kinds.insert(self.kind),
        };
    }
}

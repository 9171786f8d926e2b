//! The paths under which release 0.1.0 had what has since moved or been renamed.

pub use moorage_volume_cache_core::messages::placement::pod_fit;
pub use moorage_volume_cache_core::{cache, graph, objects};

/// The declared layer.
pub mod declaration {
    pub use moorage_volume_cache_core::declaration::*;

    pub use crate::controller::crd::crd;
}

/// Why volumes are stuck.
pub mod findings {
    pub use moorage_volume_cache_core::findings::{ClusterState as Scene, *};
}

/// Where a pod's volumes fit.
pub mod placement {
    pub use moorage_volume_cache_core::placement::{
        ReservationStore as Ledger, SchedulingState as Scene, *,
    };
}

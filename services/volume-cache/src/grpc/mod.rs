//! volume-cache's gRPC services.

mod attach_detach;
mod confine;
mod fields;
mod finding_list;
mod findings;
mod placement;
mod plans;
mod volumes;
mod workloads;

pub use self::attach_detach::AttachDetach;
pub use self::placement::Placements;
pub use self::plans::Plans;
pub use self::volumes::Volumes;

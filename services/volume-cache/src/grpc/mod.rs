//! volume-cache's gRPC services.

mod attach_detach;
mod fields;
mod messages;
mod volumes;

pub use self::attach_detach::AttachDetach;
pub use self::volumes::Volumes;

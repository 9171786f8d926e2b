//! Moorage's gRPC API: the code generated from `moorage/`, and its descriptors.

pub mod catalog;
pub mod json;
pub mod time;

#[cfg(feature = "grpc")]
mod codec;

#[allow(unused_qualifications, clippy::large_enum_variant, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

pub use generated::moorage::*;

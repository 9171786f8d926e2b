//! The gRPC API.

pub mod reply;
pub mod service;

//! Moorage's gRPC API.

//! Views and placement's answers as the API's messages.

pub mod placement;
mod volumes;

pub use self::volumes::total_bytes;

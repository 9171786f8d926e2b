//! DiskActionService, which every replica answers.

pub mod service;
pub mod volumes;

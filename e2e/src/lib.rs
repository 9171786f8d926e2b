//! A real Kubernetes control plane on loopback, for Moorage's end-to-end tests, demo and benchmarks.
//!
//! A [`Sandbox`] owns a temporary folder, its ports and every process started through it. It comes
//! in two forms:
//!
//! - [`Sandbox::start`]: etcd and kube-apiserver alone. Nothing changes an object but the test, which
//!   writes whatever state it needs with the builders in [`objects`].
//! - [`Builder::controllers`]: also kube-controller-manager and kube-scheduler. A [`Simulation`]
//!   then plays the kubelets and the storage hardware.

pub mod binary;
mod browser;
mod cluster;
mod command;
mod control_plane;
mod credentials;
pub mod faults;
pub mod hwameistor;
pub mod objects;
mod plugin;
mod ports;
mod process;
mod proxy;
mod sandbox;
mod service;
mod simulation;
mod tools;
mod wait;
mod watchdog;
mod web;
mod workload;

pub use browser::Browser;
pub use cluster::Cluster;
pub use command::{Command, Lines, Output};
pub use credentials::{Authority, Identity};
pub use objects::With;
pub use plugin::{Behaviour, Plugin};
pub use process::Process;
pub use proxy::{Proxy, Trouble};
pub use sandbox::{Builder, Sandbox};
pub use service::Service;
pub use simulation::{Machine, Simulation};
pub use tools::{Tools, linters, python};
pub use wait::{PATIENCE, eventually, eventually_within};
pub use web::{http_get, http_send};
pub use workload::Workload;

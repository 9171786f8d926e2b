//! A real Kubernetes control plane on loopback, for Moorage's end-to-end tests, demo and benchmarks.
//!
//! A [`Sandbox`] owns a temporary folder, its ports and every process started through it. It comes
//! in two forms:
//!
//! - [`Sandbox::start`]: etcd and kube-apiserver alone. Nothing changes an object but the test, which
//!   writes whatever state it needs with the builders in [`objects`].
//! - [`Builder::controllers`]: also kube-controller-manager and kube-scheduler. A [`Simulation`]
//!   then plays the kubelets and the storage hardware.
//!
//! A [`RealCluster`] is the second form with real kubelets, containers and mounts. It needs root.

mod driver;
pub mod faults;
mod fixtures;
mod host;
mod kubernetes;
mod nodes;
mod released;
mod sandbox;
mod simulation;
mod tools;
mod wait;

pub use driver::{Call, Driver, Fault};
pub use fixtures::browser::Browser;
pub use fixtures::plugin::{Behaviour, Plugin};
pub use fixtures::proxy::{Proxy, ProxyFault};
pub use fixtures::redfish::Redfish;
pub use fixtures::service::Service;
pub use fixtures::workload::Workload;
pub use host::command::{Command, Lines, Output};
pub use host::http::{http_get, http_send};
pub use host::process::Process;
pub use kubernetes::cluster::Cluster;
pub use kubernetes::credentials::{Authority, Identity};
pub use kubernetes::objects::With;
pub use kubernetes::{hwameistor, objects};
pub use nodes::{Node, RealCluster};
pub use released::*;
pub use sandbox::etcd::EtcdSnapshot;
pub use sandbox::{Builder, Sandbox};
pub use simulation::{Machine, Simulation};
pub use tools::{Tools, binary, fence_agents, linters, python};
pub use wait::{WAIT_TIMEOUT, eventually, eventually_within};

//! TLS, authentication and RBAC, against the real API server and with the real grpcurl.
//!
//! Services run as ServiceAccounts with the permissions that `docs/security.md` gives them.

mod agents;
mod callers;
mod extender;
mod floods;
mod loopback;
mod namespaces;
mod page;
mod permissions;
mod resources;
pub mod rig;
mod rotation;

const VOLUMES: &str = "moorage.volumecache.v1.VolumeService";
const LIST: &str = "moorage.volumecache.v1.VolumeService/ListVolumes";
const WATCH: &str = "moorage.volumecache.v1.VolumeService/WatchVolumes";
const ADD: &str = "moorage.volumecache.v1.AttachDetachCacheService/AddVolume";

/// Fails unless `said` contains `expected`.
pub fn has(said: &str, expected: &str) -> anyhow::Result<()> {
    anyhow::ensure!(said.contains(expected), "expected {expected:?} in:\n{said}");
    Ok(())
}

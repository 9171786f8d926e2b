//! Finds a gateway that answers, when a dead node may have held one.
//!
//! Until Kubernetes notices, the Service still sends some connections to the dead replica. Each new
//! connection is a new draw. Only a health check is repeated, never the call that changes something.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::bail;
use tokio::time::{Instant, sleep, timeout};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::server::{Connection, ServerArgs};

/// Kubernetes takes up to 50 s to find a node silent.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(200);
const SILENT: &str = "the gateway does not answer; a replica of it may be on a dead node";

pub async fn reach(server: &ServerArgs) -> anyhow::Result<Connection> {
    let (give_up, mut warned) = (Instant::now() + RETRY_TIMEOUT, false);
    while Instant::now() < give_up {
        match server.connect().await {
            Ok(connection) => {
                let mut health = HealthClient::new(connection.clone());
                // A refusal is an answer too, and the call itself will report it.
                if timeout(PROBE_TIMEOUT, health.check(HealthCheckRequest::default())).await.is_ok()
                {
                    return Ok(connection);
                }
            }
            Err(error) if is_silence(&error) => sleep(PAUSE).await,
            Err(error) => return Err(error),
        }
        if !std::mem::replace(&mut warned, true) {
            eprintln!("{SILENT}; trying again for up to {RETRY_TIMEOUT:?}");
        }
    }
    bail!("{SILENT}; check its pods, or port-forward to one that runs and give that as --server")
}

fn is_silence(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| matches!(cause.kind(), ErrorKind::TimedOut | ErrorKind::HostUnreachable))
}

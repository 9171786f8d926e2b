//! external-resizer, for a driver whose volumes must also be expanded on the node.
//!
//! It grows the PV and leaves the claim at `NodeResizePending`. A real kubelet does the rest.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::faults::Call;
use super::handle::{Driver, rpc_error, storage};
use crate::kubernetes::events::Recorder;
use crate::kubernetes::objects::{self, With, items, key, text};

pub(super) async fn expand(driver: &Driver, claim: Arc<Value>) -> Result<()> {
    let (name, requests) =
        (text(&claim["spec"]["volumeName"]), &claim["spec"]["resources"]["requests"]);
    let Some(pv) = driver.mirror.get("PersistentVolume", name) else { return Ok(()) };
    let state = text(&claim["status"]["allocatedResourceStatuses"]["storage"]);
    let repeated = storage(&claim["status"]["allocatedResources"]) == storage(requests);
    if pv["spec"]["csi"]["driver"] != Driver::NAME
        || claim["status"]["phase"] != "Bound"
        || storage(requests) <= storage(&claim["status"]["capacity"])
        || state.starts_with("NodeResize")
        // Before Kubernetes 1.32 only the condition says that it is the node's turn.
        || objects::condition(&claim, "FileSystemResizePending").is_some()
        || (repeated && state == "ControllerResizeInfeasible")
    {
        return Ok(());
    }

    // An earlier attempt's error stays until the user asks for another size.
    let earlier = if repeated { &*claim } else { &Value::Null };
    let begun = with_condition(earlier, "Resizing", None)
        .with(resize_status("ControllerResizeInProgress"))
        .with(json!({"allocatedResources": requests}));
    let claim = driver.set_status(&claim, begun).await?;
    let component = format!("external-resizer {}", Driver::NAME);
    let events = Recorder { cluster: &driver.cluster, component, object: &claim };
    events.normal("Resizing", &format!("External resizer is resizing volume {name}")).await;

    if let Err(error) = driver.call(Call::ControllerExpand, &key(&claim)).await {
        if let Some(status) = failed(&claim, &error) {
            driver.set_status(&claim, status).await?;
        }
        let (resizer, cause) = (Driver::NAME, rpc_error(&error));
        let message = format!("resize volume {name:?} by resizer {resizer:?} failed: {cause}");
        events.warning("VolumeResizeFailed", &message).await;
        driver.back_off().await;
        return Ok(());
    }
    driver.cluster.patch("PersistentVolume", name, json!({"spec": {"capacity": requests}})).await?;
    let waiting =
        "Waiting for user to (re-)start a pod to finish file system resize of volume on node.";
    let pending = with_condition(&claim, "FileSystemResizePending", Some(waiting));
    driver.set_status(&claim, pending.with(resize_status("NodeResizePending"))).await?;
    events.normal("FileSystemResizeRequired", "Require file system resize of volume on node").await;
    Ok(())
}

/// The status that `error` leaves. There is none if the driver may still be at work.
fn failed(claim: &Value, error: &Status) -> Option<Value> {
    let message = format!("failed to expand pvc with {}", rpc_error(error));
    let status = with_condition(claim, "ControllerResizeError", Some(&message));
    match error.code() {
        Code::Aborted
        | Code::Cancelled
        | Code::DeadlineExceeded
        | Code::ResourceExhausted
        | Code::Unavailable => None,
        Code::InvalidArgument | Code::NotFound | Code::OutOfRange => {
            Some(status.with(resize_status("ControllerResizeInfeasible")))
        }
        _ => Some(status),
    }
}

fn resize_status(state: &str) -> Value {
    json!({"allocatedResourceStatuses": {"storage": state}})
}

/// A status with the claim's conditions, and this one in place of any of its type.
fn with_condition(claim: &Value, kind: &str, message: Option<&str>) -> Value {
    let now = objects::time(Timestamp::now());
    let new =
        json!({"type": kind, "status": "True", "lastTransitionTime": now, "message": message});
    let others = items(&claim["status"]["conditions"]).iter().filter(|old| old["type"] != kind);
    json!({"conditions": others.chain([&new]).collect::<Vec<_>>()})
}

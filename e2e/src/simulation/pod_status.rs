//! A pod's status, as a real kubelet writes it at each point of the pod's life.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::kubernetes::objects::{self, With, items};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Containers {
    /// For their volumes.
    Waiting,
    Running,
    /// Since the pod was deleted.
    Stopped,
}

pub(super) fn status(pod: &Value, containers: Containers) -> Value {
    let now = objects::time(Timestamp::now());
    let (phase, reason, state) = match containers {
        Containers::Waiting => (
            "Pending",
            Some("ContainersNotReady"),
            json!({"waiting": {"reason": "ContainerCreating"}}),
        ),
        Containers::Running => ("Running", None, json!({"running": {"startedAt": now}})),
        Containers::Stopped => {
            let ended = json!({"exitCode": 0, "reason": "Completed", "finishedAt": now});
            ("Succeeded", Some("PodCompleted"), json!({"terminated": ended}))
        }
    };
    let running = containers == Containers::Running;
    let condition = |kind: &str, holds: bool, reason: Option<&str>| {
        let status = if holds { "True" } else { "False" };
        let mut before = items(&pod["status"]["conditions"]).iter();
        let same = before.find(|old| old["type"] == kind && old["status"] == status);
        let since = same.map_or(json!(now), |old| old["lastTransitionTime"].clone());
        json!({"type": kind, "status": status, "lastTransitionTime": since})
            .with(json!({"reason": reason}))
    };
    let statuses = items(&pod["spec"]["containers"]).iter().map(|container| {
        let (name, image) = (&container["name"], &container["image"]);
        json!({"name": name, "image": image, "ready": running, "started": running, "state": state})
    });
    json!({
        "phase": phase,
        "startTime": pod["status"]["startTime"].as_str().unwrap_or(&now),
        "conditions": [
            condition("PodReadyToStartContainers", running, None),
            condition("Initialized", true, reason.filter(|_| containers == Containers::Stopped)),
            condition("Ready", running, reason),
            condition("ContainersReady", running, reason),
            condition("PodScheduled", true, None),
        ],
        "containerStatuses": statuses.collect::<Value>(),
    })
}

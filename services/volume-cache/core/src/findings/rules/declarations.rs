//! Declarations that have outlived what they name.

use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};
use serde_json::json;

use super::volume_on_node::{VolumeOnNode, called};
use crate::findings::finding::Found;
use crate::findings::reader::NodeState;
use crate::findings::wording::shell_word;

pub fn check(here: &VolumeOnNode) -> Option<Found> {
    let (stamp, node) = (here.on.declared.as_ref()?, &here.on.node);
    let mut declared = here.on.pods.iter().filter(|user| user.declared.is_some());
    let (what, pod) = if here.node_state == NodeState::Gone {
        (format!("on node {node}, which does not exist"), declared.next())
    } else {
        // A pod that the cache does not know may be one without volumes, or not Kubernetes' at all.
        let user = declared.find(|user| {
            let pod = here.cluster.pod(&user.pod);
            pod.is_some_and(|pod| {
                pod.finished || pod.node.as_ref().is_some_and(|other| other != node)
            })
        })?;
        (format!("on node {node} for pod {}, which no longer runs there", user.pod), Some(user))
    };
    let mut request = json!({"volume": &*here.volume.name, "node": &**node});
    if let Some(user) = pod {
        request["pod"] = json!(&*user.pod);
    }
    let command = format!(
        "grpcurl -plaintext -d {} \"$MOORAGE_SERVER\" moorage.volumecache.v1.AttachDetachCacheService/{}",
        shell_word(&request.to_string()),
        if pod.is_some() { "DeletePod" } else { "DeleteNode" },
    );
    let message = format!(
        "{} is declared {what}. {} declared it at {:.0}.",
        called(here.volume),
        stamp.user,
        stamp.time
    );
    let draft = here
        .draft(FindingReason::OrphanedDeclaration, Severity::Warning, message)
        .involving(SubjectKind::Pod, pod.map(|user| user.pod.as_str()))
        .waiting_will_not_help("a declaration stays until it is withdrawn");
    Some(draft.next(
        "Make sure that the volume is no longer used there, then withdraw the declaration.",
        command,
    ))
}

//! Each ready-made ClusterRole opens its own calls, and nothing is open without one.

use anyhow::{Result, ensure};
use moorage_e2e::{eventually, objects};
use moorage_proto::catalog;
use serde_json::json;

use super::rig::{Rig, bearer, user};
use super::{ADD, LIST, has};

const FENCE: &str = "moorage.nodehealth.v1.NodeHealthService/FenceNode";

/// Each role, and a call that takes it.
const ROLES: [(&str, &str); 7] = [
    ("moorage-read", LIST),
    ("moorage-declare", ADD),
    ("moorage-place", "moorage.volumecache.v1.PlacementService/Reserve"),
    ("moorage-bind", "moorage.volumecache.v1.PlacementService/Bind"),
    ("moorage-fence", FENCE),
    ("moorage-refresh", "moorage.csiupdater.v1.AttachLimitService/RefreshAttachLimits"),
    ("moorage-report", "moorage.csiupdater.v1.AgentService/Report"),
];

#[tokio::test]
async fn no_call_is_open_and_no_role_gives_the_permission_of_another() -> Result<()> {
    let rig = Rig::start().await?;
    for (role, _) in ROLES {
        rig.allow(&user(role), role).await?;
    }
    let long_ago = "2001-01-01T00:00:00Z".parse()?;
    rig.create(&objects::node_with_ready("dead", "Unknown", long_ago)).await?;
    let all = rig.secured("all", &["--failover", "--failure-threshold", "1s"]).await?;

    let token = rig.token("nobody").await?;
    for service in catalog::pool().services() {
        for method in service.methods() {
            let call = format!("{}/{}", service.full_name(), method.name());
            let has_kind = service.name() == "ResourceService" && method.name() != "WaitForSync";
            let data = if has_kind { r#"{"kind": "Pod"}"# } else { "{}" };
            has(&rig.call(&all, &bearer(&token), &call, data).await?, "may not")?;
        }
    }
    for verb in ["filter", "prioritize", "preempt", "bind", "unheard-of"] {
        let (path, body) = (format!("/extender/{verb}"), json!({}));
        has(&rig.post(&all, None, &path, &body).await?, "401")?;
        let refusal = if verb == "unheard-of" { "404" } else { "403" };
        has(&rig.post(&all, Some(&token), &path, &body).await?, refusal)?;
    }

    for (held, _) in ROLES {
        let caller = bearer(&rig.token(held).await?);
        for (needed, call) in ROLES {
            let said = rig.call(&all, &caller, call, "{}").await?;
            let refused = said.contains(&format!("the ClusterRole {needed} allows it"));
            ensure!(refused == (held != needed), "{held} on {call}: {said}");
        }
    }

    let fencer = rig.kubeconfig_for_service_account("moorage-fence").await?;
    let fence =
        ["fence", "dead", "--powered-off", "--server", &all.address(), "--server-ca", &rig.ca];
    eventually("the node is fenced", || rig.moorage(&fence).env("KUBECONFIG", &fencer).stdout())
        .await?;
    has(&rig.list("NodeFailure").await?[0].to_string(), &user("moorage-fence"))?;
    has(&all.log(), &format!("call=\"/{FENCE}\" user={:?}", user("moorage-fence")))
}

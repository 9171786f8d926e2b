//! An agent speaks for the node of its pod-bound token, and for no other.

use anyhow::Result;
use moorage_e2e::{With, objects};
use serde_json::json;

use super::has;
use super::rig::{Rig, bearer, user};
use crate::volume_cache::DRIVER;

const REPORT: &str = "moorage.csiupdater.v1.AgentService/Report";
const LIMITS: &str = "moorage.csiupdater.v1.AttachLimitService/ListAttachLimits";

#[tokio::test]
async fn an_agent_reports_for_its_own_node_alone() -> Result<()> {
    let rig = Rig::start().await?;
    let period = json!({"moorage.io/node-allocatable-update-period-seconds": "3600"});
    rig.create(&objects::csi_driver(DRIVER).with(json!({"metadata": {"annotations": period}})))
        .await?;
    for node in ["n1", "n2"] {
        rig.create_all([objects::node(node), objects::csi_node(node, DRIVER, Some(27))]).await?;
    }
    for account in ["agent", "tenant"] {
        let spec = json!({"spec": {"serviceAccountName": account}});
        rig.create(&objects::pod(account, "n1", &[]).with(spec)).await?;
    }
    rig.allow(&user("agent"), "moorage-report").await?;
    rig.allow(&user("updater"), "moorage-read").await?;
    let bound = async |account, audience| {
        rig.token_for(
            account,
            audience,
            &["--bound-object-kind=Pod", "--bound-object-name", account],
        )
        .await
    };

    let cache = rig.secured("volume-cache", &["--require-audience"]).await?;
    let token =
        rig.write("updater", &rig.token_for("updater", "moorage-volume-cache", &[]).await?)?;
    let to_cache =
        ["--volume-cache", &cache.address(), "--peer-ca", &rig.ca, "--peer-token", &token];
    let updater = rig.secured("csi-updater", &to_cache).await?;
    let gateway = rig.gateway(&[("csi-updater", &updater)], &[]).await?;

    let _plugin = rig.plugin("n1", DRIVER, 26)?;
    let token = rig.write("agent", &bound("agent", "moorage-csi-updater").await?)?;
    rig.moorage(&["agent", "--node-name", "n1", "--csi-updater", &updater.address()])
        .args(["--peer-ca", &rig.ca, "--peer-token", &token, "--registration-dir"])
        .arg(rig.registration_folder("n1"))
        .spawn("agent")
        .await?;
    let reader = bearer(&rig.token("updater").await?);
    rig.until(&gateway, &reader, (LIMITS, r#"{"node": "n1"}"#), r#""live": 26"#).await?;
    // Only with volume-cache's answer can csi-updater tell which nodes are overcommitted.
    rig.until(&gateway, &reader, (LIMITS, r#"{"overcommitted": true}"#), "OK").await?;

    let unbound = bearer(&rig.token_for("agent", "moorage", &[]).await?);
    let (agent, tenant) =
        (bearer(&bound("agent", "moorage").await?), bearer(&bound("tenant", "moorage").await?));
    let cases = [
        (&agent, "n1", "OK"),
        (&agent, "n2", r#"its token is bound to the node "n1""#),
        (&unbound, "n1", "takes a token that is bound to a pod"),
        (&tenant, "n1", "the ClusterRole moorage-report allows it"),
    ];
    for service in [&updater, &gateway] {
        for (caller, node, expected) in cases {
            let hello = json!({"hello": {"node": node}}).to_string();
            has(&rig.call(service, caller, REPORT, &hello).await?, expected)?;
        }
    }
    Ok(())
}

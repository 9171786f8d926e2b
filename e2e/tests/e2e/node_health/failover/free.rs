//! When a fenced node's volumes are called free.

use anyhow::Result;
use moorage_e2e::objects::{self, items};

use crate::node_health::rig::{DRIVER, LONG_THRESHOLD, Rig, ago};

/// No pod is placed again, so each failover finds the same two free slots, on two nodes.
#[tokio::test]
async fn volumes_that_fit_elsewhere_only_one_at_a_time_are_not_called_free() -> Result<()> {
    let rig = Rig::start().await?;
    for spare in ["spare-1", "spare-2"] {
        rig.create_all([objects::node(spare), objects::csi_node(spare, DRIVER, Some(1))]).await?;
    }
    let health = rig.leader(&["--failover", "--failover-max-at-once=9", LONG_THRESHOLD]).await?;
    let cases: [(&str, &[&[&str]], usize); 3] = [
        ("two-pods", &[&["a"], &["b"]], 0),
        ("three-pods", &[&["c"], &["d"], &["e"]], 1),
        ("one-pod", &[&["f", "g"]], 2),
    ];
    for (node, pods, left_out) in cases {
        rig.create(&objects::node_with_ready(node, "Unknown", ago(60))).await?;
        for claims in pods {
            for claim in *claims {
                rig.add_claim(claim).await?;
            }
            rig.create(&objects::pod(claims[0], node, claims)).await?;
            rig.delete_gracefully("Pod", claims[0]).await?;
        }
        rig.fenced(&health, node).await?;
        let output = rig.order(&health, &["fence", node, "--powered-off", "--until-free"]).await?;
        let failover = rig.step(node, "Fenced", "").await?;
        assert_eq!(items(&failover["claimsPinned"]).len(), left_out, "{failover}");
        assert_eq!(output.status.success(), left_out == 0, "{output:?}");
    }
    Ok(())
}

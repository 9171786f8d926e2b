//! When a fenced node's volumes are called free.

use anyhow::Result;
use moorage_e2e::objects::{self, With, items};
use serde_json::json;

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

    // The pod was force-deleted before the fence, and its replacement needs both claims on one node.
    rig.create(&objects::node_with_ready("forced", "Unknown", ago(60))).await?;
    let mut attachments = Vec::new();
    for claim in ["h", "i"] {
        rig.add_claim(claim).await?;
        attachments.push(rig.create(&objects::attachment(claim, DRIVER, claim, "forced")).await?);
    }
    rig.create(&objects::pending_pod("replacement", &["h", "i"])).await?;
    rig.fenced(&health, "forced").await?;
    rig.step("forced", "Detaching", "2 VolumeAttachments").await?;
    for attachment in &attachments {
        rig.delete("VolumeAttachment", &objects::key(attachment)).await?;
    }
    assert_eq!(items(&rig.step("forced", "Fenced", "").await?["claimsPinned"]).len(), 2);

    // Once its pod is gone, nothing says where an inline disk can attach.
    rig.create(&objects::node_with_ready("inline", "Unknown", ago(60))).await?;
    let disk = json!({"name": "disk", "awsElasticBlockStore": {"volumeID": "vol-1"}});
    let pod = objects::pod("inline", "inline", &[]).with(json!({"spec": {"volumes": [disk]}}));
    let csi = json!({"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"});
    let volume = json!({"csi": csi, "accessModes": ["ReadWriteOnce"]});
    let source = json!({"persistentVolumeName": null, "inlineVolumeSpec": volume});
    let attachment = objects::attachment("", "ebs.csi.aws.com", "vol-1", "inline");
    let attachment = attachment.with(json!({"spec": {"source": source}}));
    rig.create_all([pod, attachment.clone()]).await?;
    rig.fenced(&health, "inline").await?;
    rig.step("inline", "Releasing", "").await?;
    rig.delete_gracefully("Pod", "inline").await?;
    rig.step("inline", "Detaching", "VolumeAttachment").await?;
    rig.delete("VolumeAttachment", &objects::key(&attachment)).await?;
    let failover = rig.step("inline", "Fenced", "").await?;
    assert_eq!([&failover["hasInlineDisk"], &failover["volumesFree"]], [true, false]);
    Ok(())
}

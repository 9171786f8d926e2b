//! What volume-cache makes of the cluster's own objects.

use std::collections::BTreeSet;

use api::AttachState;
use api::get_volume_request::Key;
use moorage_e2e::Simulation;
use moorage_e2e::objects::{With, items, text};
use serde_json::json;
use tonic::Code;

use super::*;

fn names(volumes: &[api::Volume]) -> Vec<String> {
    volumes.iter().map(|volume| volume.name.clone()).collect()
}

async fn slots(cache: &Service, node: &str) -> Result<(i32, Option<i32>)> {
    let node =
        reads(cache).get_node(api::GetNodeRequest { node: node.into() }).await?.into_inner().node;
    let slots = node.and_then(|node| node.slots.into_iter().next()).context("no slots")?;
    Ok((slots.used, slots.allowed))
}

#[tokio::test]
async fn volumes_are_found_by_every_key_and_followed_through_their_life() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    // The second CSINode comes as `"drivers": null`.
    let bare = objects::object("storage.k8s.io/v1", "CSINode", "b", json!({"spec": {}}));
    sandbox
        .create_all([
            objects::node("a"),
            objects::node("b"),
            objects::csi_node("a", DRIVER, Some(25)),
            bare,
        ])
        .await?;
    sandbox
        .create_all([attached("one", "a"), attached("two", "a"), attached("far", "b")].concat())
        .await?;
    let cache = leader(&sandbox, &[]).await?;
    let mut client = reads(&cache);

    let all = api::ListVolumesRequest::default;
    let cases = [
        (api::ListVolumesRequest { volume: volume("one"), ..all() }, vec!["one"]),
        (api::ListVolumesRequest { persistent_volume: "pv-two".into(), ..all() }, vec!["two"]),
        (api::ListVolumesRequest { claim: "default/data-far".into(), ..all() }, vec!["far"]),
        (api::ListVolumesRequest { pod: "default/one".into(), ..all() }, vec!["one"]),
        (api::ListVolumesRequest { pod: "default/one".into(), ..on_node("b") }, vec![]),
        (api::ListVolumesRequest { driver: DRIVER.into(), ..all() }, vec!["far", "one", "two"]),
        (on_node("a"), vec!["one", "two"]),
    ];
    for (request, expected) in cases {
        let (mut found, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = api::ListVolumesRequest { page_size: 1, page_token, ..request.clone() };
            let page = client.list_volumes(page).await?.into_inner();
            found.extend(names(&page.volumes));
            page_token = page.next_page_token;
            if page_token.is_empty() {
                break;
            }
        }
        assert_eq!(found, expected.into_iter().map(volume).collect::<Vec<_>>(), "{request:?}");
    }
    for key in [
        Key::Volume(volume("one")),
        Key::PersistentVolume("pv-one".into()),
        Key::Claim("default/data-one".into()),
    ] {
        let found = client.get_volume(api::GetVolumeRequest { key: Some(key) }).await?.into_inner();
        assert_eq!(found.volume.context("no volume")?.nodes[0].state(), AttachState::Attached);
    }
    for (claim, code) in
        [("default/absent", Code::NotFound), ("no-namespace", Code::InvalidArgument)]
    {
        let request = api::GetVolumeRequest { key: Some(Key::Claim(claim.into())) };
        assert_eq!(client.get_volume(request).await.unwrap_err().code(), code);
    }
    assert_eq!(slots(&cache, "a").await?, (2, Some(25)));

    let watch = api::WatchVolumesRequest { node: "a".into(), ..Default::default() };
    let mut events = client.watch_volumes(watch).await?.into_inner();
    next_of(&mut events, EventType::Synced).await?;
    let mut next_entry = async || {
        let volume = next_of(&mut events, EventType::Modified).await?.volume;
        anyhow::Ok(volume.context("no volume")?.nodes.remove(0))
    };
    sandbox.patch_status("Pod", "one", json!({"phase": "Succeeded"})).await?;
    assert_eq!(next_entry().await?.pods, []);
    let attachment = objects::attachment_name(DRIVER, "disk-one", "a");
    let hold = |finalizers| json!({"metadata": {"finalizers": finalizers}});
    sandbox.patch("VolumeAttachment", &attachment, hold(json!(["example.com/hold"]))).await?;
    sandbox.delete("VolumeAttachment", &attachment).await?;
    assert_eq!(next_entry().await?.state(), AttachState::Detaching);
    sandbox
        .patch_status("VolumeAttachment", &attachment, json!({"detachError": {"message": "busy"}}))
        .await?;
    let error = next_entry().await?.error.context("no error")?;
    assert_eq!((error.detach, &*error.message), (true, "busy"));
    assert_eq!(slots(&cache, "a").await?.0, 2, "a volume that is detaching keeps its slot");
    sandbox.patch("VolumeAttachment", &attachment, hold(json!(null))).await?;
    next_of(&mut events, EventType::Deleted).await?;
    assert_eq!(slots(&cache, "a").await?.0, 1);

    // An attachment outlives its pod, PersistentVolume and node, and then a restart as well.
    for (kind, name) in [("Pod", "far"), ("PersistentVolume", "pv-far"), ("Node", "b")] {
        sandbox.delete(kind, name).await?;
    }
    let orphaned = |volumes: &[api::Volume]| {
        volumes[0].persistent_volumes[0].missing && volumes[0].nodes[0].pods.is_empty()
    };
    assert_eq!(names(&listed(&cache, on_node("b"), orphaned).await?), [volume("far")]);
    cache.terminate().await?;
    cache.restart().await?;
    leads(&cache).await?;
    ensure!(listed(&cache, on_node("b"), orphaned).await?[0].unidentified);
    ensure!(exists(&cache, &volume("far")).await?);
    assert_eq!(slots(&cache, "b").await?, (1, None));
    Ok(())
}

#[tokio::test]
async fn every_kind_of_volume_has_the_name_that_the_real_controller_gives_it() -> Result<()> {
    // It is on by default from 1.31.
    let builder = Sandbox::builder().feature_gate("CSIMigrationPortworx", true);
    let sandbox = builder.controllers().start().await?;
    let simulation = Simulation::start(&sandbox).await?;
    simulation.add_node("a", "us-east1-b").await?;
    sandbox.install_crds().await?;
    let cache = leader(&sandbox, &[]).await?;

    // The attach/detach controller hands a migrated volume only to a node that has its driver.
    let drivers = [
        "ebs.csi.aws.com",
        "pd.csi.storage.gke.io",
        "disk.csi.azure.com",
        "cinder.csi.openstack.org",
        "csi.vsphere.vmware.com",
        "pxd.portworx.com",
        "file.csi.azure.com",
    ];
    let mut installed = items(&sandbox.get("CSINode", "a").await?["spec"]["drivers"]).to_vec();
    installed.extend(drivers.map(|name| json!({"name": name, "nodeID": "a"})));
    let plugins = [
        "aws-ebs",
        "gce-pd",
        "azure-disk",
        "cinder",
        "vsphere-volume",
        "portworx-volume",
        "azure-file",
    ];
    let migrated = plugins.map(|plugin| format!("kubernetes.io/{plugin}")).join(",");
    let annotations = json!({"storage.alpha.kubernetes.io/migrated-plugins": migrated});
    sandbox
        .patch(
            "CSINode",
            "a",
            json!({"metadata": {"annotations": annotations}, "spec": {"drivers": installed}}),
        )
        .await?;

    let azure = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d";
    let here = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["a"]}]}]}});
    let attachable = [
        ("", json!({"awsElasticBlockStore": {"volumeID": "aws://us-east-1a/vol-1"}})),
        ("", json!({"gcePersistentDisk": {"pdName": "anywhere"}})),
        ("us-east1-b", json!({"gcePersistentDisk": {"pdName": "zonal"}})),
        ("us-east1-b__us-east1-c", json!({"gcePersistentDisk": {"pdName": "regional"}})),
        ("", json!({"azureDisk": {"diskName": "d", "diskURI": azure, "kind": "Managed"}})),
        (
            "",
            json!({"azureFile": {"secretName": "azure-storage-account-acct-secret", "shareName": "s"}}),
        ),
        ("", json!({"cinder": {"volumeID": "c-1"}})),
        ("", json!({"vsphereVolume": {"volumePath": "[store] kube/d.vmdk"}})),
        ("", json!({"portworxVolume": {"volumeID": "px-1"}})),
        (
            "",
            json!({"iscsi": {"targetPortal": "127.0.0.1:3260", "iqn": "iqn.2001-04.com.example:a", "lun": 2}}),
        ),
        ("", json!({"fc": {"targetWWNs": ["500a0982991b8dc5"], "lun": 1}})),
    ];
    let mounted = [
        ("", json!({"nfs": {"server": "127.0.0.1", "path": "/"}})),
        ("", json!({"local": {"path": "/dev/sdb"}, "nodeAffinity": here})),
    ];
    let inline = [
        json!({"name": "ebs", "awsElasticBlockStore": {"volumeID": "vol-2"}}),
        json!({"name": "gce", "gcePersistentDisk": {"pdName": "inline"}}),
        json!({"name": "nfs", "nfs": {"server": "127.0.0.1", "path": "/"}}),
        json!({"name": "csi", "csi": {"driver": "secrets.example.com"}}),
        json!({"name": "scratch", "emptyDir": {}}),
    ];
    let mut volumes = inline.to_vec();
    for (index, (zone, source)) in attachable.iter().chain(&mounted).enumerate() {
        let name = format!("v{index}");
        let labels = (!zone.is_empty()).then(|| json!({objects::ZONE: zone}));
        let bare = json!({"metadata": {"labels": labels}, "spec": {"csi": null}, "status": null});
        sandbox
            .create(&objects::pv(&name, "", "").with(bare).with(json!({"spec": source})))
            .await?;
        sandbox
            .create(&objects::claim(&name, "").with(json!({"spec": {"volumeName": name}})))
            .await?;
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }
    sandbox
        .create(
            &objects::pending_pod("all", &[])
                .with(json!({"spec": {"nodeName": "a", "volumes": volumes}})),
        )
        .await?;
    let template = objects::claim("", Simulation::CLASS)["spec"].take();
    let ephemeral =
        json!([{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": template}}}]);
    sandbox
        .create(&objects::pending_pod("job", &[]).with(json!({"spec": {"volumes": ephemeral}})))
        .await?;

    // Two of the inline volumes and the ephemeral one are attached too.
    let expected = attachable.len() + 3;
    let theirs = eventually("the controller lists every attachable volume", || async {
        for attachment in sandbox.list("VolumeAttachment").await? {
            let name = objects::key(&attachment);
            sandbox.patch_status("VolumeAttachment", &name, json!({"attached": true})).await?;
        }
        let node = sandbox.get("Node", "a").await?;
        let listed = items(&node["status"]["volumesAttached"]).iter();
        let listed: BTreeSet<_> = listed.map(|volume| text(&volume["name"]).to_owned()).collect();
        ensure!(listed.len() == expected, "it lists {listed:#?}");
        Ok(listed)
    })
    .await?;
    let settled = |volumes: &[api::Volume]| {
        let unsettled = [AttachState::Pending, AttachState::Attaching];
        let mut states = volumes.iter().map(|volume| volume.nodes[0].state());
        volumes.len() == expected + 4 && !states.any(|state| unsettled.contains(&state))
    };
    let (ours, mounted): (Vec<_>, Vec<_>) = listed(&cache, on_node("a"), settled)
        .await?
        .into_iter()
        .partition(|volume| volume.nodes[0].state() != AttachState::NoAttachNeeded);
    assert_eq!(names(&ours), Vec::from_iter(theirs));
    let drivers: Vec<_> = mounted.iter().map(|volume| &volume.driver).collect();
    assert_eq!(
        drivers,
        [
            "secrets.example.com",
            "kubernetes.io/local-volume",
            "kubernetes.io/nfs",
            "kubernetes.io/nfs"
        ]
    );
    ensure!(ours.iter().chain(&mounted).all(|volume| volume.nodes[0].pods.len() == 1), "{ours:#?}");
    Ok(())
}

#[tokio::test]
async fn a_watcher_that_stops_reading_is_cut_off_and_delays_nobody() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    // Large changes soon fill every buffer between the cache and the stalled client.
    let handle = "x".repeat(60_000);
    sandbox.create(&objects::pv("pv", DRIVER, &handle)).await?;
    let attachment =
        objects::key(&sandbox.create(&objects::attachment("pv", DRIVER, &handle, "a")).await?);
    let cache = leader(&sandbox, &["--watch-backlog", "5"]).await?;
    let gateway = sandbox.serve("gateway", &["--volume-cache", &cache.address()]).await?;
    gateway.ready().await?;
    let watch = async || reads(&gateway).watch_volumes(api::WatchVolumesRequest::default()).await;
    let (mut stalled, mut reading) = (watch().await?.into_inner(), watch().await?.into_inner());

    for round in 0..80 {
        let message = round.to_string();
        let status = json!({"attached": false, "attachError": {"message": message}});
        sandbox.patch_status("VolumeAttachment", &attachment, status).await?;
        let volume =
            next_of(&mut reading, EventType::Modified).await?.volume.context("no volume")?;
        ensure!(volume.nodes[0].error.as_ref().is_some_and(|error| error.message == message));
    }
    let ending =
        next_of(&mut stalled, EventType::Deleted).await.unwrap_err().downcast::<tonic::Status>()?;
    assert_eq!(ending.code(), Code::ResourceExhausted);
    ensure!(ending.message().contains("watch again"), "{ending}");
    Ok(())
}

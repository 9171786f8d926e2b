//! disk-action and `moorage disks`, against a real API server.

use anyhow::{Result, ensure};
use moorage_e2e::hwameistor::{CRDS, disk, local_pv, rule};
use moorage_e2e::objects::{items, object, text};
use moorage_e2e::{Sandbox, Service, With, eventually};
use moorage_proto::diskaction::v1 as api;
use moorage_proto::diskaction::v1::disk_action_service_client::DiskActionServiceClient;
use serde_json::{Value, json};

const USER: &str = "disk-action";

/// Grants what the manual lists, but for writing a rule's status unless `with_status`.
async fn grant(sandbox: &Sandbox, with_status: bool) -> Result<()> {
    fn allow(group: &str, resource: &str, verbs: &[&str]) -> Value {
        json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
    }
    let mut rules = vec![
        allow("hwameistor.io", "localdisks", &["list", "watch", "patch"]),
        allow("hwameistor.io", "localdiskactions", &["get", "list", "watch"]),
        allow("coordination.k8s.io", "leases", &["get", "create", "update"]),
        allow("", "events", &["create"]),
    ];
    if with_status {
        rules.push(allow("hwameistor.io", "localdiskactions/status", &["patch"]));
    }
    sandbox.grant(USER, rules.into()).await
}

async fn serve(sandbox: &Sandbox) -> Result<Service> {
    let kubeconfig = sandbox.kubeconfig_for_user(USER)?;
    let no_cache = format!("--volume-cache={}", sandbox.free_address()?);
    let flags = ["--kubeconfig", &kubeconfig, &no_cache, "--lease-duration=4s"];
    let service = sandbox.serve("disk-action", &flags).await?;
    service.ready().await?;
    Ok(service)
}

/// Waits until the disk is reserved by `rule` and all has been reported.
async fn reserved(sandbox: &Sandbox, name: &str, rule: &str) -> Result<Value> {
    eventually(&format!("{rule} has reserved {name}"), || async {
        let disk = sandbox.get("LocalDisk", name).await?;
        let notes = &disk["metadata"]["annotations"];
        ensure!(disk["spec"]["reserved"] == true, "{disk}");
        ensure!(notes["moorage.io/reserved-by"] == rule, "{notes}");
        ensure!(notes["moorage.io/unreported"].is_null(), "{notes}");
        Ok(disk)
    })
    .await
}

async fn is_reserved(sandbox: &Sandbox, name: &str) -> Result<bool> {
    Ok(sandbox.get("LocalDisk", name).await?["spec"]["reserved"] == true)
}

async fn latest(sandbox: &Sandbox, rule: &str) -> Result<Value> {
    Ok(sandbox.get("LocalDiskAction", rule).await?["status"]["latestMatchedLds"].take())
}

/// The Events of `reason` about the object `name`, once there is one.
async fn events(sandbox: &Sandbox, reason: &str, name: &str) -> Result<Vec<Value>> {
    eventually(&format!("{name} has a {reason} Event"), || async {
        let mut events = sandbox.events(reason).await?;
        events.retain(|event| event["involvedObject"]["name"] == name);
        ensure!(!events.is_empty(), "it has none");
        Ok(events)
    })
    .await
}

async fn readyz_says(service: &Service, words: &str) -> Result<()> {
    eventually(&format!("/readyz says {words:?}"), || async {
        let (status, body) = service.admin("/readyz").await?;
        ensure!(status == 200 && body.contains(words), "{status}: {body}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn rules_reserve_disks_once_the_crds_appear_and_through_failures() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    grant(&sandbox, true).await?;
    let service = serve(&sandbox).await?;
    readyz_says(&service, "waiting for the CRD localdisks.hwameistor.io").await?;
    let listed = sandbox.moorage(&["disks", "--server", &service.address()]).run().await?;
    assert!(listed.stderr.contains("waiting for HwameiStor's CRDs"), "{listed:?}");
    sandbox.apply_crds(CRDS).await?;

    a_ceph_device_is_reserved_and_nothing_else_is_touched(&sandbox).await?;
    changed_disks_and_rules_are_tried_again(&sandbox).await?;
    a_failing_disk_holds_up_no_other(&sandbox, &service).await?;
    rules_that_match_nothing_say_why(&sandbox).await?;
    a_kill_between_the_two_patches_loses_nothing(&sandbox, &service).await?;
    // The new leader repeated no Warning.
    assert_eq!(sandbox.events("MatchesNothing").await?.len(), 5);
    assert!(!is_reserved(&sandbox, "boot").await?);
    Ok(())
}

async fn a_ceph_device_is_reserved_and_nothing_else_is_touched(sandbox: &Sandbox) -> Result<()> {
    let extras = json!({"metadata": {"annotations": {"team": "a"}}, "spec": {"uuid": "u-1"}});
    let before = sandbox.create(&disk("rbd0", "n1", "/dev/rbd0", 50).with(extras)).await?;
    sandbox.create(&disk("boot", "n1", "/dev/sda", 50)).await?;
    sandbox.create(&rule("ceph", json!({"devicePath": "/dev/rbd*"}))).await?;

    let after = reserved(sandbox, "rbd0", "ceph").await?;
    assert_eq!(after["spec"], before["spec"].clone().with(json!({"reserved": true})));
    assert_eq!(after["metadata"]["annotations"]["team"], "a");
    assert_eq!(latest(sandbox, "ceph").await?, json!(["rbd0"]));
    for (kind, name) in [("LocalDisk", "rbd0"), ("LocalDiskAction", "ceph")] {
        let described = sandbox.kubectl(&["describe", kind, name]).stdout().await?;
        assert!(described.contains("Rule ceph reserved disk rbd0 (/dev/rbd0 on node n1)"));
    }
    Ok(())
}

async fn changed_disks_and_rules_are_tried_again(sandbox: &Sandbox) -> Result<()> {
    sandbox.create(&disk("exact", "n1", "/dev/sdb", 10)).await?;
    sandbox.create(&disk("shrinks", "n1", "/dev/sdc", 20)).await?;
    sandbox.create(&rule("small", json!({"minCapacity": 10_i64 << 30}))).await?;
    sandbox.patch("LocalDisk", "shrinks", json!({"spec": {"capacity": null}})).await?;
    reserved(sandbox, "shrinks", "small").await?;
    assert!(!is_reserved(sandbox, "exact").await?);

    let wider = json!({"spec": {"rule": {"minCapacity": (10_i64 << 30) + 1}}});
    sandbox.patch("LocalDiskAction", "small", wider).await?;
    reserved(sandbox, "exact", "small").await?;
    sandbox.patch("LocalDisk", "shrinks", json!({"spec": {"reserved": false}})).await?;
    reserved(sandbox, "shrinks", "small").await?;
    assert_eq!(latest(sandbox, "small").await?, json!(["exact", "shrinks"]));
    Ok(())
}

async fn a_failing_disk_holds_up_no_other(sandbox: &Sandbox, service: &Service) -> Result<()> {
    let admission = |kind, spec: Value| {
        object("admissionregistration.k8s.io/v1", kind, "frozen", json!({"spec": spec}))
    };
    let updates = json!({
        "apiGroups": ["hwameistor.io"], "apiVersions": ["*"],
        "resources": ["localdisks"], "operations": ["UPDATE"],
    });
    let policy = json!({
        "matchConstraints": {"resourceRules": [updates]},
        "validations": [{"expression": "object.metadata.name != 'a-frozen'", "message": "on ice"}],
    });
    let binding = json!({"policyName": "frozen", "validationActions": ["Deny"]});
    sandbox.create(&admission("ValidatingAdmissionPolicy", policy)).await?;
    sandbox.create(&admission("ValidatingAdmissionPolicyBinding", binding)).await?;
    sandbox.create(&disk("a-frozen", "n1", "/dev/nbd0", 50)).await?;
    sandbox.create(&disk("b-free", "n1", "/dev/nbd1", 50)).await?;
    eventually("the policy is in force", || async {
        let outcome = sandbox.patch("LocalDisk", "a-frozen", json!({})).await;
        ensure!(outcome.is_err_and(|error| format!("{error:#}").contains("on ice")));
        Ok(())
    })
    .await?;

    sandbox.create(&rule("nbd", json!({"devicePath": "/dev/nbd*"}))).await?;
    reserved(sandbox, "b-free", "nbd").await?;
    let failed = events(sandbox, "ReserveFailed", "a-frozen").await?;
    assert!(text(&failed[0]["message"]).contains("on ice"), "{failed:?}");
    readyz_says(service, "on ice").await?;
    let table = sandbox.moorage(&["disks", "--server", &service.address()]).stdout().await?;
    assert_eq!(row(&table, "a-frozen"), "a-frozen n1 /dev/nbd0 50Gi <none> pending nbd");
    assert_eq!(row(&table, "b-free"), "b-free n1 /dev/nbd1 50Gi <none> yes nbd");

    sandbox.delete("ValidatingAdmissionPolicyBinding", "frozen").await?;
    reserved(sandbox, "a-frozen", "nbd").await?;
    assert_eq!(latest(sandbox, "nbd").await?, json!(["a-frozen", "b-free"]));
    eventually("no write is failing", || async {
        let (_, body) = service.admin("/readyz").await?;
        ensure!(!body.contains("writes"), "{body}");
        Ok(())
    })
    .await
}

async fn rules_that_match_nothing_say_why(sandbox: &Sandbox) -> Result<()> {
    let cases = [
        (rule("range", json!({"minCapacity": 1, "maxCapacity": 2})), "no disk is both smaller"),
        (rule("broken", json!({"devicePath": "/dev/sd["})), "not a valid glob"),
        (rule("regex", json!({"devicePath": "^/dev/sd.*"})), "regular expression"),
        (rule("empty", json!({})), "sets none of"),
        (rule("bare", json!({})).with(json!({"spec": null})), "it has no spec"),
    ];
    for (rule, why) in cases {
        sandbox.create(&rule).await?;
        let recorded = events(sandbox, "MatchesNothing", text(&rule["metadata"]["name"])).await?;
        assert_eq!(recorded[0]["type"], "Warning");
        assert!(text(&recorded[0]["message"]).contains(why), "{recorded:?}");
    }
    Ok(())
}

async fn a_kill_between_the_two_patches_loses_nothing(
    sandbox: &Sandbox,
    service: &Service,
) -> Result<()> {
    let standby = serve(sandbox).await?;
    grant(sandbox, false).await?;
    eventually("the status may not be written", || async {
        let check = ["auth", "can-i", "patch", "lda", "--subresource=status", "--as", USER];
        ensure!(sandbox.kubectl(&check).run().await?.stdout.trim() == "no");
        Ok(())
    })
    .await?;
    // Not in the order of their names, so that only the time of reserving gives the right list.
    let names: Vec<_> = (0..12).map(|n| format!("late-{}", n * 5 % 12)).collect();
    for name in &names {
        sandbox.create(&disk(name, "n2", "/dev/rbd1", 50)).await?;
        eventually("the disk is patched", || async {
            ensure!(is_reserved(sandbox, name).await?);
            Ok(())
        })
        .await?;
    }
    readyz_says(service, "localdiskactions/status").await?;
    assert!(!standby.log().contains("reserved a disk"));
    service.kill().await?;
    assert_eq!(latest(sandbox, "ceph").await?, json!(["rbd0"]));

    grant(sandbox, true).await?;
    for name in &names {
        reserved(sandbox, name, "ceph").await?;
        assert_eq!(events(sandbox, "DiskReserved", name).await?.len(), 1);
    }
    let newest: Vec<_> = names.iter().rev().take(10).collect();
    assert_eq!(latest(sandbox, "ceph").await?, json!(newest));
    Ok(())
}

/// The line of `table` that starts with `name`, with single spaces.
fn row(table: &str, name: &str) -> String {
    let line = table.lines().find(|line| line.starts_with(name)).unwrap_or(table);
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_preview_warns_of_what_is_in_use_and_changes_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.apply_crds(CRDS).await?;
    let mounted =
        json!({"path": "/dev/sdd1", "hasFileSystem": true, "filesystem": {"mountPoint": "/mnt/d"}});
    let claimed =
        json!({"spec": {"claimRef": {"name": "pool"}}, "status": {"claimState": "Bound"}});
    sandbox
        .create_all([
            disk("claimed", "n1", "/dev/sdb", 50).with(claimed),
            disk("linked", "n1", "/dev/sdc", 50),
            disk("mounted", "n1", "/dev/sdd", 50)
                .with(json!({"spec": {"partitionInfo": [mounted]}})),
            disk("other-node", "n2", "/dev/sdb", 50).with(json!({"spec": {"reserved": true}})),
            disk("vast", "n2", "/dev/sdc", 100),
            local_pv("pv-link", "n1", "/dev/disk/by-id/wwn-linked-part2"),
            local_pv("pv-folder", "n1", "/mnt/d/data"),
        ])
        .await?;
    let before = sandbox.list("LocalDisk").await?;
    let cache = sandbox.serve("volume-cache", &[]).await?;
    let service = sandbox.serve("disk-action", &["--volume-cache", &cache.address()]).await?;
    let gateway = sandbox.serve("gateway", &["--disk-action", &service.address()]).await?;
    for part in [&cache, &service, &gateway] {
        part.ready().await?;
    }
    let preview = |args: &[&str]| {
        sandbox.moorage(&["disks", "preview", "--server", &gateway.address()]).args(args)
    };

    let table = eventually("volume-cache is reached", || async {
        let table = preview(&["--min-capacity", "100Gi"]).stdout().await?;
        ensure!(!table.contains("could not check"), "{table}");
        Ok(table)
    })
    .await?;
    assert!(row(&table, "claimed").ends_with("reserve claimed by LocalDiskClaim pool"), "{table}");
    assert!(row(&table, "linked").contains("reserve holds local volume pv-link"), "{table}");
    assert!(row(&table, "mounted").ends_with("holds local volume pv-folder (/mnt/d/data)"));
    assert!(row(&table, "other-node").ends_with("already reserved <none>"), "{table}");
    assert!(table.contains("3 disks would be reserved (1 already)") && !table.contains("vast"));

    let manifest = serde_saphyr::to_string(&rule("second", json!({"devicePath": "/dev/sdb"})))?;
    let from_windows = format!("\u{feff}{}", manifest.replace('\n', "\r\n"));
    let utf16: Vec<u8> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let report = preview(&["-", "-o", "json"]).stdin(utf16).stdout().await?;
    let report: Value = serde_json::from_str(&report)?;
    assert_eq!(report["rules"][0]["warnings"][0]["reason"], "WARNING_REASON_UNSTABLE_NAME");
    assert_eq!(items(&report["matches"]).len(), 2);

    let typo = preview(&["-"]).stdin(manifest.replace("devicePath", "device")).run().await?;
    assert!(!typo.status.success() && typo.stderr.contains("unknown field \"device\""));
    let broken = preview(&["--device-path", "/dev/sd["]).run().await?;
    assert!(!broken.status.success() && broken.stdout.contains("not a valid glob"));

    let mut client = DiskActionServiceClient::new(gateway.channel());
    let no_rules = client.preview_rules(api::PreviewRulesRequest::default()).await.unwrap_err();
    assert_eq!(no_rules.code(), tonic::Code::InvalidArgument);
    let mut request =
        api::ListDisksRequest { node: "n1".into(), page_size: 2, ..Default::default() };
    request.page_token = client.list_disks(request.clone()).await?.into_inner().next_page_token;
    let last = client.list_disks(request).await?.into_inner();
    assert_eq!((&*last.disks[0].name, &*last.next_page_token), ("mounted", ""));
    assert_eq!(sandbox.list("LocalDisk").await?, before);

    cache.kill().await?;
    let table = preview(&["--max-capacity", "-1"]).stdout().await?;
    assert!(table.contains("could not check whether the disks hold local volumes: volume-cache"));
    assert!(table.contains("claimed by LocalDiskClaim pool"), "{table}");
    sandbox.create(&rule("large", json!({"maxCapacity": 50_i64 << 30}))).await?;
    reserved(&sandbox, "vast", "large").await?;
    let rules =
        sandbox.moorage(&["disks", "rules", "--server", &gateway.address()]).stdout().await?;
    assert_eq!(row(&rules, "large"), "large disks larger than 50Gi 1 0 vast <none>");
    Ok(())
}

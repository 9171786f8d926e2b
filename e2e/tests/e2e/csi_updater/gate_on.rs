//! Where a CSINode's count can be changed.

use moorage_e2e::Behaviour;
use moorage_proto::csiupdater::v1::Publication;

use super::*;

#[tokio::test]
async fn the_count_follows_the_plugin_and_the_scheduler_follows_the_count() -> Result<()> {
    let sandbox = sandbox(true).await?;
    if !sandbox.has_mutable_attach_limits() {
        return the_count_stays_and_the_limit_goes_beside_it(&sandbox).await;
    }
    sandbox.start_scheduler(json!({}))?;
    sandbox.create(&objects::csi_driver(DRIVER).with(period(NEVER))).await?;
    sandbox.create_all(node("n1", 27).into_iter().chain(attached("n1", 19))).await?;
    let original = sandbox.get("CSINode", "n1").await?;
    let all = sandbox.serve("all", &[]).await?;
    let plugin = sandbox.plugin("n1", DRIVER, 27)?;
    sandbox.agent("n1", &all.address()).await?;
    limit(&all, "n1", |it| it.live == Some(27) && it.used == Some(19)).await?;
    assert_eq!(patches(&sandbox).await?, 0);

    // A network card takes a slot, and an attach finds out.
    plugin.set_limit(26);
    exhaust(&sandbox, "n1", "one-more").await?;
    count_becomes(&sandbox, "n1", DRIVER, 26).await?;
    let mut expected = original["spec"].clone();
    expected["drivers"][1]["allocatable"]["count"] = json!(26);
    let written = sandbox.get("CSINode", "n1").await?;
    assert_eq!((&written["spec"], &written["metadata"]["annotations"]), (&expected, &Value::Null));

    // Another takes one, and only the timer can find out.
    let polls = plugin.polls();
    sandbox.patch("CSIDriver", DRIVER, period(10)).await?;
    limit(&all, "n1", |_| plugin.polls() > polls).await?;
    plugin.set_limit(25);
    count_becomes(&sandbox, "n1", DRIVER, 25).await?;
    sandbox.patch("CSIDriver", DRIVER, period(NEVER)).await?;

    // The plugin restarts and miscounts.
    plugin.stop()?;
    let plugin = sandbox.plugin("n1", DRIVER, 2)?;
    count_becomes(&sandbox, "n1", DRIVER, 2).await?;
    let message = warning(&sandbox, "AttachLimitBelowUse").await?;
    assert!(message.contains("from 25 to 2, with 20 slots in use"), "{message}");
    let described = sandbox.kubectl(&["describe", "node", "n1"]).stdout().await?;
    assert!(described.contains(&message), "{described}");
    let table = sandbox.moorage(&["limits", "--server", &all.address()]).stdout().await?;
    let row = table.lines().find(|line| line.contains(DRIVER)).context("no row")?;
    assert_eq!(row.split_whitespace().take(5).collect::<Vec<_>>(), ["n1", DRIVER, "2", "2", "20"]);
    assert!(row.contains("Overcommitted"), "{table}");
    let volume =
        [objects::bound_pv("new", DRIVER, "new", "new"), objects::bound_claim("new", "new")];
    sandbox.create_all(volume.into_iter().chain([objects::pending_pod("db", &["new"])])).await?;
    pod_shows(&sandbox, "db", "exceed max volume count").await?;

    plugin.set_limit(-1);
    refresh(&all, "n1").await?;
    let failing = state_becomes(&all, "n1", RefreshState::Failing).await?;
    assert!(failing.last_error.contains("reported -1"), "{failing:?}");
    assert_eq!((failing.live, count(&sandbox, "n1", DRIVER).await?), (Some(2), Some(2)));

    plugin.set_limit(0);
    refresh(&all, "n1").await?;
    assert!(warning(&sandbox, "AttachLimitRemoved").await?.contains("was 2"));
    assert_eq!(count(&sandbox, "n1", DRIVER).await?, None);
    // A new pod, as this scheduler does not retry a waiting one when a limit is removed.
    sandbox.create(&objects::pending_pod("next", &["new"])).await?;
    pod_shows(&sandbox, "next", r#""nodeName":"n1""#).await?;

    assert_eq!(patches(&sandbox).await?, 4);
    assert_eq!(plugin.other_calls(), [""; 0]);
    Ok(())
}

/// What csi-updater does instead on a version without the feature.
async fn the_count_stays_and_the_limit_goes_beside_it(sandbox: &Sandbox) -> Result<()> {
    sandbox.create(&objects::csi_driver(DRIVER).with(sandbox.poll_period(NEVER))).await?;
    sandbox.create_all(node("n1", 27)).await?;
    let all = sandbox.serve("all", &[]).await?;
    let _plugin = sandbox.plugin("n1", DRIVER, 26)?;
    sandbox.agent("n1", &all.address()).await?;
    let seen = limit(&all, "n1", |it| it.publication() == Publication::Annotation).await?;
    assert_eq!((seen.published, seen.live), (Some(27), Some(26)));
    gate_off::slots(&all, |it| it.allowed == Some(26)).await.map(drop)
}

async fn pod_shows(sandbox: &Sandbox, pod: &str, words: &str) -> Result<()> {
    eventually(&format!("{pod} shows {words}"), || async {
        let pod = sandbox.get("Pod", pod).await?.to_string();
        ensure!(pod.contains(words), "it is {pod}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn only_what_is_ours_to_write_is_written() -> Result<()> {
    let sandbox = sandbox(true).await?;
    if !sandbox.has_mutable_attach_limits() {
        return the_count_stays_and_the_limit_goes_beside_it(&sandbox).await;
    }
    sandbox.create(&objects::csi_driver(DRIVER).with(period(NEVER))).await?;
    let [machine, csi_node] = node("n1", 27);
    let left_over =
        json!({"metadata": {"annotations": {LIVE_LIMIT: r#"{"live":3,"published":27}"#}}});
    sandbox.create_all([machine, csi_node.with(left_over)]).await?;
    let plugin = sandbox.plugin("n1", DRIVER, 26)?;

    let observer = sandbox.serve("all", &["--observe-only"]).await?;
    let agent = sandbox.agent("n1", &observer.address()).await?;
    let seen = limit(&observer, "n1", |it| it.publication() == Publication::ObservedOnly).await?;
    assert_eq!((seen.published, seen.live), (Some(27), Some(26)));
    let slots = gate_off::slots(&observer, |_| true).await?;
    assert_eq!((slots.allowed, slots.live), (Some(27), None), "a left-over must not count");
    observer.terminate().await?;
    agent.terminate().await?;
    assert_eq!(patches(&sandbox).await?, 0);

    // Without volume-cache, and with no more permissions than the manual lists but for `patch`.
    let rules = |csi_node_verbs: &[&str]| {
        json!([
            {"apiGroups": ["storage.k8s.io"], "resources": ["csidrivers"], "verbs": ["list", "watch"]},
            {"apiGroups": ["storage.k8s.io"], "resources": ["csinodes"], "verbs": csi_node_verbs},
            {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
            {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]},
        ])
    };
    sandbox.grant("updater", rules(&["list", "watch"])).await?;
    let kubeconfig = sandbox.kubeconfig_for_user("updater")?;
    let absent = sandbox.free_address()?.to_string();
    let updater = sandbox
        .serve("csi-updater", &["--kubeconfig", &kubeconfig, "--volume-cache", &absent])
        .await?;
    sandbox.agent("n1", &updater.address()).await?;
    let refused =
        limit(&updater, "n1", |it| it.live.is_some() && it.last_error.contains("forbidden"))
            .await?;
    assert_eq!((refused.state(), refused.used), (RefreshState::Failing, None));
    let (status, body) = updater.admin("/readyz").await?;
    assert!(status == 200 && body.contains("volume-cache: degraded"), "{body}");
    sandbox.grant("updater", rules(&["list", "watch", "patch"])).await?;
    count_becomes(&sandbox, "n1", DRIVER, 26).await?;
    assert_eq!(sandbox.get("CSINode", "n1").await?["metadata"]["annotations"], Value::Null);

    // kubelet knows of a change first.
    plugin.set_limit(24);
    let [_, newer] = node("n1", 24);
    sandbox.patch("CSINode", "n1", json!({"spec": newer["spec"]})).await?;
    limit(&updater, "n1", |it| it.publication() == Publication::Superseded).await?;
    let before = patches(&sandbox).await?;
    refresh(&updater, "n1").await?;
    limit(&updater, "n1", |it| it.live == Some(24)).await?;
    assert_eq!(patches(&sandbox).await?, before);

    // kubelet removes the driver while its plugin still answers.
    let only_other = json!({"drivers": [newer["spec"]["drivers"][0]]});
    sandbox.patch("CSINode", "n1", json!({"spec": only_other})).await?;
    plugin.set_limit(20);
    refresh(&updater, "n1").await?;
    limit(&updater, "n1", |it| it.live == Some(20) && !it.installed).await?;
    assert_eq!(items(&sandbox.get("CSINode", "n1").await?["spec"]["drivers"]).len(), 1);

    plugin.set(Behaviour::Fail("metadata \u{1b}[2J service is down".into()));
    refresh(&updater, "n1").await?;
    state_becomes(&updater, "n1", RefreshState::Failing).await?;
    let shown = sandbox.moorage(&["limits", "--server", &updater.address()]).run().await?;
    assert!(shown.stdout.contains(r"metadata \u{1b}[2J service is down"), "{shown:?}");
    assert!(shown.stderr.contains("warning: slots in use are unknown"), "{shown:?}");

    // The CSIDriver goes while csi-updater cannot see it.
    updater.pause()?;
    sandbox.delete("CSIDriver", DRIVER).await?;
    sandbox.restart_api_server().await?;
    updater.resume()?;
    state_becomes(&updater, "n1", RefreshState::NoCsiDriver).await?;
    Ok(())
}

//! Agents among odd sockets, failing plugins and changing leaders.

use std::os::unix::net::UnixListener;

use moorage_e2e::{Behaviour, Plugin};

use super::*;

#[tokio::test]
async fn agents_skip_what_is_odd_and_follow_the_leader() -> Result<()> {
    let sandbox = sandbox(true).await?;
    let drivers =
        [DRIVER, OTHER].map(|driver| objects::csi_driver(driver).with(sandbox.poll_period(NEVER)));
    sandbox.create_all(drivers.into_iter().chain(node("n1", 27)).chain(node("n2", 27))).await?;
    let absent = sandbox.free_address()?.to_string();
    let flags = ["--plugin-timeout", "3s", "--volume-cache", &absent];
    let first = sandbox.serve("csi-updater", &flags).await?;
    state_becomes(&first, "n1", RefreshState::NoAgent).await?;
    let second = sandbox.serve("csi-updater", &flags).await?;
    let both = [first.address(), second.address()].join(",");
    let gateway = sandbox.serve("gateway", &["--csi-updater", &both]).await?;
    let agent = sandbox.agent("n1", &both).await?;
    sandbox.agent("n2", &gateway.address()).await?;
    limit(&gateway, "n1", |it| it.detail.contains("cannot read")).await?;

    let folder = sandbox.registration_folder("n1");
    let device = Plugin::of_type("DRAPlugin", &folder.join("gpu.sock"), DRIVER, 1)?;
    let hidden = Plugin::start(&folder.join(".hidden.sock"), DRIVER, 2)?;
    let misnamed = Plugin::start(&folder.join("misnamed.sock"), "no/name", 3)?;
    drop(UnixListener::bind(folder.join("dead.sock"))?);
    let _mute = UnixListener::bind(folder.join("mute.sock"))?;
    std::fs::write(folder.join("notes.txt"), "not a socket")?;
    let explains =
        |it: &AttachLimit| it.detail.contains("dead.sock") && it.detail.contains("no/name");
    assert_eq!(limit(&gateway, "n1", explains).await?.state(), RefreshState::NoPlugin);

    let plugin = Plugin::start(&folder.join("deep/er/csi.sock"), DRIVER, 26)?;
    let beside = sandbox.plugin("n1", OTHER, 4)?;
    let elsewhere = sandbox.plugin("n2", DRIVER, 25)?;
    for (node, driver, count) in [("n1", DRIVER, 26), ("n1", OTHER, 4), ("n2", DRIVER, 25)] {
        count_becomes(&sandbox, node, driver, count).await?;
    }

    // One plugin hangs, and holds up neither its neighbour nor another node.
    plugin.set(Behaviour::Hang);
    beside.set_limit(3);
    elsewhere.set_limit(24);
    let shown =
        sandbox.moorage(&["limits", "--refresh", "--server", &gateway.address()]).run().await?;
    assert!(!shown.status.success() && shown.stdout.contains("n2"), "{shown:?}");
    count_becomes(&sandbox, "n1", OTHER, 3).await?;
    count_becomes(&sandbox, "n2", DRIVER, 24).await?;
    limit(&gateway, "n1", |it| it.last_error.contains("no answer within 3s")).await?;

    // It dies, and leaves its socket behind.
    assert_eq!(plugin.other_calls(), [""; 0]);
    drop(plugin);
    refresh(&gateway, "n1").await?;
    limit(&gateway, "n1", |it| it.last_error.contains("Connection refused")).await?;
    assert_eq!(count(&sandbox, "n1", DRIVER).await?, Some(26));

    // Its successor registers under another name, and the leader changes.
    let successor = sandbox.plugin("n1", DRIVER, 23)?;
    count_becomes(&sandbox, "n1", DRIVER, 23).await?;
    successor.set_limit(22);
    elsewhere.set_limit(21);
    first.terminate().await?;
    count_becomes(&sandbox, "n1", DRIVER, 22).await?;
    count_becomes(&sandbox, "n2", DRIVER, 21).await?;

    elsewhere.stop()?;
    state_becomes(&gateway, "n2", RefreshState::NoPlugin).await?;
    assert!(agent.terminate().await?.success());
    state_becomes(&gateway, "n1", RefreshState::NoAgent).await?;
    assert_eq!([device.polls(), hidden.polls(), misnamed.polls()], [0; 3]);

    bad_input_is_refused_with_its_cause(&sandbox, &gateway.address()).await
}

async fn bad_input_is_refused_with_its_cause(sandbox: &Sandbox, address: &str) -> Result<()> {
    let report = "moorage.csiupdater.v1.AgentService/Report";
    let stream = |messages| sandbox.grpcurl(&["-d", messages, address, report]);
    let refresh = |which| sandbox.moorage(&["limits", "--refresh", "--server", address, which]);
    let cases = [
        (stream(r#"{"plugins": {}}"#), "hello must be the first"),
        (stream(r#"{"hello": {"node": "N 1"}}"#), "hello.node must be a Node's name"),
        (stream(r#"{"hello": {"node": "n1"}} {"hello": {"node": "n2"}}"#), "only once"),
        (refresh("n9"), r#"a node named "n9""#),
        (refresh("--driver=tape"), r#"no driver named "tape""#),
        (sandbox.moorage(&["agent", "--csi-updater", address, "--node-name", ""]), "--node-name"),
    ];
    for (command, cause) in cases {
        let output = command.run().await?;
        assert!(!output.status.success() && output.stderr.contains(cause), "{output:?}");
    }
    Ok(())
}

//! What Moorage asks of the API server and of DNS while nothing happens.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::header::{ACCEPT_ENCODING, USER_AGENT};
use moorage_e2e::{Sandbox, With, eventually, objects};
use serde_json::json;

use crate::access::has;
use crate::volume_cache::{DRIVER, leads, listed};

#[tokio::test]
async fn two_idle_replicas_and_an_agent_are_quiet_and_still_follow_a_handover() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    // The API server compresses a list from 128 KiB on.
    let large = json!({"metadata": {"annotations": {"filler": "x".repeat(200_000)}}});
    sandbox.create(&objects::pv("large", DRIVER, "large").with(large)).await?;
    let proxy = sandbox.proxy().await?;
    proxy.take_requests();
    let first = sandbox.serve("all", &["--kubeconfig", proxy.kubeconfig()]).await?;
    leads(&first).await?;
    first.serving("moorage.csiupdater.v1.AgentService").await?;
    listed(&first, Default::default(), |volumes| volumes.len() == 1).await?;
    let second = sandbox.serve("all", &["--kubeconfig", proxy.kubeconfig()]).await?;
    second.ready().await?;
    for request in proxy.take_requests() {
        has(request.headers[USER_AGENT].to_str()?, "moorage/")?;
        let is_watch = request.uri.to_string().contains("watch=true");
        assert_eq!(request.headers.get(ACCEPT_ENCODING).is_some_and(|it| it == "gzip"), !is_watch);
    }

    let ports = [&first, &second].map(|it| format!("localhost:{}", it.socket_address().port()));
    let agent = sandbox.moorage(&["agent", "--node-name=n1", "--csi-updater", &ports.join(",")]);
    let agent = agent.arg("--registration-dir").arg(sandbox.folder().join("plugins"));
    let agent = agent.arg("--log-level=info,moorage_runtime::peer=debug").spawn("agent").await?;
    let count = |line: &str| agent.log().matches(line).count();
    let connects = async |times| {
        eventually("the agent connects", || async {
            ensure!(count("INFO connected to csi-updater") == times, "{}", agent.log_tail());
            Ok(())
        })
        .await
    };
    connects(1).await?;
    let lookups = count("resolving a peer");
    proxy.take_requests();
    // A rate needs a length of time. A slow machine only lowers it.
    tokio::time::sleep(Duration::from_secs(60)).await;
    let requests: Vec<_> = proxy.take_requests().into_iter().map(|it| it.uri).collect();
    println!("{} requests in an idle minute", requests.len());
    assert!(requests.len() < 300, "{requests:#?}");
    assert!(lookups > 0 && count("resolving a peer") == lookups);

    first.terminate().await?;
    connects(2).await
}

//! `docs/metrics.md`, held against the metrics of a process that runs every service.

use std::collections::BTreeSet;

use clap::Parser;
use moorage_runtime::Host;
use serde_json::json;

use super::Service;
use crate::{Cli, Command};

#[tokio::test]
async fn the_manual_lists_every_metric_and_no_other() -> anyhow::Result<()> {
    // Metrics are registered on start, so the API server need never answer.
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", silent.local_addr()?)}}],
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, config.to_string())?;
    let kubeconfig = format!("--kubeconfig={}", file.path().display());
    let Command::Serve(service) =
        Cli::try_parse_from(["moorage", "serve", "all", &kubeconfig])?.command
    else {
        unreachable!()
    };
    let Service::All { process, parts } = *service else { unreachable!() };
    let (host, cluster) = (Host::default(), process.cluster().await?);
    let _running =
        (parts.start(&host, &process).await?, process.access_control("localhost", &host).await?);
    std::fs::write(&file, "targets: [{agent: fence_absent, nodes: {a: {}}}]")?;
    let config = format!("--fence-config={}", file.path().display());
    let Command::Serve(service) =
        Cli::try_parse_from(["moorage", "serve", "fencer", &config])?.command
    else {
        unreachable!()
    };
    let Service::Fencer { args, .. } = *service else { unreachable!() };
    let _fencer = moorage_fencer::start(&host.part("fencer"), &cluster, args.load()?);

    let names = host.metrics().names();
    let registered = names.iter().map(|(name, kind)| match kind.as_str() {
        "counter" => format!("`moorage_{name}_total` | counter"),
        kind => format!("`moorage_{name}` | {kind}"),
    });
    let rows =
        include_str!("../../../docs/metrics.md").lines().filter(|row| row.starts_with("| `"));
    let documented = rows.map(|row| row[2..].split(" | ").take(2).collect::<Vec<_>>().join(" | "));
    assert_eq!(documented.collect::<BTreeSet<_>>(), registered.collect());
    Ok(())
}

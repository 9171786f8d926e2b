//! The fencer, with a script for an agent. `tests/fence_agents.rs` has the real ones.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use jiff::Timestamp;
use moorage_e2e::objects::{self, With};
use moorage_e2e::{Sandbox, Service, eventually};
use serde_json::{Value, json};

use crate::access::rig::{Rig, user};

const PASSWORD: &str = "hunter2-Zq7x";

/// Logs its arguments and input in `PLUG.log`. The machine is off while `PLUG.off` exists.
const AGENT: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
input=$(cat)
option() { printf '%s\n' "$input" | sed -n "s/^$1=//p"; }
plug=$(option plug)
echo "$# arguments;" $input >> "$plug.log"
case "$plug $(option action)" in
    denied*) echo "ERROR: no login with $(option password)" >&2; exit 1 ;;
    "hung off") sleep 600 & echo $! > hung.pid; wait ;;
    "liar off") ;;
    *off) touch "$plug.off" ;;
    *) if [ -e "$plug.off" ]; then echo "Status: OFF"; exit 2; else echo "Status: ON"; fi ;;
esac
"#;

/// Writes the agent and a configuration, and returns the flag that names it.
pub fn configure(sandbox: &Sandbox) -> Result<String> {
    let [agent, config] = ["fence_script", "fence.yaml"].map(|name| sandbox.folder().join(name));
    fs::write(&agent, AGENT)?;
    fs::set_permissions(&agent, fs::Permissions::from_mode(0o755))?;
    fs::write(sandbox.folder().join("password"), PASSWORD)?;
    let nodes = json!({"metal": {}, "denied": {}, "hung": {}, "liar": {}});
    let secrets = json!({"password": "password"});
    let targets = json!([
        {"agent": agent, "options": {"plug": "${node}"}, "secrets": secrets, "nodes": nodes},
        {"agent": agent, "options": {"plug": "${id}"}, "providerID": "(?s)vm://(?<id>.+)"},
    ]);
    fs::write(&config, json!({"targets": targets}).to_string())?;
    Ok(format!("--fence-config={}", config.display()))
}

fn node(name: &str, provider_id: &str, ready: &str) -> Value {
    let node = objects::node_with_ready(name, ready, Timestamp::now());
    node.with(json!({"spec": {"providerID": provider_id}}))
}

async fn metric_becomes(fencer: &Service, series: &str) -> Result<()> {
    eventually(series, || async {
        let metrics = fencer.admin("/metrics").await?.1;
        ensure!(metrics.lines().any(|line| line == series), "{metrics}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn checks_change_nothing_and_only_off_then_status_is_a_proof() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let read = |name: &str| fs::read_to_string(sandbox.folder().join(name)).unwrap_or_default();
    let down = [
        ("metal", ""),
        ("denied", ""),
        ("hung", ""),
        ("liar", ""),
        ("bare", ""),
        ("cloud", "vm://i-1"),
        ("forger", "vm://i-2"),
        ("sneak", "vm://i-3\naction=on"),
    ];
    sandbox.create_all(down.map(|(name, id)| node(name, id, "Unknown"))).await?;
    sandbox
        .create_all([node("victim", "vm://i-2", "True"), node("swapped", "vm://i-4", "True")])
        .await?;
    fs::write(sandbox.folder().join("i-4.off"), "")?;
    let flags = [&configure(&sandbox)?, "--fence-timeout=10s", "--log-level=debug"];
    let fencer = sandbox.serve("fencer", &flags).await?;
    for (state, count) in
        [("on", 4), ("failing", 1), ("off_but_ready", 1), ("shared", 2), ("no_target", 2)]
    {
        metric_becomes(&fencer, &format!("moorage_fence_targets{{state=\"{state}\"}} {count}"))
            .await?;
    }

    let gateway = sandbox.serve("gateway", &["--fencer", &fencer.address()]).await?;
    gateway.serving("moorage.fencer.v1.FenceTargetService").await?;
    let targets =
        |args| sandbox.moorage(&["fence-targets", "--server", &gateway.address()]).args(args);
    let all = targets(&["--check"][..]).run().await?;
    assert_eq!((all.status.code(), all.stdout.lines().count()), (Some(1), 11), "{all:?}");
    assert!(all.stdout.contains("no login with ***"), "{all:?}");
    assert!(targets(&["metal"]).stdout().await?.contains(" On "));
    assert_eq!(targets(&["stranger"]).run().await?.status.code(), Some(2));
    let status = format!("0 arguments; action=status plug=metal password={PASSWORD}\n");
    assert_eq!(read("metal.log"), status.repeat(2));

    for (name, code, words) in [
        ("bare", 404, "it has no target"),
        ("sneak", 404, "is not a name"),
        ("forger", 409, "node victim has the same target"),
        ("swapped", 409, "off while it was Ready"),
        ("denied", 502, "no login with ***"),
        ("liar", 502, "the machine is on"),
        ("hung", 504, "did not end within 10s"),
        ("metal", 200, r#""poweredOff":true"#),
        ("cloud", 200, r#""providerID":"vm://i-1""#),
    ] {
        let answer = fencer.power_off(&sandbox.get("Node", name).await?).await?;
        assert!(answer.0 == code && answer.1.contains(words), "{name}: {answer:?}");
    }
    let off = status.replace("status", "off");
    assert_eq!(read("metal.log"), status.repeat(2) + &off + &status);
    assert_eq!(read("i-2.log") + &read("i-3.log"), "");
    assert_eq!(gateway.power_off(&sandbox.get("Node", "metal").await?).await?.0, 404);
    eventually("what the hung agent started has ended", || async {
        let pid: u32 = read("hung.pid").trim().parse()?;
        let state =
            sandbox.command("ps").args(["-o", "stat=", "-p", &pid.to_string()]).run().await?;
        ensure!(!state.stdout.contains('S'), "it sleeps on");
        Ok(())
    })
    .await?;
    metric_becomes(&fencer, r#"moorage_power_offs_total{result="failed"} 3"#).await?;
    assert!(!fencer.log().contains("Zq7x"), "{}", fencer.log());

    // A secret that goes missing is found by the next periodic check.
    let eager = sandbox.serve("fencer", &[flags[0], "--fence-check-period=1s"]).await?;
    metric_becomes(&eager, r#"moorage_fence_targets{state="off"} 2"#).await?;
    fs::remove_file(sandbox.folder().join("password"))?;
    metric_becomes(&eager, r#"moorage_fence_targets{state="failing"} 4"#).await
}

#[tokio::test]
async fn over_tls_only_node_health_in_person_has_a_machine_powered_off() -> Result<()> {
    let rig = Rig::start().await?;
    let metal = rig.create(&node("metal", "metal://1", "Unknown")).await?;
    let rule =
        json!([{"apiGroups": ["moorage.io"], "resources": ["poweroffs"], "verbs": ["create"]}]);
    rig.grant(&user("node-health"), rule).await?;
    for role in ["moorage-fence", "moorage-relay", "moorage-read", "moorage-refresh"] {
        rig.allow(&user("other"), role).await?;
    }
    let fencer = rig.secured("fencer", &[&configure(&rig)?, "--require-audience"]).await?;

    let order = json!({"node": "metal", "nodeUID": metal["metadata"]["uid"]});
    let other = rig.token_for("other", "moorage-fencer", &[]).await?;
    let misdirected = rig.token_for("node-health", "moorage-volume-cache", &[]).await?;
    for (token, refusal) in [(None, "401"), (Some(&*misdirected), "401"), (Some(&other), "403")] {
        let said = rig.post(&fencer, token, "/fencer/power-off", &order).await?;
        assert!(said.starts_with(refusal), "{said}");
        assert_eq!(said.contains("create poweroffs.moorage.io"), refusal == "403", "{said}");
    }
    let named = STANDARD_NO_PAD.encode(json!({"username": user("node-health")}).to_string());
    let relayed = http::Request::post("/fencer/power-off").header("moorage-caller-bin", named);
    let said = rig.send(&fencer, Some(&other), relayed, &order).await?;
    assert!(said.starts_with("403") && said.contains("may not relay this"), "{said}");
    assert!(!rig.folder().join("metal.off").exists());

    let token = rig.token_for("node-health", "moorage-fencer", &[]).await?;
    let said = rig.post(&fencer, Some(&token), "/fencer/power-off", &order).await?;
    assert!(said.starts_with("OK") && rig.folder().join("metal.off").exists(), "{said}");
    let entry = format!("call=\"/fencer/power-off\" user={:?}", user("node-health"));
    assert!(fencer.log().contains(&entry), "{}", fencer.log());
    Ok(())
}

//! How quick the page is on a large cluster.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use moorage_e2e::objects::{self, With};
use moorage_e2e::{Browser, Sandbox, eventually, http_get};
use serde_json::{Value, json};

const DRIVER: &str = "disk.example.com";
const ZONES: [&str; 3] = ["east-1a", "east-1b", "east-1c"];
const APPS: [&str; 4] = ["shop/postgres", "events/kafka", "logs/search", "shop/redis"];
const LIMIT: u32 = 25;
const RUNS: usize = 9;

/// `until(test)` gives the time at which a frame that passes `test` has been drawn.
const CLOCK: &str = "
    const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    const until = async (test) => {
        for (;;) { const passed = test(); await frame(); if (passed) return performance.now(); }
    };
    const has = (selector) => () => document.querySelector(selector);";

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes there are, with ten volumes each on average
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(10..=20_000))]
    nodes: u32,

    /// Store the objects in the API server and ask the gateway, instead of `moorage ui` on a dump
    #[arg(long)]
    live: bool,

    /// Also save screenshots into this folder
    #[arg(long, value_name = "FOLDER")]
    screenshots: Option<PathBuf>,
}

/// A node with its pods and volumes. One in 200 has failed, and one in 200 has an attach error.
fn volume(index: u32, now: Timestamp, dice: &mut fastrand::Rng) -> Vec<Value> {
    let (name, failed) = (format!("worker-{index}"), index % 200 == 7);
    let ago = |seconds| now - SignedDuration::from_secs(seconds);
    let node = if failed {
        objects::node_with_ready(&name, "Unknown", ago(400))
    } else {
        objects::node(&name)
    };
    let labels =
        json!({"metadata": {"labels": {objects::ZONE: ZONES[index as usize % ZONES.len()]}}});
    let mut all = vec![node.with(labels), objects::csi_node(&name, DRIVER, Some(LIMIT))];
    let volumes = match index % 25 {
        _ if failed => 1,
        3 => dice.u32(20..=LIMIT),
        _ => dice.u32(1..=18),
    };
    for slot in 0..volumes {
        let pod = format!("{}-{}", APPS[slot as usize % APPS.len()], index * LIMIT + slot);
        let (claim, pv) = (pod.replace('/', "/data-"), format!("pvc-{:08x}", dice.u32(..)));
        let mut attachment = objects::attachment(&pv, DRIVER, &pv, &name);
        let mut user = objects::pod(&pod, &name, &[claim.split_once('/').unwrap_or_default().1]);
        if index % 200 == 5 && slot == 0 {
            let error =
                json!({"message": "the volume is being modified", "time": objects::time(ago(20))});
            attachment["status"] = json!({"attached": false, "attachError": error});
            user["status"]["phase"] = json!("Pending");
        }
        let volume = objects::bound_pv(&pv, DRIVER, &pv, &claim);
        all.extend([volume, objects::bound_claim(&claim, &pv), user, attachment]);
    }
    if failed {
        let at = |seconds| objects::time(ago(seconds));
        let record = json!({
            "spec": {"nodeName": name, "since": at(400)},
            "status": {"phase": "Failed", "cause": "Unreachable", "failTime": at(100)},
        });
        all.push(objects::object("moorage.io/v1", "NodeFailure", &name, record));
    }
    all
}

/// Prints the median and the worst of what `script` returns, each time after a fresh load.
async fn measure(browser: &Browser, url: &str, what: &str, script: &str) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        browser.open("about:blank").await?;
        browser.open(url).await?;
        let run = format!("(async () => {{ {CLOCK} {script} }})()");
        times.push(browser.evaluate(&run).await?.as_f64().context("no time")?);
    }
    times.sort_by(f64::total_cmp);
    println!("{what:<44} median {:>5.0} ms, worst {:>5.0} ms", times[RUNS / 2], times[RUNS - 1]);
    Ok(())
}

/// Stores `all`, starts every service, and fences a node. Returns the gateway's address.
async fn serve(sandbox: &Sandbox, all: impl Iterator<Item = Value>) -> Result<String> {
    sandbox.install_crds().await?;
    sandbox.create_all(["shop", "events", "logs"].map(objects::namespace)).await?;
    let stored = stream::iter(all.filter(|object| object["kind"] != "NodeFailure"));
    let create = async |object| sandbox.create(&object).await.map(drop);
    stored.map(create).buffer_unordered(16).try_collect::<()>().await?;
    let gateway = sandbox.serve("all", &["--failover"]).await?;
    gateway.ready().await?;
    let fence = ["fence", "worker-7", "--powered-off", "--wait=0s", "--server", &gateway.address()];
    eventually("worker-7 is fenced", || sandbox.moorage(&fence).stdout()).await?;
    Ok(gateway.address())
}

/// Writes `all` as a dump, and starts `moorage ui` on that. Returns its address.
async fn inspect(sandbox: &Sandbox, all: impl Iterator<Item = Value>) -> Result<String> {
    sandbox.api_server().kill().await?;
    let (dump, address) = (sandbox.folder().join("dump.json"), sandbox.free_address()?);
    let mut out = BufWriter::new(File::create(&dump)?);
    for object in all {
        writeln!(out, "{object}")?;
    }
    out.flush()?;
    let ui = sandbox.moorage(&["ui", &format!("--listen={address}"), "-f"]).arg(dump);
    ui.spawn("ui").await?.until("it serves", || http_get(address, "/")).await?;
    Ok(address.to_string())
}

pub async fn run(Args { nodes, live, screenshots }: Args) -> Result<()> {
    let sandbox = Sandbox::builder().gogc(100).quiet().start().await?;
    let (now, mut dice, mut pods) = (Timestamp::now(), fastrand::Rng::with_seed(1), 0);
    let all = (0..nodes)
        .flat_map(|index| volume(index, now, &mut dice))
        .chain([objects::csi_driver(DRIVER), objects::storage_class("fast", DRIVER)])
        .inspect(|object| pods += u32::from(object["kind"] == "Pod"));
    let address = if live { serve(&sandbox, all).await? } else { inspect(&sandbox, all).await? };
    println!("{nodes} nodes, and {pods} pods with a claim and a volume each");
    let (url, browser) = (format!("http://{address}/"), sandbox.browser().await?);

    let map =
        format!("await until(() => document.querySelectorAll('#map .tile').length == {nodes})");
    let settled =
        format!("{map}; await until(has('#map [data-named]')); await until(has('.failure'))");
    let began = format!("{settled}; const began = performance.now()");
    let scripts = [
        ("From navigation to every node drawn", format!("return {map}")),
        ("From navigation to everything drawn", format!("{settled}; return performance.now()")),
        (
            "From an answer with a changed node to drawn",
            format!(
                "const {{ showMap }} = await import('./ui/map.js');
                const text = await (await fetch('ui/nodes')).text();
                const marks = {{ failed: new Set(), halted: new Set(), named: new Set() }};
                {settled}; showMap(JSON.parse(text).nodes, marks); await frame();
                const began = performance.now(), {{ nodes }} = JSON.parse(text);
                nodes[0].health = 'unready'; showMap(nodes, marks); await frame();
                return performance.now() - began"
            ),
        ),
        (
            "From a key in the search box to its matches",
            format!(
                "{began}; const box = document.getElementById('search');
                box.focus(); box.value = 'p'; box.dispatchEvent(new Event('input'));
                return await until(has('#matches li')) - began"
            ),
        ),
        (
            "From choosing a pod to its chain and answer",
            format!(
                "{began}; location.hash = '#pod/shop/postgres-125';
                return await until(has('#detail td')) - began"
            ),
        ),
    ];
    for (what, script) in scripts {
        measure(&browser, &url, what, &script).await?;
    }

    let Some(folder) = screenshots else { return Ok(()) };
    fs::create_dir_all(&folder)?;
    browser.resize(1400, 980).await?;
    browser.screenshot(folder.join("chain.png")).await?;
    browser.press("Escape").await?;
    browser.until("document.getElementById('detail').hidden", true).await?;
    for (feature, value) in [
        ("prefers-color-scheme", "light"),
        ("prefers-color-scheme", "dark"),
        ("forced-colors", "active"),
    ] {
        browser.prefer(feature, value).await?;
        browser.screenshot(folder.join(format!("{feature}-{value}.png"))).await?;
    }
    Ok(())
}

//! The page, in headless Chromium and by keyboard alone.

use anyhow::{Context, Result, ensure};
use http::Request;
use jiff::{SignedDuration, Timestamp};
use moorage_e2e::objects::{self, With};
use moorage_e2e::{Browser, Lines, Sandbox, eventually, http_get, http_send};
use serde_json::{Value, json};

use crate::volume_cache::{DRIVER, attached};

/// Markup that would run or load something, a terminal's escape, and a reversal of the text.
const HOSTILE: &str =
    "<img src=x onerror=document.title=1><script>document.title=2</script>&amp;\u{1b}[2J\u{202e}";
const AS_TEXT: &str =
    r"<img src=x onerror=document.title=1><script>document.title=2</script>&amp;\u{1b}[2J\u{202e}";
const FOCUS: &str = "document.activeElement.ariaLabel";

fn node(name: &str, zone: &str, limit: u32) -> [Value; 2] {
    let labels = json!({"metadata": {"labels": {objects::ZONE: zone}}});
    [objects::node(name).with(labels), objects::csi_node(name, DRIVER, Some(limit))]
}

/// `db` runs on `a`, `web` fails to attach on `b`, which is full, and `c` is idle.
async fn cluster() -> Result<Sandbox> {
    let sandbox = Sandbox::start().await?;
    sandbox
        .create_all([node("a", "east", 4), node("b", "east", 1), node("c", "west", 4)].concat())
        .await?;
    sandbox.create_all([attached("db", "a"), attached("web", "b")].concat()).await?;
    let pending = json!({"phase": "Pending"});
    sandbox.patch_status("Pod", "web", pending).await?;
    let error = json!({"attached": false, "attachError": {"message": HOSTILE}});
    let attachment = objects::attachment_name(DRIVER, "disk-web", "b");
    sandbox.patch_status("VolumeAttachment", &attachment, error).await?;
    Ok(sandbox)
}

/// Waits until `node`'s tile has this label for a screen reader, and this sign for the eye.
pub async fn tile(browser: &Browser, node: &str, label: &str, sign: &str) -> Result<()> {
    let tile = format!("document.querySelector('#map a[href=\"#node/{node}\"]')");
    let read = format!("[{tile}.ariaLabel, getComputedStyle({tile}, '::before').content]");
    browser.until(&read, json!([format!("{node}: {label}"), sign])).await
}

/// Starts `moorage ui ARGS`, and opens the address that it prints.
pub async fn open_ui(
    sandbox: &Sandbox,
    browser: &Browser,
    args: &[&str],
) -> Result<(Lines, String)> {
    let mut ui = sandbox.moorage(&["ui", "--listen=127.0.0.1:0"]).args(args).lines().await?;
    let line = ui.until("http://").await?;
    let url = line.split(' ').find(|word| word.starts_with("http://")).context("no address")?;
    browser.open(url).await?;
    Ok((ui, url.to_owned()))
}

/// Checks that nothing is wider than the window. With `PAGE_SCREENSHOTS=FOLDER`, also saves it.
pub async fn look(browser: &Browser, name: &str) -> Result<()> {
    browser.until("document.documentElement.scrollWidth <= innerWidth", true).await?;
    match std::env::var("PAGE_SCREENSHOTS") {
        Ok(folder) => browser.screenshot(format!("{folder}/{name}.png")).await,
        Err(_) => Ok(()),
    }
}

pub async fn search(browser: &Browser, text: &str, matches: &[&str]) -> Result<()> {
    browser.press("/").await?;
    browser.enter(text).await?;
    browser.shows("#results", matches).await
}

#[tokio::test]
async fn the_gateways_page_follows_the_cluster_keeps_text_as_text_and_says_when_it_is_stale()
-> Result<()> {
    let sandbox = cluster().await?;
    sandbox.install_crds().await?;
    let all = sandbox.serve("all", &["--failover", "--failure-threshold=1s"]).await?;
    all.ready().await?;
    let browser = sandbox.browser().await?;
    browser.open(&format!("http://{}/", all.address())).await?;
    browser.shows("#map", &["east", "2 nodes · 1 full", "1/4", "1/1", "west", "0/4"]).await?;
    browser.shows("#state", &["Live"]).await?;
    browser.shows("#failovers", &["No failure of a node is on record."]).await?;
    tile(&browser, "a", "Ready, 1 of 4 slots", "none").await?;
    tile(&browser, "b", "Ready, 1 of 1 slot, in a finding", "\"=\"").await?;

    // Each zone is one stop for Tab, and arrows move within it.
    browser.evaluate("document.getElementById('troubled').focus()").await?;
    for (key, node) in [("Tab", "a"), ("ArrowRight", "b"), ("Home", "a"), ("Tab", "c")] {
        browser.press(key).await?;
        browser.until(&format!("{FOCUS}?.[0]"), node).await?;
    }
    browser.press("Enter").await?;
    browser.shows("#detail", &["node/c", "No volume trouble holds up node/c."]).await?;
    browser.press("Escape").await?;
    browser.until(&format!("{FOCUS}?.[0]"), "c").await?;

    search(&browser, "WEB", &["default/web", "pv-web", "default/data-web"]).await?;
    browser.press("ArrowUp").await?;
    browser.press("Enter").await?;
    browser.shows("#detail-title", &["pvc/default/data-web"]).await?;
    let chain = ["default/web", "default/data-web", "pv-web", "Failing", "csi-", "b", AS_TEXT];
    browser.shows("#detail table", &chain).await?;
    browser.shows("#detail .cards", &["Attach error", "<img src=x", "Next:"]).await?;
    browser.shows("#findings", &["CRITICAL", "Attach error", "<img src=x"]).await?;
    let made = "[document.title, document.querySelectorAll('main img, main script').length]";
    assert_eq!(browser.evaluate(made).await?, json!(["Moorage", 0]));
    let server = format!("--server={}", all.address());
    for command in [&["why", "pod/web"][..], &["audit"], &["volumes", "-o", "wide"]] {
        let said = sandbox.moorage(command).arg(&server).run().await?.stdout;
        ensure!(said.contains(AS_TEXT) && !said.contains(['\u{1b}', '\u{202e}']), "{said}");
    }
    search(&browser, "<b>", &["Nothing has that in its name"]).await?;

    // A node dies and is fenced while the page is open, and the focus stays where it is.
    browser.evaluate("document.querySelector('a[href=\"#node/c\"]').focus()").await?;
    let since = Timestamp::now() - SignedDuration::from_mins(10);
    sandbox.patch_status("Node", "a", objects::ready("Unknown", since)).await?;
    let idle = objects::bound_claim("idle", "no-such-volume");
    sandbox.create(&idle.with(json!({"status": {"phase": "Lost"}}))).await?;
    tile(&browser, "a", "Failed, 1 of 4 slots, in a finding", "\"×\"").await?;
    browser
        .shows("#findings", &["CRITICAL", "Held on failed node", "WARNING", "Claim lost"])
        .await?;
    let command = format!("moorage fence a --powered-off --server {}", all.address());
    browser.shows("#findings", &[&command]).await?;
    let fence = ["fence", "a", "--powered-off", "--wait=0s", &server];
    eventually("a is fenced", || sandbox.moorage(&fence).stdout()).await?;
    let steps = ["Unreachable", "Declared failed", "Proven off", "Tainting", "operator"];
    browser.shows("#failovers", &steps).await?;
    assert_eq!(browser.evaluate(&format!("{FOCUS}?.[0]")).await?, "c");

    let ground = "getComputedStyle(document.documentElement).backgroundColor";
    for (scheme, colour) in [("dark", "rgb(13, 19, 25)"), ("light", "rgb(242, 245, 248)")] {
        browser.prefer("prefers-color-scheme", scheme).await?;
        browser.until(ground, colour).await?;
    }

    all.pause()?;
    browser.shows("#banner", &["out of date", "the answer is overdue"]).await?;
    all.resume()?;
    browser.shows("#state", &["Live"]).await?;
    sandbox.api_server().kill().await?;
    browser.shows("#banner", &["out of date", "The cluster was last seen"]).await?;
    browser.shows("#banner", &["Kubernetes' API server"]).await?;
    let banner = browser.evaluate("document.getElementById('banner').innerText").await?;
    ensure!(!banner.to_string().contains("error"), "{banner}");
    browser.shows("#state", &["Stale"]).await?;
    browser.shows("#map", &["east", "west"]).await?;
    browser.has_no_complaints().await?;

    // The policy is in force: the page itself could not turn text into markup.
    let markup = browser.evaluate("document.body.innerHTML = '<b>bold</b>'").await;
    ensure!(format!("{markup:?}").contains("TrustedHTML"), "{markup:?}");
    Ok(())
}

#[tokio::test]
async fn moorage_ui_shows_a_cluster_without_moorage_and_a_dump_and_only_to_this_machine()
-> Result<()> {
    let sandbox = cluster().await?;
    let browser = sandbox.browser().await?;
    let (ui, url) = open_ui(&sandbox, &browser, &[]).await?;
    browser.shows("header", &[&sandbox.api_server_address().to_string(), "Live"]).await?;
    browser.shows("#failovers", &["Not known: node-health is not installed"]).await?;
    sandbox.delete("Node", "a").await?;
    tile(&browser, "a", "Deleted, 1 of 4 slots, in a finding", "\"×\"").await?;

    // No gateway is known, so the step is one that needs none.
    browser.shows("#findings", &["--server HOST:PORT", "| kubectl create -f -"]).await?;

    sandbox.install_crds().await?;
    let history = json!([{"step": "Fenced", "time": "2026-01-01T00:07:00Z"}]);
    let record = json!({
        "spec": {"nodeName": "a", "since": "2026-01-01T00:00:00Z"},
        "status": {"phase": "Failed", "cause": "Deleted", "failover": {"step": "Fenced", "history": history}},
    });
    sandbox.create(&objects::object("moorage.io/v1", "NodeFailure", "a-1", record)).await?;
    browser.shows("#failovers", &["Deleted", "Fenced", "+7m"]).await?;

    let address = url.trim_start_matches("http://").trim_end_matches('/').parse()?;
    for header in [("host", "page.example"), ("origin", "http://page.example")] {
        let request = Request::get("/ui/nodes").header(header.0, header.1).body(String::new())?;
        assert_eq!(http_send(address, request).await?.status(), 403);
    }
    assert_eq!(
        http_send(address, Request::post("/ui/nodes").body(String::new())?).await?.status(),
        405
    );
    assert_eq!(
        http_get(address, "/ui/why?pod=web").await?,
        (400, r#"pod must be namespace/name, not "web""#.into())
    );
    drop(ui);
    browser.shows("#banner", &["out of date", "the server does not answer"]).await?;

    let dump = sandbox.folder().join("dump.json").display().to_string();
    let kinds = "pods,pvc,pv,volumeattachments,nodefailures";
    std::fs::write(&dump, sandbox.kubectl(&["get", kinds, "-A", "-o", "json"]).stdout().await?)?;
    let (_ui, url) =
        open_ui(&sandbox, &browser, &["-f", &dump, "--at=2030-01-01T00:00:00Z"]).await?;
    browser.shows("header", &["dump.json as of 2030-01-01 00:00:00 UTC", "Dump"]).await?;
    browser.shows("#failovers", &["Deleted", "Fenced", "+7m"]).await?;
    browser.shows("#findings", &["Attach error", "No Node was seen"]).await?;
    // A node that the dump leaves out has not been deleted.
    tile(&browser, "b", "Not seen, 1 volume, no known limit, in a finding", "\"?\"").await?;
    browser.open(&format!("{url}#pod/default/nobody")).await?;
    browser.shows("#detail", &[r#"there is no Pod "default/nobody""#]).await?;
    browser.has_no_complaints().await
}

//! The page during a zone's outage, with a cloud's long names, on a desktop and on a phone.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use moorage_e2e::objects::{self, With};
use moorage_e2e::{Browser, Sandbox};
use serde_json::{Value, json};

use crate::page::{look, open_ui, search, tile};
use crate::volume_cache::DRIVER;

const ZONES: [&str; 3] = ["eu-central-1a", "eu-central-1b", "eu-central-1c"];
const PHONE: (u32, u32) = (390, 664);
const CARDS: &str = "document.querySelectorAll('#finding-list > .finding').length";

fn node(zone: usize, index: usize) -> String {
    format!("ip-10-0-14{}-20{index}.eu-central-1.compute.internal", zone + 2)
}

/// A replica of a StatefulSet, with a volume that cannot leave its zone.
fn replica(set: &str, ordinal: usize, zone: usize, index: usize) -> [Value; 4] {
    let (namespace, name) = set.split_once('/').unwrap_or_default();
    let (claim, node) = (format!("data-{name}-{ordinal}"), node(zone, index));
    let (key, pv) = (format!("{namespace}/{claim}"), format!("pvc-3f2b9c1e-{name}-{ordinal:012}"));
    let term = json!({"matchExpressions": [{"key": objects::ZONE, "operator": "In", "values": [ZONES[zone]]}]});
    let zonal = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}});
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": name, "controller": true});
    let ready = json!([{"type": "Ready", "status": if zone == 1 { "False" } else { "True" }}]);
    [
        objects::bound_pv(&pv, DRIVER, &pv, &key).with(zonal),
        objects::bound_claim(&key, &pv),
        objects::pod(&format!("{set}-{ordinal}"), &node, &[&claim]).with(
            json!({"metadata": {"ownerReferences": [owner]}, "status": {"conditions": ready}}),
        ),
        objects::attachment(&pv, DRIVER, &pv, &node),
    ]
}

/// The second zone is down, with 20 volumes of `shop` and 10 of `events`. The third has one node.
async fn outage() -> Result<Sandbox> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create_all(["shop", "events"].map(objects::namespace)).await?;
    let since = Timestamp::now() - SignedDuration::from_mins(20);
    let mut all = vec![objects::csi_driver(DRIVER)];
    for (zone, size) in [4, 4, 1].into_iter().enumerate() {
        for name in (0..size).map(|index| node(zone, index)) {
            let ready = if zone == 1 { "Unknown" } else { "True" };
            let labels = json!({"metadata": {"labels": {objects::ZONE: ZONES[zone]}}});
            all.push(objects::node_with_ready(&name, ready, since).with(labels));
            all.push(objects::csi_node(&name, DRIVER, Some(25)));
        }
    }
    all.extend((0..20).flat_map(|ordinal| replica("shop/db", ordinal, 1, ordinal % 4)));
    all.extend((0..10).flat_map(|ordinal| replica("events/kafka", ordinal, 1, ordinal % 4)));
    all.extend((0..3).flat_map(|ordinal| replica("shop/redis", ordinal, ordinal, 0)));
    let lost = objects::bound_claim("events/archive", "no-such-volume");
    all.push(lost.with(json!({"status": {"phase": "Lost"}})));
    sandbox.create_all(all).await?;
    Ok(sandbox)
}

async fn click(browser: &Browser, selector: &str) -> Result<()> {
    let element = format!("document.querySelector({})", json!(selector));
    browser.until(&format!("{element} !== null"), true).await?;
    browser.evaluate(&format!("{element}.click()")).await.map(drop)
}

async fn choose(browser: &Browser, id: &str, value: &str) -> Result<()> {
    let script = format!(
        "{{ const it = document.getElementById('{id}'); it.value = '{value}';
            it.dispatchEvent(new Event('change', {{bubbles: true}})); }}"
    );
    browser.evaluate(&script).await.map(drop)
}

/// Waits until the element at `selector` starts within the window, and nothing covers it.
async fn in_sight(browser: &Browser, selector: &str) -> Result<()> {
    let script = format!(
        "((it, box = it.getBoundingClientRect()) =>
            it.contains(document.elementFromPoint(box.left + 5, box.top + 5)))
        (document.querySelector({}))",
        json!(selector)
    );
    browser.until(&script, true).await
}

#[tokio::test]
async fn a_zones_outage_is_one_cause_whose_findings_can_all_be_reached_on_any_screen() -> Result<()>
{
    let sandbox = outage().await?;
    let browser = sandbox.browser().await?;
    let (_ui, url) = open_ui(&sandbox, &browser, &[]).await?;
    let audit = sandbox.moorage(&["audit", "-o", "json"]).run().await?;
    let audit: Value = serde_json::from_str(&audit.stdout)?;
    let of_zone = |namespace: &str| {
        let all = objects::items(&audit["findings"]).iter().filter(|it| it["parentId"] != "");
        all.filter(|it| objects::text(&it["subject"]["namespace"]).starts_with(namespace)).count()
    };
    let (all, events) = (of_zone(""), of_zone("events"));
    assert!(all >= 31 && events >= 10, "{audit:#}");

    let cause = ["Zone down", ZONES[1], "31 claims", &format!("{all} findings"), "Claim lost"];
    browser.shows("#findings", &cause).await?;
    browser.until(CARDS, 2).await?;
    browser.shows("#map", &["ip-10-0-142-200\n", "4 not ready", "ip-10-0-143-201\n"]).await?;

    // Every finding of the cause is on one of its pages.
    click(&browser, "button[name=cause]").await?;
    let mut seen = 0;
    for page in 1..=all.div_ceil(25) {
        let cards = (all - seen).min(25);
        browser.shows("#finding-list", &["All causes", &format!("Page {page}")]).await?;
        browser.until(CARDS, cards).await?;
        seen += cards;
        if seen < all {
            click(&browser, "button[name=next]").await?;
        }
    }
    click(&browser, "button[name=cause]").await?;

    choose(&browser, "namespace", "events").await?;
    browser.shows("#findings", &[&format!("{events} findings in events"), "Claim lost"]).await?;
    choose(&browser, "severity", "warning").await?;
    browser.shows("#findings", &["0 critical", "of another severity", "Claim lost"]).await?;
    browser.until("location.search", "?namespace=events&severity=warning").await?;
    choose(&browser, "namespace", "evnets").await?;
    browser.shows("#findings", &["was seen in namespace evnets"]).await?;
    browser.open(&url).await?;

    // A finding clears, and a node that was fenced turns out to be alive.
    browser.shows("#history", &["No finding has cleared", "Nothing is known"]).await?;
    sandbox
        .patch("PersistentVolumeClaim", "events/archive", json!({"metadata": {"finalizers": null}}))
        .await?;
    sandbox.delete("PersistentVolumeClaim", "events/archive").await?;
    browser.shows("#history", &["Claim lost", "events/archive", "cleared"]).await?;
    let (alive, ago) = (node(0, 1), |minutes| {
        objects::time(Timestamp::now() - SignedDuration::from_mins(minutes))
    });
    let history = json!([{"step": "Fenced", "time": ago(9)}, {"step": "Halted", "time": ago(4)}]);
    let failover = json!({"step": "Halted", "falseProof": "it is Ready with the same boot ID", "history": history});
    let status =
        json!({"phase": "Halted", "cause": "Unreachable", "endTime": ago(4), "failover": failover});
    let record = json!({"spec": {"nodeName": alive, "since": ago(15)}, "status": status});
    sandbox.create(&objects::object("moorage.io/v1", "NodeFailure", "alive", record)).await?;
    tile(&browser, &alive, "Failover halted, 0 of 25 slots, in a finding", "\"‼\"").await?;
    browser.shows("#failovers", &["HALTED", "Ready again", "The proof was false"]).await?;
    browser.until("document.querySelectorAll('#failovers [data-tone=good]').length", 0).await?;
    look(&browser, "desktop").await?;
    // A filter hides no mark on the map.
    choose(&browser, "severity", "warning").await?;
    browser.shows("#findings", &["No findings match the filter"]).await?;
    tile(&browser, &alive, "Failover halted, 0 of 25 slots, in a finding", "\"‼\"").await?;
    choose(&browser, "severity", "").await?;

    search(&browser, "redis", &["sts", "shop/redis", "pod", "shop/redis-0"]).await?;
    browser.press("Enter").await?;
    browser
        .shows("#detail", &["sts/shop/redis", "2 of 3", "pod/shop/redis-0", "pod/shop/redis-2"])
        .await?;
    browser.shows("#detail .link[data-tone=bad]", &["Not ready", &node(1, 0)]).await?;
    look(&browser, "desktop-workload").await?;

    browser.open(&format!("{url}#node/{}", node(2, 0))).await?;
    click(&browser, "#other-view a").await?;
    let plan = ["Draining node/", "CPU", "memory", "STRANDED", "pod/shop/redis-2"];
    browser.shows("#detail", &plan).await?;
    look(&browser, "desktop-drain").await?;

    browser.resize(PHONE.0, PHONE.1).await?;
    look(&browser, "phone-drain").await?;
    browser.open(&url).await?;
    browser.shows("#findings", &["Zone down"]).await?;
    in_sight(&browser, "#finding-list > .finding > p").await?;
    look(&browser, "phone").await?;
    click(&browser, "#sections a").await?;
    in_sight(&browser, "#nodes-title").await?;
    look(&browser, "phone-nodes").await?;
    search(&browser, "db", &["more match"]).await?;
    browser.press("ArrowUp").await?;
    in_sight(&browser, "#matches li:last-child[aria-selected=true]").await?;
    look(&browser, "phone-search").await?;
    browser.evaluate("document.activeElement.blur()").await?;
    search(&browser, "pvc/shop/data-db-0", &["pvc", "shop/data-db-0"]).await?;
    browser.press("Enter").await?;
    browser.shows("#detail-title", &["pvc/shop/data-db-0"]).await?;
    in_sight(&browser, "#detail-title").await?;
    in_sight(&browser, "#detail .finding > p").await?;
    look(&browser, "phone-claim").await?;
    let whole = "((it) => (it.scrollIntoView({block: 'center'}), it.scrollWidth <= it.clientWidth))\
        (document.querySelector('.link small'))";
    browser.until(whole, true).await?;
    look(&browser, "phone-chain").await?;
    browser.has_no_complaints().await
}

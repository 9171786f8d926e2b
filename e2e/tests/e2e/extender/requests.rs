//! Requests made by hand, to a gateway that has no kubeconfig.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use http::Request;
use http::header::ORIGIN;
use moorage_e2e::objects::{self, ZONE, items, text};
use moorage_e2e::{Sandbox, With, http_get, http_send};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{DRIVER, placing, post};

#[tokio::test]
async fn a_gateway_without_a_kubeconfig_filters_ranks_and_refuses_bad_requests() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create_all(cluster()).await?;
    let cache = placing(&sandbox, "volume-cache", &[]).await?;
    let (gateway, admin) = (sandbox.free_address()?, sandbox.free_address()?);
    let process = sandbox
        .moorage(&["serve", "gateway", "--volume-cache", &cache.address()])
        .args([format!("--listen={gateway}"), format!("--admin-listen={admin}")])
        .env("KUBECONFIG", "")
        .spawn("gateway")
        .await?;
    let question = json!({"Pod": pod(), "NodeNames": ["free"]});
    let passes = || async {
        let (_, answer) = post(gateway, "filter", &question).await?;
        ensure!(answer["NodeNames"] == json!(["free"]), "{answer}");
        Ok(())
    };
    process.until("the gateway filters", passes).await?;

    filters_and_ranks(gateway).await?;
    preempts(gateway, &sandbox.get("Pod", "occupant").await?).await?;
    takes_five_thousand_whole_nodes(gateway).await?;
    refuses_bad_requests(gateway).await?;

    let bind = json!({"PodName": "db", "PodNamespace": "default", "PodUID": "u", "Node": "free"});
    let (status, answer) = post(gateway, "bind", bind).await?;
    ensure!(status == 200 && text(&answer["Error"]).contains("--kubeconfig"), "{answer}");

    // An outage is an error that the scheduler can show, and never an empty list of nodes.
    cache.kill().await?;
    for (verb, expected) in [("filter", 200), ("prioritize", 503)] {
        let (status, answer) = post(gateway, verb, &question).await?;
        assert_eq!(status, expected, "{verb}");
        ensure!(text(&answer["Error"]).starts_with("volume-cache is unavailable"), "{answer}");
    }
    let (_, metrics) = http_get(admin, "/metrics").await?;
    for line in [
        r#"moorage_http_requests_total{part="gateway",route="/extender/prioritize",code="503"} 1"#,
        r#"moorage_extender_failures_total{route="/extender/filter"}"#,
    ] {
        ensure!(metrics.contains(line), "no {line} in {metrics}");
    }
    cache.restart().await?;
    process.until("the gateway filters again", passes).await
}

/// The volume of [`pod`] is in the east, and is still attached to `attached`.
fn cluster() -> Vec<Value> {
    let mut cluster = vec![objects::csi_driver(DRIVER)];
    for (node, zone, limit) in
        [("free", "east", 9), ("attached", "east", 9), ("full", "east", 1), ("far", "west", 9)]
    {
        cluster.push(objects::node(node).with(json!({"metadata": {"labels": {ZONE: zone}}})));
        cluster.push(objects::csi_node(node, DRIVER, Some(limit)));
    }
    let east = json!({"metadata": {"labels": {ZONE: "east"}}});
    cluster.extend([
        objects::bound_pv("pv", DRIVER, "disk", "data").with(east),
        objects::bound_claim("data", "pv"),
        objects::attachment("pv", DRIVER, "disk", "attached"),
        objects::bound_pv("other-pv", DRIVER, "other-disk", "other"),
        objects::bound_claim("other", "other-pv"),
        objects::pod("occupant", "full", &["other"]),
    ]);
    cluster
}

/// As kube-scheduler sends it. volume-cache has never seen it.
fn pod() -> Value {
    objects::pending_pod("default/db", &["data"]).with(json!({"kind": null, "apiVersion": null}))
}

fn keys(map: &Value) -> Vec<&str> {
    map.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect()
}

async fn filters_and_ranks(gateway: SocketAddr) -> Result<()> {
    let names = ["full", "free", "unheard-of", "far", "attached"];
    let args = json!({"Pod": pod(), "Nodes": null, "NodeNames": names});
    let (status, answer) = post(gateway, "filter", &args).await?;
    assert_eq!((status, text(&answer["Error"])), (200, ""));
    assert_eq!(answer["NodeNames"], json!(["free", "attached"]));
    assert_eq!(keys(&answer["FailedNodes"]), ["full"]);
    assert_eq!(keys(&answer["FailedAndUnresolvableNodes"]), ["far", "unheard-of"]);
    ensure!(text(&answer["FailedNodes"]["full"]).contains(DRIVER), "{answer}");

    let (_, priorities) = post(gateway, "prioritize", &args).await?;
    let hosts: Vec<_> = items(&priorities).iter().map(|entry| text(&entry["Host"])).collect();
    assert_eq!(hosts, names);
    let score = |index: usize| priorities[index]["Score"].as_i64().unwrap_or(-1);
    ensure!(score(0) == 0 && score(1) < score(4) && score(4) <= 10, "{priorities}");

    // No candidates must not turn into every node.
    let none = json!({"Pod": pod(), "NodeNames": []});
    assert_eq!(post(gateway, "filter", &none).await?.1["NodeNames"], json!([]));
    assert_eq!(post(gateway, "prioritize", &none).await?.1, json!([]));

    let early = json!({"Pod": objects::pending_pod("db", &["later"]), "NodeNames": ["free"]});
    let (_, refused) = post(gateway, "filter", &early).await?;
    assert_eq!(keys(&refused["FailedAndUnresolvableNodes"]), ["free"]);
    let (status, retried) = post(gateway, "filter?retryWaiting", &early).await?;
    ensure!(status == 200 && text(&retried["Error"]).contains("later"), "{retried}");
    Ok(())
}

async fn preempts(gateway: SocketAddr, occupant: &Value) -> Result<()> {
    let bystander = json!({"UID": "has-no-volumes"});
    let enough = json!([bystander, {"UID": occupant["metadata"]["uid"]}]);
    for (victims, kept) in [(enough, true), (json!([bystander]), false)] {
        let victims = json!({"Pods": victims, "NumPDBViolations": 1});
        let candidates = json!({"full": victims, "far": victims});
        let args = json!({"Pod": pod(), "NodeNameToMetaVictims": candidates});
        let expected = if kept { json!({"full": victims}) } else { json!({}) };
        let answer = post(gateway, "preempt", args).await?;
        assert_eq!(answer, (200, json!({"NodeNameToMetaVictims": expected})));
    }
    Ok(())
}

async fn takes_five_thousand_whole_nodes(gateway: SocketAddr) -> Result<()> {
    // About 10 KB each, as with a kubelet's list of images.
    let bulk = json!({"status": {"images": [{"names": ["x".repeat(9000)]}]}});
    let node = objects::node("NAME").with(bulk).to_string();
    let names = (1..5000).map(|n| format!("n{n}")).chain(["free".to_owned()]);
    let nodes: Vec<_> = names.map(|name| node.replace("NAME", &name)).collect();
    let args = format!(r#"{{"Pod":{},"Nodes":{{"items":[{}]}}}}"#, pod(), nodes.join(","));
    let (status, answer) = post(gateway, "filter", args).await?;
    assert_eq!((status, text(&answer["Error"])), (200, ""));
    assert_eq!(answer["Nodes"]["items"], json!([serde_json::from_str::<Value>(&nodes[4999])?]));
    assert_eq!(keys(&answer["FailedAndUnresolvableNodes"]).len(), 4999);
    Ok(())
}

async fn refuses_bad_requests(gateway: SocketAddr) -> Result<()> {
    let bind = json!({"PodName": "db", "PodNamespace": "default", "PodUID": "u", "Node": "free"});
    let broken_pod = pod().with(json!({"spec": {"volumes": 7}}));
    for (verb, body, complaint) in [
        ("filter", json!("text"), "invalid type"),
        ("filter", json!({"NodeNames": ["free"]}), "Pod is missing"),
        ("filter", json!({"Pod": pod()}), "neither NodeNames nor Nodes"),
        ("filter", json!({"Pod": pod(), "Nodes": {"items": [{}]}}), "items[0] has no metadata"),
        ("filter", json!({"Pod": broken_pod, "NodeNames": ["free"]}), "pod"),
        ("filter?typo", json!({}), "retryWaiting"),
        ("prioritize", json!({"Pod": pod(), "NodeNames": [1]}), "expected a string"),
        ("preempt", json!({"NodeNameToMetaVictims": {}}), "Pod is missing"),
        ("bind", bind.clone().with(json!({"Node": null})), "missing field `Node`"),
        ("bind", bind.clone().with(json!({"PodUID": ""})), "PodUID"),
        ("bind", bind.clone().with(json!({"PodName": "db/status"})), "PodName is not"),
    ] {
        let (status, answer) = post(gateway, verb, &body).await?;
        let named = text(&answer["Error"]).contains(complaint);
        ensure!(status == 400 && named, "{verb} {body}: {status} {answer}");
    }
    assert_eq!(post(gateway, "filter", r#"{"Pod": {"#).await?.0, 400);
    assert_eq!(http_get(gateway, "/extender/filter").await?.0, 405);
    assert_eq!(http_get(gateway, "/extender/reserve").await?.0, 404);
    let from_page = Request::post("/extender/bind").header(ORIGIN, "https://example.com");
    assert_eq!(http_send(gateway, from_page.body(bind.to_string())?).await?.status(), 403);

    // It is refused on its announced length, before any of it is sent.
    let mut stream = TcpStream::connect(gateway).await?;
    let head =
        "POST /extender/filter HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999\r\n\r\n";
    stream.write_all(head.as_bytes()).await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    ensure!(answer.starts_with("HTTP/1.1 413") && answer.contains("256 MiB"), "{answer}");
    Ok(())
}

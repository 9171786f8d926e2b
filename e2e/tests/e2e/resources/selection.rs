//! Selectors, judged by the API server and by the gateway.

use anyhow::Result;
use moorage_e2e::objects::{self, items, object, text};
use moorage_e2e::{Cluster, Sandbox, With};
use moorage_proto::gateway::v1::ListRequest;
use serde_json::{Value, json};
use tonic::Code;

use super::samples::{collection, samples};
use super::{Client, gateway};

/// The keys that a list gives, or `None` if its selectors are refused.
type Verdict = Option<Vec<String>>;

async fn theirs(sandbox: &Sandbox, path: &str, labels: &str, fields: &str) -> Result<Verdict> {
    let mut query = form_urlencoded::Serializer::new(String::new());
    let query = query.extend_pairs([("labelSelector", labels), ("fieldSelector", fields)]).finish();
    match sandbox.get_path(&format!("{path}?{query}")).await {
        Ok(list) => {
            let list: Value = serde_json::from_str(&list)?;
            Ok(Some(items(&list["items"]).iter().map(objects::key).collect()))
        }
        Err(error) if Cluster::status_code(&error) == Some(400) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn ours(client: &mut Client, kind: &str, labels: &str, fields: &str) -> Result<Verdict> {
    let mut request = ListRequest {
        kind: kind.into(),
        label_selector: labels.into(),
        field_selector: fields.into(),
        page_size: 3,
        ..Default::default()
    };
    let mut keys = Vec::new();
    loop {
        let page = match client.list(request.clone()).await {
            Err(status) if status.code() == Code::InvalidArgument => return Ok(None),
            outcome => outcome?.into_inner(),
        };
        keys.extend(page.resources.iter().map(|one| {
            format!("{}/{}", one.namespace, one.name).trim_start_matches('/').to_owned()
        }));
        if page.next_page_token.is_empty() {
            return Ok(Some(keys));
        }
        request.page_token = page.next_page_token;
    }
}

/// Makes objects that differ in their labels and in every field that can be selected by.
async fn populate(sandbox: &Sandbox) -> Result<()> {
    let labelled = |name, labels: Value| {
        objects::pending_pod(name, &[]).with(json!({"metadata": {"labels": labels}}))
    };
    let odd = json!({
        "spec": {
            "restartPolicy": "Never", "schedulerName": "yunikorn",
            "serviceAccountName": "robot", "hostNetwork": true,
        },
        "status": {"podIP": "10.1.2.3", "podIPs": [{"ip": "10.1.2.3"}]},
    });
    let nominated = json!({"status": {"nominatedNodeName": "n2"}});
    let headless = json!({"spec": {"clusterIP": "None"}});
    sandbox.patch_status("ReplicationController", "old", json!({"replicas": 2})).await?;
    sandbox
        .create_all([
            labelled("p1", json!({"a": "1", "b": ""})),
            labelled("p2", json!({"a": "10", "in": "in"})),
            labelled("p3", json!({"a": "b", "x.io/b": "a"})).with(nominated),
            objects::pod("p4", "n1", &[]).with(odd),
            objects::node("cordoned").with(json!({"spec": {"unschedulable": true}})),
            object("v1", "Service", "headless", headless),
        ])
        .await
}

pub async fn agrees_with_the_api_server(sandbox: &Sandbox) -> Result<()> {
    populate(sandbox).await?;
    // A new gateway lists afresh, so it cannot lag behind the writes above.
    let (_, mut client) = gateway(sandbox, &[]).await?;

    let terms = [
        "metadata.name=old",
        "metadata.namespace=default",
        "metadata.uid=u",
        "spec.nodeName=n1",
        "spec.nodeName=",
        "spec.restartPolicy=Never",
        "spec.schedulerName=yunikorn",
        "spec.serviceAccountName=robot",
        "spec.hostNetwork=true",
        "status.phase=Running",
        "status.phase=Active",
        "status.podIP=10.1.2.3",
        "status.nominatedNodeName=n2",
        "spec.unschedulable=true",
        "spec.clusterIP=None",
        "spec.type=ClusterIP",
        "status.replicas=2",
    ];
    let mut differences = Vec::new();
    for (plural, sample) in samples("old") {
        let kind = text(&sample["kind"]);
        let path = collection(plural, &sample, if kind == "ConfigMap" { "default" } else { "" });
        for term in terms {
            let theirs = theirs(sandbox, &path, "", term).await?;
            let ours = ours(&mut client, kind, "", term).await?;
            // Kubernetes 1.30 refuses these two, and the gateway answers them all the same.
            let newer =
                kind == "Service" && ["spec.clusterIP=None", "spec.type=ClusterIP"].contains(&term);
            if newer && !sandbox.tools().is_at_least(31) {
                assert_eq!(theirs, None, "{term}");
                assert!(
                    ours.is_some_and(|keys| keys.contains(&"default/headless".into())),
                    "{term}"
                );
                continue;
            }
            // Some kinds without a namespace take that field, and then silently match nothing.
            let silent = term.starts_with("metadata.namespace") && theirs == Some(Vec::new());
            if ours != theirs.filter(|_| !silent) {
                differences.push(format!("{kind} {term}: {ours:?}"));
            }
        }
    }

    let label_parts = [
        "a",
        "a",
        "b",
        "x.io/b",
        "in",
        "1",
        "!",
        "=",
        "!=",
        "==",
        ">",
        "<",
        ",",
        " ",
        "(",
        ")",
        "-",
        "a=1",
        "a!=b",
        "a>1",
        "a<10",
        " in (",
        " notin (",
        "b in (,)",
        "a notin (1,b)",
        "X/",
    ];
    let field_parts = [
        "metadata.name=",
        "metadata.name!=",
        "spec.nodeName==",
        "spec.nodeName=n1,",
        "p1",
        "n1",
        ",",
        "=",
        "!",
        "\\",
        " ",
    ];
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..600 {
        let mut compose = |parts: &[&str]| -> String {
            (0..random.usize(1..5)).map(|_| parts[random.usize(..parts.len())]).collect()
        };
        let (labels, fields) = match round % 3 {
            0 => (String::new(), compose(&field_parts)),
            _ => (compose(&label_parts), String::new()),
        };
        let theirs = theirs(sandbox, "/api/v1/pods", &labels, &fields).await?;
        let ours = ours(&mut client, "Pod", &labels, &fields).await?;
        accepted += usize::from(theirs.is_some());
        if ours != theirs {
            differences.push(format!("{labels:?} {fields:?}: {ours:?}, not {theirs:?}"));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(accepted > 100, "only {accepted} selectors were valid");
    Ok(())
}

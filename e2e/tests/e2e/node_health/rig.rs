//! A sandbox with volume-cache, and the means to fail nodes and read what was said of them.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use moorage_e2e::objects::{self, text};
use moorage_e2e::{Sandbox, Service, eventually};
use moorage_proto::nodehealth::v1::ListNodeFailuresRequest;
use moorage_proto::nodehealth::v1::node_health_service_client::NodeHealthServiceClient;
use serde_json::{Value, json};
use tonic::transport::Channel;

pub const DRIVER: &str = "disk.example.com";
pub const FAILED: &str = "NodeFailed";
pub const RECOVERED: &str = "NodeRecovered";
pub const HOUR: i64 = 3600;
/// A threshold that no node which is seen to go down reaches in a test.
pub const LONG_THRESHOLD: &str = "--failure-threshold=1h";

pub fn ago(seconds: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_secs(seconds)
}

pub fn time(value: &Value) -> Result<Timestamp> {
    text(value).parse().with_context(|| format!("{value} is no time"))
}

fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}

/// The permissions that the manual lists for node-health.
pub fn permissions() -> Vec<Value> {
    vec![
        rule("", "nodes", &["get", "list", "watch"]),
        rule("moorage.io", "nodefailures", &["get", "list", "watch", "create", "patch", "delete"]),
        rule("", "events", &["create"]),
        rule("coordination.k8s.io", "leases", &["get", "create", "update"]),
    ]
}

/// Those, and the permissions that it lists for failover.
pub fn failover_permissions() -> Value {
    let more = [rule("", "nodes", &["patch"]), rule("", "pods", &["list", "delete"])];
    permissions().into_iter().chain(more).collect()
}

pub fn client(service: &Service) -> NodeHealthServiceClient<Channel> {
    NodeHealthServiceClient::new(service.channel())
}

/// Waits until this replica answers as the leader.
pub async fn leading(service: &Service) -> Result<()> {
    let list = || async {
        client(service).list_node_failures(ListNodeFailuresRequest::default()).await?;
        Ok(())
    };
    service.until("node-health leads", list).await
}

/// Waits until `/readyz` says `words`.
pub async fn reports(service: &Service, words: &str) -> Result<()> {
    let says = || async {
        let (_, body) = service.admin("/readyz").await?;
        ensure!(body.contains(words), "it says {body}");
        Ok(())
    };
    service.until(&format!("/readyz says {words:?}"), says).await
}

pub struct Rig {
    pub cache: Service,
    sandbox: Sandbox,
}

impl Rig {
    pub async fn start() -> Result<Self> {
        Self::on(Sandbox::start().await?).await
    }

    pub async fn on(sandbox: Sandbox) -> Result<Self> {
        sandbox.install_crds().await?;
        let cache = sandbox.serve("volume-cache", &[]).await?;
        cache.ready().await?;
        Ok(Self { cache, sandbox })
    }

    /// Starts a replica of node-health, with a threshold of a second unless `args` give another.
    pub async fn replica(&self, args: &[&str]) -> Result<Service> {
        let cache = self.cache.address();
        let env = [
            ("MOORAGE_VOLUME_CACHE", cache.as_str()),
            ("MOORAGE_FAILURE_THRESHOLD", "1s"),
            ("MOORAGE_LEASE_DURATION", "4s"),
        ];
        self.serve_with_env("node-health", args, &env).await
    }

    /// Starts a replica and waits until it leads.
    pub async fn leader(&self, args: &[&str]) -> Result<Service> {
        let service = self.replica(args).await?;
        leading(&service).await?;
        Ok(service)
    }

    /// Adds the bound claim `name`, whose volume has that name too.
    pub async fn add_claim(&self, name: &str) -> Result<()> {
        let pv = objects::bound_pv(name, DRIVER, name, name);
        self.create_all([pv, objects::bound_claim(name, name)]).await
    }

    /// Adds the pod `name` on `node`, with a claim of that name.
    pub async fn add_pod(&self, name: &str, node: &str) -> Result<()> {
        self.add_claim(name).await?;
        self.create(&objects::pod(name, node, &[name])).await.map(drop)
    }

    /// Adds a Ready node that has a pod and a claim of its own name.
    pub async fn add_busy_node(&self, name: &str) -> Result<()> {
        self.create(&objects::node(name)).await?;
        self.add_pod(name, name).await
    }

    pub async fn set_ready(&self, node: &str, status: &str, since: Timestamp) -> Result<()> {
        self.patch_status("Node", node, objects::ready(status, since)).await.map(drop)
    }

    /// Adds a busy node that is found to have been silent for two hours.
    pub async fn add_failed_node(&self, name: &str) -> Result<()> {
        self.create(&objects::node_with_ready(name, "Unknown", ago(2 * HOUR))).await?;
        self.add_pod(name, name).await
    }

    /// Makes `node` silent. The threshold counts from now, whatever time its condition gives.
    pub async fn fail(&self, node: &str) -> Result<()> {
        self.set_ready(node, "Unknown", ago(2 * HOUR)).await
    }

    pub async fn recover(&self, node: &str) -> Result<()> {
        self.set_ready(node, "True", Timestamp::now()).await
    }

    /// The Events of this reason that name `node`.
    pub async fn events_about(&self, reason: &str, node: &str) -> Result<Vec<Value>> {
        let mut events = self.events(reason).await?;
        events.retain(|event| text(&event["message"]).split([' ', ',']).any(|word| word == node));
        Ok(events)
    }

    /// Who has such an Event, as sorted `pod/NAME` and `pvc/NAME`, once for each Event.
    pub async fn heard(&self, reason: &str, node: &str) -> Result<Vec<String>> {
        let listener = |event: &Value| {
            let kind = if event["involvedObject"]["kind"] == "Pod" { "pod" } else { "pvc" };
            format!("{kind}/{}", text(&event["involvedObject"]["name"]))
        };
        let mut heard: Vec<_> =
            self.events_about(reason, node).await?.iter().map(listener).collect();
        heard.sort();
        Ok(heard)
    }

    /// Waits until exactly `expected` have [`heard`](Self::heard).
    pub async fn hear(&self, reason: &str, node: &str, expected: &[&str]) -> Result<()> {
        eventually(&format!("{expected:?} hear {reason} of {node}"), || async {
            let heard = self.heard(reason, node).await?;
            ensure!(heard == expected, "{heard:?} have");
            Ok(())
        })
        .await
    }

    /// The NodeFailures of `node`, in the order in which they were declared.
    pub async fn records(&self, node: &str) -> Result<Vec<Value>> {
        let mut records = self.list("NodeFailure").await?;
        records.retain(|record| record["spec"]["nodeName"] == node);
        records.sort_by_key(|record| time(&record["status"]["failTime"]).ok());
        Ok(records)
    }

    /// Waits until the records of `node` have exactly these phases, and returns them.
    pub async fn phases(&self, node: &str, expected: &[&str]) -> Result<Vec<Value>> {
        eventually(&format!("the episodes of {node} are {expected:?}"), || async {
            let records = self.records(node).await?;
            let phases: Vec<_> = records.iter().map(|r| text(&r["status"]["phase"])).collect();
            ensure!(phases == expected, "they are {phases:?}");
            Ok(records)
        })
        .await
    }

    /// Waits until the latest record of `node` counts this many claims and pods as told.
    pub async fn marked(&self, node: &str, claims: u32, pods: u32) -> Result<Value> {
        eventually(&format!("{claims} claims and {pods} pods of {node} are marked"), || async {
            let record = self.records(node).await?.pop().context("there is no record")?;
            let status = &record["status"];
            ensure!(status["claimsTold"] == claims && status["podsTold"] == pods, "{status}");
            Ok(record)
        })
        .await
    }
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

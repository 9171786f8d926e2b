//! Events as client-go's recorder writes them: a repeat raises the count of the first.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::objects::{self, text};

pub struct Recorder<'a> {
    pub cluster: &'a Cluster,
    pub component: String,
    /// What the Events are about.
    pub object: &'a Value,
}

impl Recorder<'_> {
    pub async fn normal(&self, reason: &str, message: &str) {
        // As upstream, an Event that cannot be written is dropped.
        let _ = self.record("Normal", reason, message).await;
    }

    pub async fn warning(&self, reason: &str, message: &str) {
        let _ = self.record("Warning", reason, message).await;
    }

    async fn record(&self, kind: &str, reason: &str, message: &str) -> Result<Value> {
        let metadata = &self.object["metadata"];
        let digest = Sha256::digest(format!("{}{reason}{message}", metadata["uid"]));
        let namespace = metadata["namespace"].as_str().unwrap_or("default");
        let key = format!("{namespace}/{}.{}", text(&metadata["name"]), hex::encode(&digest[..8]));
        let now = objects::time(Timestamp::now());
        if let Some(first) = self.cluster.find("Event", &key).await? {
            let count = first["count"].as_u64().unwrap_or(1) + 1;
            let repeat = json!({"count": count, "lastTimestamp": now});
            return self.cluster.patch("Event", &key, repeat).await;
        }
        let fields = json!({
            "involvedObject": {
                "apiVersion": "v1",
                "kind": self.object["kind"],
                "namespace": metadata["namespace"],
                "name": metadata["name"],
                "uid": metadata["uid"],
                "resourceVersion": metadata["resourceVersion"],
            },
            "type": kind,
            "reason": reason,
            "message": message,
            "source": {"component": self.component},
            "reportingComponent": self.component,
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        self.cluster.create(&objects::object("v1", "Event", &key, fields)).await
    }
}

//! The sandbox's etcd behind the API server's back: writes, snapshots and restores.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use http::Request;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::Sandbox;
use crate::host::http::http_send;

/// etcd's data at one time.
pub struct EtcdSnapshot(PathBuf);

impl Sandbox {
    /// Stores `value` under `key`, and returns the new revision.
    pub async fn etcd_put(&self, key: &str, value: &str) -> Result<u64> {
        let pair = json!({"key": ByteString(key.into()), "value": ByteString(value.into())});
        let answer = self.etcd_call("put", pair).await?;
        Ok(answer["header"]["revision"].as_str().context("etcd gave no revision")?.parse()?)
    }

    async fn etcd_call(&self, method: &str, message: Value) -> Result<Value> {
        let request = Request::post(format!("/v3/kv/{method}")).body(message.to_string())?;
        let answer = http_send(self.etcd_address(), request).await?;
        ensure!(answer.status().is_success(), "etcd said {}", answer.body());
        Ok(serde_json::from_str(answer.body())?)
    }

    /// Raises the revision by at least one, and past `revision`. Returns the new one.
    pub async fn raise_revision(&self, revision: u64) -> Result<u64> {
        loop {
            let reached = self.etcd_put("/filler", "").await?;
            if reached > revision {
                return Ok(reached);
            }
        }
    }

    /// Copies etcd's data, while it stands still.
    pub async fn snapshot_etcd(&self) -> Result<EtcdSnapshot> {
        let snapshot = self.folder().join(format!("etcd-{:x}", fastrand::u64(..)));
        self.etcd().pause()?;
        let copied = self.copy(&self.folder().join("etcd"), &snapshot).await;
        self.etcd().resume()?;
        copied.map(|()| EtcdSnapshot(snapshot))
    }

    /// Puts `snapshot` back, and leaves the API server as it is. With `bump`, the revision then goes
    /// on from where it was, as after `etcdutl snapshot restore --bump-revision --mark-compacted`.
    pub async fn restore_etcd(&self, snapshot: &EtcdSnapshot, bump: bool) -> Result<()> {
        let before = self.raise_revision(0).await?;
        self.etcd().kill().await?;
        let data = self.folder().join("etcd");
        std::fs::remove_dir_all(&data)?;
        self.copy(&snapshot.0, &data).await?;
        self.restart_etcd().await?;
        if bump {
            let revision = self.raise_revision(before).await?;
            self.etcd_call("compaction", json!({"revision": revision})).await?;
        }
        Ok(())
    }

    /// Restores as Kubernetes' manual says: with the API server down, and the controllers restarted.
    pub async fn restore_cluster(&self, snapshot: &EtcdSnapshot, bump: bool) -> Result<()> {
        let mut controllers = self.processes();
        controllers.retain(|it| ["kube-controller-manager", "kube-scheduler"].contains(&it.name()));
        for process in controllers.iter().chain([self.api_server()]) {
            process.kill().await?;
        }
        self.restore_etcd(snapshot, bump).await?;
        self.restart_api_server().await?;
        for process in controllers {
            process.restart().await?;
        }
        Ok(())
    }

    async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        self.command("cp").arg("-a").args([from, to]).stdout().await.map(drop)
    }
}

//! Writes to NodeFailures, and to Nodes.
//!
//! Each is made against the version that it was decided on, and its result goes straight into the
//! store. A change is a merge patch of only what differs, so fields that we do not know survive.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use moorage_node_health_core::record::{NodeFailure, Record, Status};
use moorage_runtime::backoff::Backoff;
use moorage_runtime::cluster::{ApiError, request};
use moorage_runtime::readiness::Condition;
use serde_json::{Map, Value, json};

use super::context::Context;
use super::live;

/// A node's loops often conflict once or twice, so the first pauses are short.
const CONFLICTS: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_secs(2));

/// What became of a write that the API server answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Stored,
    /// Another write came first. The store now shows it: decide again.
    Conflict,
}

impl Context {
    fn records(&self) -> Api<NodeFailure> {
        Api::all(self.cluster.client())
    }

    /// Reads every record from the API server itself.
    pub async fn load_records(&self) -> Result<(), ApiError> {
        let versions =
            self.state().failures.all().map(|it| (it.name.clone(), it.version.clone())).collect();
        let mut known: HashMap<_, _> = versions;
        for record in live::records(&self.cluster).await? {
            self.take_read(&record.name.clone(), known.remove(&record.name), Some(record));
        }
        for (name, version) in known {
            self.take_read(&name, Some(version), None);
        }
        Ok(())
    }

    /// Reads one record from the API server itself.
    pub async fn load_record(&self, name: &str) -> Result<(), ApiError> {
        let known = self.state().failures.get(name).map(|record| record.version.clone());
        let object = request(self.records().get_opt(name)).await?;
        self.take_read(name, known, object.map(Record::from));
        Ok(())
    }

    /// What was read wins over the version that was `known` before the read, even if it is older.
    fn take_read(&self, name: &str, known: Option<String>, read: Option<Record>) {
        self.change(|state| {
            let is_current = state.failures.get(name).map(|it| &it.version) == known.as_ref();
            match read {
                Some(record) => state.put_record(record, is_current, self.clock.now()),
                None if is_current => state.remove_record(name),
                None => {}
            }
        });
    }

    pub async fn create_record(&self, record: &Record) -> Result<Written, ApiError> {
        let mut object = NodeFailure::new(&record.name, record.spec.clone());
        let installation = Some(self.failover.installation.clone());
        object.status = Some(Status { installation, ..record.status.clone() });
        let without_nulls = difference(&json!({}), &json!(object)).to_string();
        let create = kube::core::Request::new(self.records().resource_url())
            .create(&PostParams::default(), without_nulls.into())
            .map_err(kube::Error::BuildRequest)?;
        let outcome = request(self.cluster.client().request(create)).await;
        self.settle(&record.name, outcome.map(Some), ApiError::is_conflict).await
    }

    pub async fn update_record(&self, old: &Record, status: &Status) -> Result<Written, ApiError> {
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": old.version},
            "status": difference(&json!(old.status), &json!(status)),
        }));
        let outcome =
            request(self.records().patch(&old.name, &PatchParams::default(), &patch)).await;
        let outcome = outcome.and_then(|stored| {
            if stored.metadata.resource_version.as_ref() != Some(&old.version) {
                return Ok(Some(stored));
            }
            let message =
                "the NodeFailure CRD drops fields of this release; apply `moorage crds`".into();
            Err(ApiError::Refused { code: 422, message })
        });
        self.settle(&old.name, outcome, is_outdated).await
    }

    /// Applies a change that holds for any version of a record, unless the record is gone.
    pub async fn amend_record(
        &self,
        name: &str,
        change: impl Fn(&mut Status),
    ) -> Result<(), ApiError> {
        let mut backoff = CONFLICTS;
        loop {
            let Some(old) = self.state().failures.get(name).cloned() else { return Ok(()) };
            let mut status = old.status.clone();
            change(&mut status);
            if status == old.status || self.update_record(&old, &status).await? == Written::Stored {
                return Ok(());
            }
            backoff.wait().await;
        }
    }

    pub async fn delete_record(&self, old: &Record) -> Result<Written, ApiError> {
        let (uid, resource_version) = (Some(old.uid.clone()), Some(old.version.clone()));
        let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
        let outcome = request(self.records().delete(&old.name, &params)).await;
        self.settle(&old.name, outcome.map(|_| None), is_outdated).await
    }

    async fn settle(
        &self,
        name: &str,
        outcome: Result<Option<NodeFailure>, ApiError>,
        conflicts: fn(&ApiError) -> bool,
    ) -> Result<Written, ApiError> {
        let written = match outcome {
            Ok(object) => {
                self.change(|state| match object {
                    Some(object) => state.put_record(object.into(), false, self.clock.now()),
                    None => state.remove_record(name),
                });
                Written::Stored
            }
            Err(error) if conflicts(&error) => {
                self.load_record(name).await?;
                Written::Conflict
            }
            Err(error) => {
                self.record_guard.set(Condition::Degraded(error.to_string()));
                return Err(error);
            }
        };
        self.record_guard.set(Condition::Ready);
        Ok(written)
    }

    /// Sends a merge patch that carries the Node's resourceVersion.
    pub async fn patch_node(&self, node: &str, patch: Value) -> Result<Written, ApiError> {
        let nodes = Api::<Node>::all(self.cluster.client());
        written(request(nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch))).await)
    }
}

/// What became of a write whose object may have changed, come or gone meanwhile.
pub fn written<T>(outcome: Result<T, ApiError>) -> Result<Written, ApiError> {
    match outcome {
        Ok(_) => Ok(Written::Stored),
        Err(error) if is_outdated(&error) => Ok(Written::Conflict),
        Err(error) => Err(error),
    }
}

fn is_outdated(error: &ApiError) -> bool {
    error.is_conflict() || error.is_not_found()
}

/// The JSON merge patch that turns `old` into `new`, where null and absent are the same.
fn difference(old: &Value, new: &Value) -> Value {
    let Value::Object(fields) = new else { return new.clone() };
    let dropped =
        old.as_object().into_iter().flatten().filter(|(key, _)| !fields.contains_key(*key));
    let mut patch: Map<_, _> = dropped.map(|(key, _)| (key.clone(), Value::Null)).collect();
    for (key, value) in fields.iter().filter(|(key, value)| old[key] != **value) {
        patch.insert(key.clone(), difference(&old[key], value));
    }
    patch.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_only_what_changed() {
        let old = json!({"same": 1, "unset": 2, "map": {"gone": 3, "kept": {"a": 4, "b": 5}}});
        let new = json!({"same": 1, "unset": null, "map": {"kept": {"a": 4, "b": 6}, "new": {"c": null}}});
        let patch = json!({"unset": null, "map": {"gone": null, "kept": {"b": 6}, "new": {}}});
        assert_eq!(difference(&old, &new), patch);
    }
}

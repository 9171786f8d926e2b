//! Writes to NodeFailures.
//!
//! Each is made against the version that it was decided on, and its result goes straight into the
//! store. A change is a merge patch of only what differs, so fields that we do not know survive.

use std::sync::Arc;

use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use moorage_node_health_core::record::{NodeFailure, Record, Status};
use moorage_runtime::cluster::{ApiError, request};
use moorage_runtime::readiness::Condition;
use serde_json::{Map, Value, json};

use super::context::Context;
use super::live;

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
        for record in live::records(&self.cluster).await? {
            self.change(|state| state.put_record(Arc::new(record)));
        }
        Ok(())
    }

    pub async fn create_record(&self, record: &Record) -> Result<Written, ApiError> {
        let mut object = NodeFailure::new(&record.name, record.spec.clone());
        object.status = Some(record.status.clone());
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
        self.settle(&old.name, outcome.map(Some), is_outdated).await
    }

    /// Applies a change that holds for any version of a record, unless the record is gone.
    pub async fn amend_record(
        &self,
        name: &str,
        change: impl Fn(&mut Status),
    ) -> Result<(), ApiError> {
        loop {
            let Some(old) = self.state().failures.get(name).cloned() else { return Ok(()) };
            let mut status = old.status.clone();
            change(&mut status);
            if status == old.status || self.update_record(&old, &status).await? == Written::Stored {
                return Ok(());
            }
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
        let (written, object) = match outcome {
            Ok(object) => (Written::Stored, object),
            Err(error) if conflicts(&error) => {
                (Written::Conflict, request(self.records().get_opt(name)).await?)
            }
            Err(error) => {
                self.record_guard.set(Condition::Degraded(error.to_string()));
                return Err(error);
            }
        };
        self.record_guard.set(Condition::Ready);
        self.change(|state| match object {
            Some(object) => state.put_record(Arc::new(object.into())),
            None => state.remove_record(name),
        });
        Ok(written)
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

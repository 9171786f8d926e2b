//! Putting objects into an API server just as they are written.

use std::collections::HashMap;

use anyhow::{Context, Result};
use moorage_e2e::objects::{self, text};
use moorage_e2e::{Cluster, With};
use serde_json::{Value, json};

/// Creates `written` in order, and restores what the API server drops: a written UID is replaced
/// with the real one wherever it comes again, and an object with a `deletionTimestamp` is deleted.
pub async fn load(cluster: &Cluster, written: &[Value]) -> Result<()> {
    let mut uids = HashMap::new();
    for object in written {
        let mut fresh =
            object.clone().with(json!({"metadata": {"uid": null, "deletionTimestamp": null}}));
        replace_uids(&mut fresh, &uids);
        let made = cluster.create(&fresh).await.with_context(|| format!("creating {fresh}"))?;
        if let Some(uid) = object["metadata"]["uid"].as_str() {
            uids.insert(uid, made["metadata"]["uid"].clone());
        }
        if object["metadata"]["deletionTimestamp"].is_string() {
            cluster.delete_gracefully(text(&object["kind"]), &objects::key(object)).await?;
        }
    }
    Ok(())
}

fn replace_uids(value: &mut Value, uids: &HashMap<&str, Value>) {
    match value {
        Value::String(written) => {
            if let Some(real) = uids.get(written.as_str()) {
                *value = real.clone();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| replace_uids(item, uids)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_uids(field, uids)),
        _ => {}
    }
}

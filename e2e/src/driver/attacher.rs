//! external-attacher. It writes no Events.
//!
//! Its finalizer goes on a VolumeAttachment and on its PV before the attach. It leaves the first
//! after the detach, and the second once the PV is deleted and attached nowhere.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};
use tonic::Status;

use super::faults::Call;
use super::handle::{Driver, claim_of, has_finalizer, pv_of, rpc_error};
use crate::kubernetes::mirror::terminating;
use crate::kubernetes::objects::{self, key};

const FINALIZER: &str = "external-attacher/disk-sandbox-moorage-io";

pub(super) async fn sync(driver: &Driver, attachment: Arc<Value>) -> Result<()> {
    if attachment["spec"]["attacher"] != Driver::NAME {
        Ok(())
    } else if terminating(&attachment) {
        detach(driver, &attachment).await
    } else if attachment["status"]["attached"] != true {
        attach(driver, &attachment).await
    } else {
        Ok(())
    }
}

pub(super) async fn release(driver: &Driver, pv: Arc<Value>) -> Result<()> {
    if terminating(&pv) && driver.attachments(&key(&pv)).is_empty() {
        driver.set_finalizer(&pv, FINALIZER, false).await?;
    }
    Ok(())
}

async fn attach(driver: &Driver, attachment: &Value) -> Result<()> {
    if !has_finalizer(attachment, FINALIZER) {
        // This write comes back through the watch, and the next pass goes on from it.
        return driver.set_finalizer(attachment, FINALIZER, true).await;
    }
    let pv = driver.mirror.get("PersistentVolume", pv_of(attachment));
    let pv = pv.with_context(|| format!("the PV of {} is missing", key(attachment)))?;
    driver.set_finalizer(&pv, FINALIZER, true).await?;
    match driver.call(Call::ControllerPublish, &claim_of(&pv)).await {
        Ok(()) => {
            let status = json!({"attached": true, "attachError": null});
            driver.set_status(attachment, status).await.map(drop)
        }
        Err(error) => report(driver, attachment, "attachError", &error).await,
    }
}

async fn detach(driver: &Driver, attachment: &Value) -> Result<()> {
    let pv = driver.mirror.get("PersistentVolume", pv_of(attachment)).unwrap_or_default();
    match driver.call(Call::ControllerUnpublish, &claim_of(&pv)).await {
        Ok(()) => driver.set_finalizer(attachment, FINALIZER, false).await,
        Err(error) => report(driver, attachment, "detachError", &error).await,
    }
}

/// Each attempt writes its error anew, so the time is that of the latest and not of the first.
async fn report(driver: &Driver, attachment: &Value, field: &str, error: &Status) -> Result<()> {
    let (message, time) = (rpc_error(error), objects::time(Timestamp::now()));
    let error = json!({"message": message, "time": time, "errorCode": i32::from(error.code())});
    driver.set_status(attachment, json!({field: error})).await?;
    driver.back_off().await;
    Ok(())
}

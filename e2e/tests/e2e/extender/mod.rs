//! The kube-scheduler extender.

mod bind;
mod requests;
mod schedulers;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use http::Request;
use http::header::CONTENT_TYPE;
use moorage_e2e::{Sandbox, Service, http_send};
use moorage_proto::volumecache::v1::placement_service_server::SERVICE_NAME;
use serde_json::Value;

const DRIVER: &str = "disk.example.com";

/// Starts `moorage serve PART`, and waits until it answers PlacementService.
async fn placing(sandbox: &Sandbox, part: &str, args: &[&str]) -> Result<Service> {
    let service = sandbox.serve(part, args).await?;
    service.serving(SERVICE_NAME).await?;
    Ok(service)
}

/// The status and body with which the extender answers `verb`.
async fn post(gateway: SocketAddr, verb: &str, body: impl ToString) -> Result<(u16, Value)> {
    let request =
        Request::post(format!("/extender/{verb}")).header(CONTENT_TYPE, "application/json");
    let response = http_send(gateway, request.body(body.to_string())?).await?;
    let answer = serde_json::from_str(response.body()).context(response.body().clone())?;
    Ok((response.status().as_u16(), answer))
}

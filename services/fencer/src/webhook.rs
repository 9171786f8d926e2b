//! node-health's webhook: the only way to have a machine powered off.

use std::sync::Arc;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use moorage_model::text::quoted;
use moorage_runtime::access::{AuthContext, Permission};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Code;

use crate::controller::agent::{AgentError, Cause};
use crate::controller::{Fencer, PowerOffError};
use crate::core::inventory::Refusal;

const LARGEST_REQUEST: usize = 16 << 10;

#[derive(Deserialize)]
struct Order {
    node: String,
    #[serde(rename = "nodeUID")]
    uid: String,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

pub fn route(fencer: Arc<Fencer>) -> MethodRouter {
    post(async move |request: Request| answer(&fencer, request).await)
}

async fn answer(fencer: &Fencer, request: Request) -> Result<Json<Value>, (StatusCode, String)> {
    let caller = AuthContext::of(request.extensions());
    let permission = Permission::new("create", "moorage.io", "poweroffs");
    caller.require_in_person(permission).await.map_err(|status| {
        let unsure = status.code() == Code::Unavailable;
        let code = if unsure { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::FORBIDDEN };
        (code, format!("{}\n", status.message()))
    })?;

    let unreadable =
        |why: String| (StatusCode::BAD_REQUEST, format!("unreadable request: {why}\n"));
    let body = to_bytes(request.into_body(), LARGEST_REQUEST).await;
    let body = body.map_err(|error| unreadable(error.to_string()))?;
    let Order { node, uid, provider_id } =
        serde_json::from_slice(&body).map_err(|error| unreadable(error.to_string()))?;
    let provider_id = provider_id.unwrap_or_default();

    if let Err(error) = fencer.power_off(&node, &uid, &provider_id).await {
        tracing::warn!(
            node,
            user = caller.user(),
            why = error.to_string(),
            "no proof of power-off"
        );
        return Err((status_of(&error), format!("cannot power off {}: {error}\n", quoted(&node))));
    }
    tracing::warn!(node, user = caller.user(), "powered off");
    Ok(Json(json!({"node": node, "nodeUID": uid, "providerID": provider_id, "poweredOff": true})))
}

fn status_of(error: &PowerOffError) -> StatusCode {
    match error {
        PowerOffError::Refused(Refusal::NoTarget(_)) => StatusCode::NOT_FOUND,
        PowerOffError::Refused(_) => StatusCode::CONFLICT,
        PowerOffError::Stale(_) | PowerOffError::Busy => StatusCode::SERVICE_UNAVAILABLE,
        PowerOffError::Agent(AgentError { cause: Cause::TimedOut(_), .. }) => {
            StatusCode::GATEWAY_TIMEOUT
        }
        PowerOffError::Agent(_) | PowerOffError::StillOn(_) => StatusCode::BAD_GATEWAY,
    }
}

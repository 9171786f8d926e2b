//! The log line of a write: who asked, from where, and what came of it.

use std::net::SocketAddr;

use tonic::Code;

use super::context::AuthContext;
use super::refusal::Refusal;
use crate::call::{self, Response};

/// Logs when it is dropped, so that a caller who hangs up halfway is on record too.
pub(super) struct Entry {
    call: String,
    from: SocketAddr,
    pub auth: AuthContext,
    outcome: String,
}

impl Entry {
    pub fn new(call: &str, from: SocketAddr) -> Self {
        Self {
            call: call.to_owned(),
            from,
            auth: AuthContext::default(),
            outcome: "abandoned".into(),
        }
    }

    pub fn refused(mut self, refusal: &Refusal) {
        self.outcome = refusal.label().into();
    }

    pub fn answered(mut self, response: &Response) {
        self.outcome = match response.headers().get("grpc-status") {
            Some(code) => format!("{:?}", Code::from_bytes(code.as_bytes())),
            None if call::is_grpc(response.headers()) => "Ok".into(),
            None => response.status().as_str().into(),
        };
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        tracing::info!(
            target: "audit",
            call = self.call,
            user = self.auth.user(),
            via = self.auth.relay(),
            from = %self.from,
            outcome = self.outcome,
            "write",
        );
    }
}

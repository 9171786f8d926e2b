//! A user as Kubernetes describes one, and the header that names one to another service.

use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::{HeaderName, HeaderValue};
use k8s_openapi::api::authentication::v1::UserInfo;

use super::review_cache::{Digest, digest};

/// Holds a `UserInfo` as JSON, in base64 like all of gRPC's binary headers.
pub(crate) const CALLER_HEADER: HeaderName = HeaderName::from_static("moorage-caller-bin");

/// Where a TokenReview gives the node of a pod-bound token.
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";

#[derive(Debug)]
pub(super) struct Identity {
    pub user: UserInfo,
    /// Of all that `user` says, as an authorizer may go by any of it.
    pub digest: Digest,
    pub header: HeaderValue,
}

impl Identity {
    pub fn new(user: UserInfo) -> Arc<Self> {
        let json = serde_json::json!(user).to_string();
        let header = STANDARD_NO_PAD.encode(&json).try_into().expect("base64 fits in a header");
        Arc::new(Self { user, digest: digest([json.as_bytes()]), header })
    }

    pub fn member_of(name: String, groups: Vec<String>) -> Arc<Self> {
        Self::new(UserInfo { username: Some(name), groups: Some(groups), ..Default::default() })
    }

    pub fn anonymous() -> &'static Self {
        static ANONYMOUS: LazyLock<Arc<Identity>> = LazyLock::new(|| {
            Identity::member_of("system:anonymous".into(), vec!["system:unauthenticated".into()])
        });
        &ANONYMOUS
    }

    pub fn from_header(header: &HeaderValue) -> Option<Arc<Self>> {
        let json = STANDARD_NO_PAD.decode(header.to_str().ok()?.trim_end_matches('=')).ok()?;
        let identity = Self::new(serde_json::from_slice(&json).ok()?);
        (!identity.name().is_empty()).then_some(identity)
    }

    pub fn name(&self) -> &str {
        self.user.username.as_deref().unwrap_or_default()
    }

    /// The node that the user's token is bound to.
    pub fn node(&self) -> Option<&str> {
        match self.user.extra.as_ref()?.get(NODE_NAME)?.as_slice() {
            [node] => Some(node),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_header_carries_the_whole_user() {
        let user = json!({"username": "zoë\n", "uid": "7", "groups": ["a,b"], "extra": {NODE_NAME: ["n"]}});
        let sent = Identity::new(serde_json::from_value(user).unwrap());
        let received = Identity::from_header(&sent.header).unwrap();
        assert_eq!((&received.user, received.node()), (&sent.user, Some("n")));
    }

    #[test]
    fn a_header_without_a_user_is_nobody() {
        for text in ["", "!", "e30", "bnVsbA"] {
            assert!(Identity::from_header(&HeaderValue::from_static(text)).is_none(), "{text}");
        }
    }
}

//! What a request was let in on, kept so that it can be checked again.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Extensions, HeaderValue};
use parking_lot::Mutex;
use tonic::Status;

use super::identity::Identity;
use super::namespace;
use super::refusal::Refusal;
use super::reviewer::{Credential, Reviewer};
use super::table::{Permission, Right};
use crate::call::Request;

/// A request's caller, as its port established. On a port that checks nobody, it is anonymous and
/// meets every requirement.
#[derive(Clone, Default)]
pub struct AuthContext(Option<Arc<Inner>>);

struct Inner {
    caller: Arc<Identity>,
    /// Absent for an in-process call, since the port of the same process has checked the call.
    checks: Option<Checks>,
}

struct Checks {
    reviewer: Arc<Reviewer>,
    authentication: Authentication,
    granted: Mutex<Vec<Permission>>,
    /// Set if the caller was let in for one namespace only.
    namespace: OnceLock<HeaderValue>,
}

/// Whose word the caller's name rests on.
enum Authentication {
    Own(Credential),
    Relay(Arc<Identity>),
}

impl AuthContext {
    /// The context among a request's extensions.
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get().cloned().unwrap_or_default()
    }

    /// Establishes who is calling: the owner of `credential`, or the one whom that owner `names`.
    pub(super) async fn authenticate(
        reviewer: &Arc<Reviewer>,
        credential: Credential,
        names: Option<HeaderValue>,
    ) -> Result<Self, Refusal> {
        let (caller, authentication) = match names {
            None => (reviewer.identify(&credential).await?, Authentication::Own(credential)),
            Some(header) => {
                let relay = reviewer.identify(&credential).await.map_err(of_the_relay)?;
                reviewer.authorize(&relay, &Right::Relay.permission()).await?;
                let unreadable = || Refusal::Unknown("the relayed caller is unreadable".into());
                (
                    Identity::from_header(&header).ok_or_else(unreadable)?,
                    Authentication::Relay(relay),
                )
            }
        };
        let (granted, namespace) = Default::default();
        let checks = Checks { reviewer: reviewer.clone(), authentication, granted, namespace };
        Ok(Self(Some(Arc::new(Inner { caller, checks: Some(checks) }))))
    }

    pub(super) fn trusted(caller: Arc<Identity>) -> Self {
        Self(Some(Arc::new(Inner { caller, checks: None })))
    }

    fn caller(&self) -> &Identity {
        self.0.as_ref().map_or(Identity::anonymous(), |inner| &inner.caller)
    }

    fn checks(&self) -> Option<&Checks> {
        self.0.as_ref()?.checks.as_ref()
    }

    /// The user's name, as Kubernetes gives it.
    pub fn user(&self) -> &str {
        self.caller().name()
    }

    /// The user who relayed the call.
    pub(super) fn relay(&self) -> Option<&str> {
        match &self.checks()?.authentication {
            Authentication::Relay(relay) => Some(relay.name()),
            Authentication::Own(_) => None,
        }
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.0.is_none()
    }

    /// What names the caller to another service.
    pub(crate) fn header(&self) -> HeaderValue {
        self.caller().header.clone()
    }

    /// Refuses unless the caller has `permission`. A stream then lasts only while that is so.
    pub async fn require(&self, permission: Permission) -> Result<(), Status> {
        Ok(self.obtain(permission).await?)
    }

    /// Like [`require`](Self::require), and refuses a caller for whom a relay speaks.
    #[doc(hidden)]
    pub async fn require_in_person(&self, permission: Permission) -> Result<(), Status> {
        match self.relay() {
            Some(relay) => Err(Refusal::Forbidden(format!("{relay:?} may not relay this")).into()),
            None => self.require(permission).await,
        }
    }

    pub(super) async fn obtain(&self, permission: Permission) -> Result<(), Refusal> {
        match self.checks() {
            Some(checks) => {
                checks.reviewer.authorize(self.caller(), &permission).await?;
                checks.granted.lock().push(permission);
                Ok(())
            }
            None if self.is_anonymous() => Ok(()),
            None => Err(Refusal::Forbidden(format!(
                "only a port can check the permission to {permission}"
            ))),
        }
    }

    /// Obtains `right` cluster-wide, or else in the one namespace that `request` is about.
    pub(super) async fn admit(&self, right: Right, request: &mut Request) -> Result<(), Refusal> {
        let why = match self.obtain(right.permission()).await {
            Err(Refusal::Forbidden(why)) if namespace::may_suffice(request.uri().path()) => why,
            outcome => return outcome,
        };
        let (Some(checks), Some(name)) = (self.checks(), namespace::of(request).await) else {
            let hint = "With a RoleBinding, ask about its namespace only";
            return Err(Refusal::Forbidden(format!("{why}. {hint}")));
        };
        self.obtain(right.permission().within(name.to_str().unwrap_or_default())).await?;
        request
            .headers_mut()
            .insert(namespace::HEADER, checks.namespace.get_or_init(|| name).clone());
        Ok(())
    }

    /// The one namespace that the caller was let in for, unless that was all.
    pub(crate) fn namespace(&self) -> Option<&HeaderValue> {
        self.checks()?.namespace.get()
    }

    pub(super) fn has_obtained_any(&self) -> bool {
        self.checks().is_some_and(|checks| !checks.granted.lock().is_empty())
    }

    /// Refuses unless the caller's token is bound to a pod on `node`.
    pub fn require_node(&self, node: &str) -> Result<(), Status> {
        let bound = match self.caller().node() {
            _ if self.is_anonymous() => return Ok(()),
            Some(own) if own == node => return Ok(()),
            Some(own) => format!("its token is bound to the node {own:?}"),
            None => "that takes a token that is bound to a pod on the node".to_owned(),
        };
        Err(Refusal::Forbidden(format!("{:?} may not speak for {node:?}: {bound}", self.user()))
            .into())
    }

    /// Checks everything again each `period`, until something no longer holds.
    pub(super) async fn revoked(self, period: Duration) -> Refusal {
        let mut in_doubt = false;
        loop {
            tokio::time::sleep(period).await;
            match self.check_again().await {
                Ok(()) => in_doubt = false,
                // One lost request should not end every stream, as all would then list afresh.
                Err(Refusal::Unanswered(_) | Refusal::Throttled(_)) if !in_doubt => in_doubt = true,
                Err(refusal) => return refusal,
            }
        }
    }

    async fn check_again(&self) -> Result<(), Refusal> {
        let Some(Checks { reviewer, authentication, granted, .. }) = self.checks() else {
            return Ok(());
        };
        let current;
        let caller = match authentication {
            // The user's groups may have changed.
            Authentication::Own(credential) => {
                current = reviewer.identify(credential).await?;
                &*current
            }
            // The relay checks the caller's credential. Its own token rotates, and may expire
            // under a stream that is as legitimate as before.
            Authentication::Relay(relay) => {
                reviewer.authorize(relay, &Right::Relay.permission()).await?;
                self.caller()
            }
        };
        let granted = granted.lock().clone();
        for permission in &granted {
            reviewer.authorize(caller, permission).await?;
        }
        Ok(())
    }
}

/// The caller of a relay must not take the relay's bad token for its own.
fn of_the_relay(refusal: Refusal) -> Refusal {
    match refusal {
        Refusal::Unknown(why) => {
            Refusal::Unknown(format!("the relay of this call is not accepted: {why}"))
        }
        other => other,
    }
}

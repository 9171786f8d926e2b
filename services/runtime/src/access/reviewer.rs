//! Asks Kubernetes who a caller is, and what that user may do.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::args::AccessArgs;
use super::budget::Budgets;
use super::certificate;
use super::identity::Identity;
use super::refusal::Refusal;
use super::review_cache::{Digest, ReviewCache, digest};
use super::table::{Permission, Right};
use crate::cluster::{self, ApiError, Cluster};
use crate::tls::{self, FileError, Reloaded};

/// The audience that every service accepts. `moorage-SERVICE` is good for that service alone.
const AUDIENCE: &str = "moorage";
/// Where the API server publishes the authorities of its own clients.
const CLUSTER_AUTHORITIES: [&str; 3] =
    ["kube-system", "extension-apiserver-authentication", "client-ca-file"];
/// For tokens that are not known yet, from however many addresses they come.
const TOKEN_REVIEWS_AT_ONCE: usize = 32;
const TURN_TIMEOUT: Duration = Duration::from_secs(10);

/// What a caller showed. It has no `Debug`, so that no log can print a token.
pub(super) enum Credential {
    /// With the connection that it came on.
    Token(String, SocketAddr),
    /// A chain whose key the caller holds, which says nothing yet of who issued it.
    Certificate(Arc<[CertificateDer<'static>]>),
}

pub(super) struct Reviewer {
    cluster: Cluster,
    pub ttl: Duration,
    audiences: Vec<String>,
    require_audience: bool,
    client_ca: Option<Reloaded<RootCertStore>>,
    cluster_client_ca: Option<ReviewCache<RootCertStore>>,
    identities: ReviewCache<Arc<Identity>>,
    verdicts: ReviewCache<()>,
    token_reviews: Semaphore,
    /// A connection runs out before its address does, as others may share that.
    by_connection: Budgets<SocketAddr>,
    by_address: Budgets<IpAddr>,
    by_user: Budgets<Digest>,
}

impl Reviewer {
    /// A reviewer for a process that runs `parts`.
    pub fn new(args: &AccessArgs, cluster: Cluster, parts: &[&str]) -> Result<Self, FileError> {
        let own = parts.iter().map(|part| format!("{AUDIENCE}-{part}"));
        let ttl = args.review_ttl;
        let client_ca = args
            .client_ca
            .as_ref()
            .map(|path| Reloaded::open("--client-ca", [path], |[pem]| tls::authorities(pem)));
        Ok(Self {
            cluster,
            ttl,
            audiences: own.chain([AUDIENCE.to_owned()]).collect(),
            require_audience: args.require_audience,
            client_ca: client_ca.transpose()?,
            cluster_client_ca: args.cluster_client_ca.then(|| ReviewCache::new(ttl)),
            identities: ReviewCache::new(ttl),
            verdicts: ReviewCache::new(ttl),
            token_reviews: Semaphore::new(TOKEN_REVIEWS_AT_ONCE),
            by_connection: Budgets::new(10, Duration::from_secs(5)),
            by_address: Budgets::new(100, Duration::from_millis(100)),
            by_user: Budgets::new(100, Duration::from_millis(100)),
        })
    }

    pub async fn identify(&self, credential: &Credential) -> Result<Arc<Identity>, Refusal> {
        match credential {
            Credential::Token(token, from) => {
                let question = token_digest(token);
                let review = async {
                    if self.identities.knows(&question) {
                        return self.owner_of(token).await;
                    }
                    let throttled = Refusal::Throttled("tokens from this address");
                    let connection = self.by_connection.spend(*from).ok_or(throttled.clone())?;
                    let address = self.by_address.spend(from.ip()).ok_or(throttled)?;
                    let turn = timeout(TURN_TIMEOUT, self.token_reviews.acquire()).await;
                    let _turn = turn.map_err(|_| ApiError::TimedOut)?;
                    let owner = self.owner_of(token).await;
                    if !matches!(owner, Err(Refusal::Unknown(_))) {
                        connection.refund();
                        address.refund();
                    }
                    owner
                };
                self.identities.get_or_ask(question, review).await
            }
            Credential::Certificate(chain) => {
                let links = chain.iter().map(|link| link.as_ref());
                let question = digest([b"chain".as_slice()].into_iter().chain(links));
                let verify = async {
                    certificate::identify(chain, &self.authorities().await?, UnixTime::now())
                };
                self.identities.get_or_ask(question, verify).await
            }
        }
    }

    /// Whether `token` was valid when it was last reviewed.
    pub fn knows(&self, token: &str) -> bool {
        self.identities.knows(&token_digest(token))
    }

    async fn owner_of(&self, token: &str) -> Result<Arc<Identity>, Refusal> {
        if let Some(owner) = self.review_token(token, Some(&self.audiences)).await? {
            return Ok(owner);
        }
        if self.require_audience {
            let audiences = self.audiences.join(" or ");
            return Err(Refusal::Unknown(format!(
                "the token is not valid for the audience {audiences}"
            )));
        }
        self.review_token(token, None).await?.ok_or_else(|| {
            Refusal::Unknown("the token is unknown, has expired or is for another audience".into())
        })
    }

    /// Without `audiences`, the review is for the API server's own.
    async fn review_token(
        &self,
        token: &str,
        audiences: Option<&[String]>,
    ) -> Result<Option<Arc<Identity>>, ApiError> {
        let spec =
            TokenReviewSpec { token: Some(token.into()), audiences: audiences.map(Vec::from) };
        let review = TokenReview { spec, ..Default::default() };
        let reviews = Api::all(self.cluster.client());
        let answer = cluster::request(reviews.create(&Default::default(), &review)).await;
        // The status' error is left unread: it comes from authenticators that may quote the token.
        let status = answer?.status.unwrap_or_default();
        // An authenticator that knows nothing of audiences confirms none.
        let confirmed = status.audiences.unwrap_or_default();
        let is_for_us = audiences.is_none_or(|ours| ours.iter().any(|our| confirmed.contains(our)));
        let user = status.user.filter(|_| status.authenticated == Some(true) && is_for_us);
        Ok(user.map(Identity::new).filter(|identity| !identity.name().is_empty()))
    }

    async fn authorities(&self) -> Result<RootCertStore, Refusal> {
        let mut all = self.client_ca.as_ref().map_or_else(RootCertStore::empty, Reloaded::current);
        if let Some(cache) = &self.cluster_client_ca {
            all.roots.extend(cache.get_or_ask(digest([]), self.cluster_authorities()).await?.roots);
        }
        Ok(all)
    }

    async fn cluster_authorities(&self) -> Result<RootCertStore, Refusal> {
        let [namespace, name, key] = CLUSTER_AUTHORITIES;
        let maps = Api::<ConfigMap>::namespaced(self.cluster.client(), namespace);
        let map = cluster::request(maps.get_opt(name)).await?;
        match map.and_then(|map| map.data?.remove(key)) {
            Some(pem) => Ok(tls::authorities(pem.as_bytes())
                .map_err(|error| ApiError::Unreadable(format!("{namespace}/{name}: {error}")))?),
            // Such an API server takes no client certificates.
            None => Ok(RootCertStore::empty()),
        }
    }

    pub async fn authorize(&self, who: &Identity, what: &Permission) -> Result<(), Refusal> {
        let Permission { verb, group, resource, namespace, name } = what;
        let [namespace, name] = [namespace, name].map(|text| text.as_deref().unwrap_or_default());
        let terms = [*verb, group, resource, namespace, name].map(str::as_bytes);
        let question = digest(terms.into_iter().chain([who.digest.as_slice()]));
        let review = async {
            if self.verdicts.knows(&question) {
                return self.review_access(who, what).await;
            }
            let spent =
                self.by_user.spend(who.digest).ok_or(Refusal::Throttled("calls of this user"))?;
            let verdict = self.review_access(who, what).await;
            if !matches!(verdict, Err(Refusal::Forbidden(_))) {
                spent.refund();
            }
            verdict
        };
        self.verdicts.get_or_ask(question, review).await
    }

    async fn review_access(&self, who: &Identity, what: &Permission) -> Result<(), Refusal> {
        let mut path = what.resource.splitn(2, '/').map(str::to_owned);
        let spec = SubjectAccessReviewSpec {
            user: who.user.username.clone(),
            uid: who.user.uid.clone(),
            groups: who.user.groups.clone(),
            extra: who.user.extra.clone(),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(what.verb.into()),
                group: Some(what.group.clone()),
                resource: path.next(),
                subresource: path.next(),
                namespace: what.namespace.clone(),
                name: what.name.clone(),
                ..Default::default()
            }),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let reviews = Api::all(self.cluster.client());
        let answer = cluster::request(reviews.create(&Default::default(), &review)).await?;
        if answer.status.is_some_and(|status| status.allowed) {
            return Ok(());
        }
        let anywhere = what.clone().within("");
        let right = Right::ALL.into_iter().find(|right| right.permission() == anywhere);
        let hint = right.map(|right| format!("; the ClusterRole {} allows it", right.role()));
        Err(Refusal::Forbidden(format!(
            "{:?} may not {what}{}",
            who.name(),
            hint.unwrap_or_default()
        )))
    }
}

fn token_digest(token: &str) -> Digest {
    digest([b"token", token.as_bytes()])
}

//! The one table from call to RBAC rule.
//!
//! Permissions are verbs on resources of the group `moorage.io` that no API server serves, so holding
//! one gives nothing in Kubernetes itself. Where callers are checked, a path that is not in the
//! table reaches no handler.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use serde_json::{Value, json};

const GROUP: &str = "moorage.io";

/// What a user can be allowed to do in Moorage. None implies another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// See volumes, nodes, failures, limits, disks and reservations, in every namespace. Held in
    /// one namespace, it shows that namespace's findings.
    Read,
    /// Add and delete declared state.
    Declare,
    /// Filter, score and reserve.
    Place,
    /// Bind a pod's claims.
    Bind,
    /// Vouch that a node is powered off, and take that back.
    Fence,
    /// Have attach limits, or the status of fence targets, read now.
    Refresh,
    /// Report as a node's agent.
    Report,
    /// Speak for any other caller.
    Relay,
}

impl Right {
    /// Every right.
    pub const ALL: [Self; 8] = [
        Self::Read,
        Self::Declare,
        Self::Place,
        Self::Bind,
        Self::Fence,
        Self::Refresh,
        Self::Report,
        Self::Relay,
    ];

    /// Its ClusterRole, verb and resource.
    fn terms(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Read => ("moorage-read", "get", "state"),
            Self::Declare => ("moorage-declare", "update", "declarations"),
            Self::Place => ("moorage-place", "create", "placements"),
            Self::Bind => ("moorage-bind", "create", "bindings"),
            Self::Fence => ("moorage-fence", "update", "fences"),
            Self::Refresh => ("moorage-refresh", "create", "refreshes"),
            Self::Report => ("moorage-report", "create", "reports"),
            Self::Relay => ("moorage-relay", "impersonate", "callers"),
        }
    }

    /// The name of the ready-made ClusterRole that gives it.
    pub fn role(self) -> &'static str {
        self.terms().0
    }

    /// What RBAC is asked.
    pub fn permission(self) -> Permission {
        let (_, verb, resource) = self.terms();
        Permission::new(verb, GROUP, resource)
    }

    /// The ClusterRole that gives this permission and no other.
    pub fn cluster_role(self) -> Value {
        let (name, verb, resource) = self.terms();
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "moorage"}},
            "rules": [{"apiGroups": [GROUP], "resources": [resource], "verbs": [verb]}],
        })
    }
}

/// A verb on a resource, as RBAC knows them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    /// Such as `watch`.
    pub verb: &'static str,
    /// The API group, which is empty for the core kinds.
    pub group: String,
    /// The plural, or `plural/subresource`.
    pub resource: String,
    /// `None` for all namespaces, and for a kind that has none.
    pub namespace: Option<String>,
    /// `None` for all objects.
    pub name: Option<String>,
}

impl Permission {
    /// `verb` on every object of `resource`.
    pub fn new(verb: &'static str, group: &str, resource: &str) -> Self {
        Self { verb, group: group.into(), resource: resource.into(), namespace: None, name: None }
    }

    /// Only within `namespace`, unless that is empty.
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: (!namespace.is_empty()).then(|| namespace.to_owned()), ..self }
    }

    /// Only on the object `name`, unless that is empty.
    pub fn named(self, name: &str) -> Self {
        Self { name: (!name.is_empty()).then(|| name.to_owned()), ..self }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(out, ".{}", self.group)?;
        }
        if let Some(name) = &self.name {
            write!(out, " {name:?}")?;
        }
        match &self.namespace {
            Some(namespace) => write!(out, " in the namespace {namespace:?}"),
            None => write!(out, " cluster-wide"),
        }
    }
}

/// What a call asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Nothing, not even a name.
    Nothing,
    /// To be a user whom Kubernetes knows.
    Identity,
    /// One of Moorage's permissions.
    Right(Right),
    /// Permissions on the Kubernetes objects that the request names. The handler asks for them through
    /// [`AuthContext::require`](super::AuthContext::require); if it does not, its answer is withheld.
    Objects,
}

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// What the caller needs.
    pub need: Need,
    /// The call changes something, and is logged with its caller.
    pub writes: bool,
}

const fn asks(right: Right) -> Rule {
    Rule { need: Need::Right(right), writes: false }
}

const fn writes(right: Right) -> Rule {
    Rule { need: Need::Right(right), writes: true }
}

const OPEN: Rule = Rule { need: Need::Nothing, writes: false };
const ANY_USER: Rule = Rule { need: Need::Identity, writes: false };
const PER_OBJECT: Rule = Rule { need: Need::Objects, writes: false };
const READ: Rule = asks(Right::Read);

/// Calls that share a rule, and the rule.
type Row = (&'static [&'static str], Rule);

/// Each gRPC service or HTTP folder, with its rows.
const TABLE: &[(&str, &[Row])] = &[
    // Peers choose a replica by health, which must work while the API server is away.
    ("grpc.health.v1.Health", &[(&["Check", "Watch"], OPEN)]),
    ("grpc.reflection.v1.ServerReflection", &[(&["ServerReflectionInfo"], ANY_USER)]),
    ("grpc.reflection.v1alpha.ServerReflection", &[(&["ServerReflectionInfo"], ANY_USER)]),
    (
        "moorage.volumecache.v1.AttachDetachCacheService",
        &[
            (&["VolumeExists", "NodeExists", "PodExists"], READ),
            (&["AddVolume", "AddNode", "AddPod"], writes(Right::Declare)),
            (&["DeleteVolume", "DeleteNode", "DeletePod"], writes(Right::Declare)),
        ],
    ),
    (
        "moorage.volumecache.v1.VolumeService",
        &[
            (&["GetVolume", "ListVolumes", "WatchVolumes"], READ),
            (&["GetNode", "ListNodes", "WatchNodes"], READ),
            (&["Explain", "ListFindings", "WatchFindings", "Search"], READ),
        ],
    ),
    ("moorage.volumecache.v1.PlanService", &[(&["Plan"], READ)]),
    (
        "moorage.volumecache.v1.PlacementService",
        &[
            (&["ListReservations"], READ),
            (&["GetPodClaims", "Filter", "WatchFilter", "WatchGang", "Score"], asks(Right::Place)),
            (&["Reserve", "ReserveGang", "Renew", "Release"], writes(Right::Place)),
            (&["Bind"], writes(Right::Bind)),
        ],
    ),
    (
        "moorage.nodehealth.v1.NodeHealthService",
        &[
            (&["GetNodeHealth", "GetNodeFailure", "ListNodeFailures", "WatchNodeFailures"], READ),
            (&["FenceNode", "PowerOffNode", "UnfenceNode"], writes(Right::Fence)),
        ],
    ),
    (
        "moorage.csiupdater.v1.AttachLimitService",
        &[(&["ListAttachLimits"], READ), (&["RefreshAttachLimits"], writes(Right::Refresh))],
    ),
    ("moorage.csiupdater.v1.AgentService", &[(&["Report"], writes(Right::Report))]),
    (
        "moorage.diskaction.v1.DiskActionService",
        &[(&["ListDisks", "ListRules", "PreviewRules"], READ)],
    ),
    (
        "moorage.fencer.v1.FenceTargetService",
        &[(&["ListFenceTargets"], READ), (&["CheckFenceTargets"], writes(Right::Refresh))],
    ),
    // No ready-made role gives this: the permission is node-health's alone.
    ("fencer", &[(&["power-off"], Rule { writes: true, ..PER_OBJECT })]),
    ("moorage.gateway.v1.ResourceService", &[(&["Watch", "List", "WaitForSync"], PER_OBJECT)]),
    (
        "extender",
        &[
            (&["filter", "prioritize", "preempt"], asks(Right::Place)),
            (&["bind"], writes(Right::Bind)),
        ],
    ),
    // The page's files hold nothing of the cluster, and a browser needs them to ask for a token.
    ("", &[(&[""], OPEN)]),
    (
        "ui",
        &[
            (&["page.css", "icon.svg", "main.js", "detail.js", "dom.js", "failovers.js"], OPEN),
            (&["header.css", "findings.css", "map.css", "detail.css"], OPEN),
            (&["feed.js", "findings.js", "map.js", "search.js", "status.js", "words.js"], OPEN),
            (&["cards.js", "chains.js", "filter.js", "history.js", "plan.js"], OPEN),
            (&["nodes", "marks", "failures", "plan"], READ),
            (&["findings", "history", "search", "why"], READ),
        ],
    ),
];

/// Every path that has a rule.
pub fn rules() -> impl Iterator<Item = (String, Rule)> {
    TABLE.iter().flat_map(|(service, rows)| {
        rows.iter().flat_map(move |(calls, rule)| {
            calls.iter().map(move |call| (format!("/{service}/{call}").replace("//", "/"), *rule))
        })
    })
}

/// The rule for a request to `path`.
pub fn rule(path: &str) -> Option<Rule> {
    static RULES: LazyLock<HashMap<String, Rule>> = LazyLock::new(|| rules().collect());
    RULES.get(path).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_has_two_rules() {
        assert_eq!(rules().collect::<HashMap<_, _>>().len(), rules().count());
    }

    #[test]
    fn only_the_exact_path_has_the_rule() {
        assert_eq!(rule("/extender/bind"), Some(writes(Right::Bind)));
        for path in ["/extender/bind/", "//extender/bind", "/extender/%62ind", "/extender", ""] {
            assert_eq!(rule(path), None, "{path}");
        }
    }
}

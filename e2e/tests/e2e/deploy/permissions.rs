//! Least privilege, from the API server's audit log: nothing was refused, and nothing went unused.

use anyhow::{Result, ensure};
use moorage_e2e::objects::{items, text};
use moorage_e2e::{Builder, Sandbox};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::NAMESPACE;

/// One verb on one resource.
#[derive(Debug)]
pub struct Permission<'a> {
    role: &'a str,
    namespace: Option<&'a str>,
    pub verb: &'a str,
    group: &'a str,
    pub resource: &'a str,
}

/// Each permission in a Role or ClusterRole.
pub fn granted_by(role: &Value) -> Vec<Permission<'_>> {
    let (name, namespace) =
        (text(&role["metadata"]["name"]), role["metadata"]["namespace"].as_str());
    let mut permissions = Vec::new();
    for rule in items(&role["rules"]) {
        let each = |field| items(&rule[field]).iter().map(text);
        for group in each("apiGroups") {
            for resource in each("resources") {
                let permission = |verb| Permission { role: name, namespace, verb, group, resource };
                permissions.extend(each("verbs").map(permission));
            }
        }
    }
    permissions
}

impl Permission<'_> {
    /// The role `moorage:PART` is that of the account `moorage-PART`.
    fn was_used_by(&self, request: &Value) -> bool {
        let account = format!("system:serviceaccount:{NAMESPACE}:{}", self.role.replace(':', "-"));
        let target = &request["objectRef"];
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        request["user"]["username"] == account
            && request["verb"] == self.verb
            && self.namespace.is_none_or(|namespace| target["namespace"] == namespace)
            && ["apiGroup", "resource", "subresource"].map(|field| text(&target[field]))
                == [self.group, resource, subresource]
    }
}

/// The log of the requests that the release's accounts make.
pub struct Audit(TempDir);

impl Audit {
    pub fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let accounts = format!("system:serviceaccounts:{NAMESPACE}");
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "userGroups": [accounts]}],
        });
        std::fs::write(folder.path().join("policy"), policy.to_string())?;
        Ok(Self(folder))
    }

    /// Has the API server keep the log.
    pub fn enable(&self, builder: Builder) -> Builder {
        let folder = self.0.path().display();
        builder
            .api_server_flag(&format!("--audit-policy-file={folder}/policy"))
            .api_server_flag(&format!("--audit-log-path={folder}/log"))
    }

    fn requests(&self) -> Result<Vec<Value>> {
        let log = std::fs::read_to_string(self.0.path().join("log"))?;
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        Ok(whole.map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    pub fn nothing_was_refused(&self) -> Result<()> {
        for request in self.requests()? {
            let status = &request["responseStatus"];
            ensure!(status["code"] != 403, "{}", status["message"]);
        }
        Ok(())
    }

    pub async fn every_permission_was_used(&self, sandbox: &Sandbox) -> Result<()> {
        let roles = [sandbox.list("ClusterRole").await?, sandbox.list("Role").await?].concat();
        let mut permissions: Vec<_> = roles.iter().flat_map(granted_by).collect();
        permissions.retain(|permission| permission.role.starts_with("moorage:"));
        ensure!(!permissions.is_empty(), "the release has no roles");
        // The chart is for clusters that have these kinds, too.
        let has_devices = sandbox.tools().is_at_least(34);
        permissions.retain(|it| {
            it.group != "resource.k8s.io" || (has_devices && it.resource != "devicetaintrules")
        });
        let requests = self.requests()?;
        permissions
            .retain(|permission| !requests.iter().any(|request| permission.was_used_by(request)));
        ensure!(permissions.is_empty(), "these were never used: {permissions:#?}");
        Ok(())
    }
}

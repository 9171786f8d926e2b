//! The query of a request for a view, as the API's requests.

use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_proto::volumecache::v1::{ListFindingsRequest, Severity, Workload};
use moorage_runtime::status::invalid;
use tonic::Status;

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    /// The first value of `key`, or the empty string.
    pub fn get(&self, key: &str) -> String {
        self.0.iter().find(|(own, _)| own == key).map(|(_, it)| it.clone()).unwrap_or_default()
    }

    /// The request for the findings that the page's filter selects.
    pub fn filter(&self) -> Result<ListFindingsRequest, Status> {
        let (severity, include_ignored) = match &*self.get("severity") {
            "" => (Severity::Unspecified, false),
            "ignored" => (Severity::Unspecified, true),
            "critical" => (Severity::Critical, false),
            "warning" => (Severity::Warning, false),
            _ => return Err(invalid("severity", "must be critical, warning or ignored")),
        };
        let (namespace, severity) = (self.get("namespace"), severity.into());
        Ok(ListFindingsRequest { namespace, severity, include_ignored, ..Default::default() })
    }

    /// The object that the first pair names, as in `pod=shop/db-0`.
    pub fn subject(&self) -> Result<Subject, Status> {
        let (kind, key) = self.0.first().cloned().unwrap_or_default();
        let kind = match &*kind {
            "pod" => return Ok(Subject::Pod(key)),
            "pvc" => return Ok(Subject::Claim(key)),
            "pv" => return Ok(Subject::PersistentVolume(key)),
            "node" => return Ok(Subject::Node(key)),
            "sts" => "StatefulSet",
            "deploy" => "Deployment",
            "rs" => "ReplicaSet",
            "ds" => "DaemonSet",
            other => other,
        };
        let (namespace, name) = key.split_once('/').ok_or_else(|| {
            invalid("query", "must be pod=, pvc=, pv=, node= or a workload's kind, and its name")
        })?;
        let (kind, namespace, name) = (kind.into(), namespace.into(), name.into());
        Ok(Subject::Workload(Workload { kind, namespace, name }))
    }
}

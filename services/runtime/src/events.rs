//! Kubernetes Events that are recorded exactly once.
//!
//! An Event's name comes from what it is about, so a second try, or a second leader, meets the
//! first one's Event instead of adding another. Nothing is folded, rate-limited or dropped.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Api;
use kube::api::PostParams;
use moorage_model::name::digest;
use moorage_model::text::clip;

use crate::cluster::{ApiError, Cluster, MANAGER, request};

/// The most that the events API accepts as a note.
const LONGEST_MESSAGE: usize = 1024;

/// An Event's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// Things are as they should be.
    Normal,
    /// Someone should look.
    Warning,
}

/// Something to tell whoever looks at an object.
#[derive(Clone, Debug)]
pub struct Notice {
    /// The object, with the UID by which `kubectl describe` finds its Events.
    pub about: ObjectReference,
    /// The Event's type.
    pub severity: Severity,
    /// The Event's reason, such as `NodeFailed`.
    pub reason: &'static str,
    /// The Event's message. It is cut to 1,024 bytes.
    pub message: String,
    /// Tells this occasion from others with the same object and reason.
    pub occasion: String,
}

/// Records Events on behalf of one service.
#[derive(Clone)]
pub struct Recorder {
    cluster: Cluster,
    component: String,
}

impl Recorder {
    /// A recorder whose Events name `part` as their source.
    pub fn new(cluster: &Cluster, part: &str) -> Self {
        Self { cluster: cluster.clone(), component: format!("{MANAGER}-{part}") }
    }

    /// The `source` of its Events.
    #[doc(hidden)]
    pub fn component(&self) -> &str {
        &self.component
    }

    /// Makes sure that the Event exists. After an error it is safe, and needed, to try again.
    pub async fn record(&self, notice: &Notice) -> Result<(), ApiError> {
        // Events about cluster-scoped objects go to the default namespace.
        let namespace = notice.about.namespace.as_deref().unwrap_or("default");
        let events = Api::<Event>::namespaced(self.cluster.client(), namespace);
        match request(events.create(&PostParams::default(), &self.event(notice))).await {
            Err(error) if !error.is_conflict() && !namespace_is_going(&error) => Err(error),
            _ => Ok(()),
        }
    }

    fn event(&self, notice: &Notice) -> Event {
        let [name, uid] =
            [&notice.about.name, &notice.about.uid].map(|part| part.as_deref().unwrap_or_default());
        let suffix = digest(&[name, uid, notice.reason, &notice.occasion]);
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let now = Some(Time(jiff::Timestamp::now()));
        let severity = match notice.severity {
            Severity::Normal => "Normal",
            Severity::Warning => "Warning",
        };
        Event {
            metadata: ObjectMeta { name: Some(format!("{stem}.{suffix}")), ..Default::default() },
            involved_object: notice.about.clone(),
            type_: Some(severity.to_owned()),
            reason: Some(notice.reason.to_owned()),
            message: Some(clip(&notice.message, LONGEST_MESSAGE).into_owned()),
            source: Some(EventSource { component: Some(self.component.clone()), host: None }),
            reporting_component: Some(self.component.clone()),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        }
    }
}

/// A namespace that is gone or being deleted takes no Events, and has nobody left to tell.
fn namespace_is_going(error: &ApiError) -> bool {
    match error {
        ApiError::Refused { code: 403, message } => message.contains("is being terminated"),
        other => other.is_not_found(),
    }
}

//! Making, ordering and matching findings.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use moorage_model::name::{digest, split_key};
use moorage_proto::time;
use moorage_proto::volumecache::v1::{
    Finding, FindingReason, Outlook, Severity, Subject, SubjectKind,
};

/// The thing of this kind with this key or name.
pub fn subject(kind: SubjectKind, key: &str) -> Subject {
    let namespaced = matches!(kind, SubjectKind::Pod | SubjectKind::Claim);
    let (namespace, name) = if namespaced { split_key(key) } else { ("", key) };
    Subject { kind: kind.into(), namespace: namespace.into(), name: name.into() }
}

/// Whether any object of `finding` passes `test`.
pub fn involves(finding: &Finding, test: impl Fn(&Subject) -> bool) -> bool {
    finding.subject.iter().chain(&finding.related).any(test)
}

/// A key that puts the most severe first, then the oldest, and is the same on every replica.
pub fn rank(finding: &Finding) -> String {
    let mildness = Severity::Critical as i32 - finding.severity;
    let since = finding.since.map_or(i64::MAX, |since| since.seconds.max(0));
    let objects = finding.subject.iter().chain(&finding.related);
    let names: Vec<&str> = objects.flat_map(|object| [&*object.namespace, &*object.name]).collect();
    let first = names.iter().take(2).copied().collect::<Vec<_>>().join("/");
    format!("{mildness} {since:019} {first} {} {}", finding.reason, digest(&names))
}

/// `word`, safe to paste into a shell. Names in a dump or a declaration can be anything.
pub fn quoted(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or("''".into())
}

/// `kubectl VERB KIND NAME`, with the namespace if `key` has one.
pub fn kubectl(verb: &str, kind: &str, key: &str) -> String {
    match split_key(key) {
        ("", name) => format!("kubectl {verb} {kind} {}", quoted(name)),
        (namespace, name) => {
            format!("kubectl {verb} {kind} {} -n {}", quoted(name), quoted(namespace))
        }
    }
}

/// `a`, `a and b`, or `a, b and 3 more`.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    match names[..] {
        [] | [_] | [_, _] => names.join(" and "),
        [first, second, third] => format!("{first}, {second} and {third}"),
        [first, second, ..] => format!("{first}, {second} and {} more", names.len() - 2),
    }
}

/// A finding being put together.
#[must_use]
pub struct FindingBuilder(Finding);

impl FindingBuilder {
    pub fn new(
        reason: FindingReason,
        severity: Severity,
        subject: Subject,
        message: String,
    ) -> Self {
        Self(Finding {
            reason: reason.into(),
            severity: severity.into(),
            subject: Some(subject),
            message,
            ..Default::default()
        })
    }

    pub fn involving(
        mut self,
        kind: SubjectKind,
        keys: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let others = keys.into_iter().map(|key| subject(kind, key.as_ref()));
        self.0.related.extend(others.filter(|other| Some(other) != self.0.subject.as_ref()));
        self
    }

    pub fn since(mut self, since: Option<Timestamp>) -> Self {
        self.0.since = since.map(time::timestamp);
        self
    }

    pub fn waiting_helps(mut self, why: &str, remaining: Option<SignedDuration>) -> Self {
        self.0.remaining = remaining.and_then(|span| span.try_into().ok()).map(time::duration);
        self.outlook(Outlook::WaitingHelps, format!("Waiting will help: {why}."))
    }

    pub fn waiting_may_help(self, why: &str) -> Self {
        self.outlook(Outlook::Uncertain, format!("Waiting helps only if {why}."))
    }

    pub fn waiting_will_not_help(self, why: &str) -> Self {
        self.outlook(Outlook::WaitingWillNotHelp, format!("Waiting will not help: {why}."))
    }

    fn outlook(mut self, outlook: Outlook, message: String) -> Self {
        (self.0.outlook, self.0.outlook_message) = (outlook.into(), message);
        self
    }

    /// Ends the draft with the next step.
    pub fn next(self, step: &str, command: String) -> Finding {
        Finding { next_step: step.into(), command, ..self.0 }
    }
}
